"""TensorFlow's ops. Importing a module declares its ops."""

from folder.ops.tf import (
    control,
    dialect,
    elementwise,
    functional,
    gradients,
    indexing,
    lists,
    maps,
    movement,
    networks,
    optionals,
    reductions,
    shaping,
)

__all__ = [
    "control",
    "dialect",
    "elementwise",
    "functional",
    "gradients",
    "indexing",
    "lists",
    "maps",
    "movement",
    "networks",
    "optionals",
    "reductions",
    "shaping",
]
