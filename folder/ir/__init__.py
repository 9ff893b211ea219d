"""The graph, and what is known about its values."""
