"""TensorFlow's ops. Importing a module declares its ops."""

from folder.ops.tf import (
    control,
    dialect,
    elementwise,
    indexing,
    maps,
    movement,
    networks,
    reductions,
    shaping,
)

__all__ = [
    "control",
    "dialect",
    "elementwise",
    "indexing",
    "maps",
    "movement",
    "networks",
    "reductions",
    "shaping",
]
