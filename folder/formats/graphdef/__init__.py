"""Frozen TensorFlow graphs."""

from folder.formats.graphdef.reading import from_graphdef
from folder.formats.graphdef.writing import to_graphdef

__all__ = ["from_graphdef", "to_graphdef"]
