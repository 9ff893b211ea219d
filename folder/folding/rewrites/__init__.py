"""Rewrites that need new nodes. Importing a module declares its rules."""

from folder.folding.rewrites import (
    absorption,
    branches,
    casts,
    layout,
    map_chains,
    onnx_ops,
    shape_values,
    tf_ops,
)
from folder.folding.rewrites.engine import Rewriter

__all__ = [
    "Rewriter",
    "absorption",
    "branches",
    "casts",
    "layout",
    "map_chains",
    "onnx_ops",
    "shape_values",
    "tf_ops",
]
