"""Importing a module declares its steps. Failures shrink towards the first."""

from folder.testing.steps import (  # noqa: F401
    arithmetic,
    containers,
    control,
    indexing,
    layers,
    movement,
    ranks,
    recurrent,
    shape_chains,
    traps,
)
from folder.testing.steps.catalog import STEPS, take

__all__ = ["STEPS", "take"]
