"""Rewrites that need new nodes. Importing a module declares its rules."""

from folder.folding.rewrites import absorption, layout, onnx_ops, shape_values
from folder.folding.rewrites.engine import Rewriter

__all__ = ["Rewriter", "absorption", "layout", "onnx_ops", "shape_values"]
