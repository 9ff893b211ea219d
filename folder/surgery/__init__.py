"""Edits that a user asks for around a fold: to a model's interface, its sizes and its notes."""
