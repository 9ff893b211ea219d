"""Random GraphDefs. Importing a module declares its steps. Failures shrink towards the first."""

from folder.testing.models import Format
from folder.testing.tf import (  # noqa: F401
    arithmetic,
    control,
    functions,
    layers,
    movement,
    pieces,
    redundancies,
    shape_chains,
)
from folder.testing.tf.generator import STEPS, TfGenerator, computed, graphdef, operands

GRAPHDEF = Format(TfGenerator, STEPS, computed, operands, graphdef)
