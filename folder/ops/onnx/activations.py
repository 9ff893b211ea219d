"""Activations and other formulas of a few steps."""
