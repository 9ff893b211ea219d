"""Importing a module declares its steps. Failures shrink towards the first."""

from folder.testing.steps import (  # noqa: F401
    arithmetic,
    control,
    indexing,
    layers,
    movement,
    shape_chains,
    traps,
)
from folder.testing.steps.catalog import STEPS, take

__all__ = ["STEPS", "take"]
