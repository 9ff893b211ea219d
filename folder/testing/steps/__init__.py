"""Importing a module declares its steps. Failures shrink towards the first."""

from folder.testing.steps import (  # noqa: F401
    arithmetic,
    containers,
    control,
    indexing,
    layers,
    movement,
    near_misses,
    pieces,
    ranks,
    recurrent,
    redundancies,
    shape_chains,
)
from folder.testing.steps.catalog import STEPS

__all__ = ["STEPS"]
