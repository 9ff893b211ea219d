"""Random GraphDefs. Importing a module declares its steps. Failures shrink towards the first."""

from folder.testing.models import Format
from folder.testing.tf import arithmetic, control, functions, layers, movement, shape_chains  # noqa: F401
from folder.testing.tf.generator import STEPS, TfGenerator, computed, graphdef, operands

GRAPHDEF = Format(TfGenerator, STEPS, computed, operands, graphdef)
