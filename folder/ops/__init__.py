"""What each op means. Importing this declares the built-in ones."""

from folder.ops import ge, onnx, tf

__all__ = ["ge", "onnx", "tf"]
