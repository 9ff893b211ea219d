"""ONNX's ops, a file for each family."""

from folder.ops.onnx import (
    casts,
    control,
    dialect,
    elementwise,
    indexing,
    movement,
    reductions,
    sequences,
    shaping,
)

__all__ = [
    "casts",
    "control",
    "dialect",
    "elementwise",
    "indexing",
    "movement",
    "reductions",
    "sequences",
    "shaping",
]
