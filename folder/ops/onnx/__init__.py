"""ONNX's ops, a file for each family."""

from folder.ops.onnx import (
    activations,
    casts,
    control,
    dialect,
    draws,
    elementwise,
    indexing,
    movement,
    quantization,
    reductions,
    sequences,
    shaping,
)

__all__ = [
    "activations",
    "casts",
    "control",
    "dialect",
    "draws",
    "elementwise",
    "indexing",
    "movement",
    "quantization",
    "reductions",
    "sequences",
    "shaping",
]
