"""The rules and passes that serve only ONNX."""

from folder.dialects.onnx.rules import disputes, slices
from folder.dialects.onnx.rules.assignments import ScatterElimination
from folder.dialects.onnx.rules.control import LoopUnrolling
from folder.dialects.onnx.rules.resizing import ResizeSimplification
from folder.dialects.onnx.rules.sequences import SequenceElimination
from folder.rewriting.selection import Stage

STAGES = (
    # Local rules: the first that applies to a node wins.
    Stage.of(
        slices,
        disputes,
    ),
    # Passes.
    Stage.of(LoopUnrolling),
    Stage.of(ResizeSimplification),
    Stage.of(SequenceElimination),
    Stage.of(ScatterElimination),
)
