"""Which shapes would be known if those of the inputs were."""

from collections.abc import Iterable

from folder.ir import dims
from folder.ir.dims import Atom, Dim
from folder.ir.graph import Header
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.registry import role_of


class ShapeCauses:
    """It is shown the nodes in order, and notes for each unknown dim the input that settles it."""

    def __init__(self) -> None:
        self._inputs: dict[Atom, str | None] = {}
        """None for a dim that may depend on data."""
        self._seen: set[object] = set()

    def has_new_dims(self, node: Node) -> bool:
        count = len(self._seen)
        self._seen.update([value.fact.shape for value in node.outputs])
        return len(self._seen) > count

    def note(self, node: Node, settled_by: str | None) -> None:
        """`settled_by` is an input, or the one whose shape gives this node's sizes."""
        is_settled = None not in self._causes(_dims(node.inputs))
        for dim in _dims(node.outputs):
            for atom in dims.unknowns(dim):
                self._inputs.setdefault(atom, settled_by if is_settled else None)

    def input_for(self, node: Node, header: Header) -> str | None:
        """For a node that reads only a shape: an input whose shape it needs, if shapes suffice."""
        dtype = node.outputs[0].fact.dtype if node.outputs else None
        if dtype is None or dtype.kind != "i" or not role_of(node, header, roles.ShapeOf):
            return None
        operands = [value for value in node.inputs if value]
        if any(value.fact.shape is None for value in operands):
            return None if operands[0].node.is_op or operands[1:] else operands[0].name
        elements = node.outputs[0].fact.elements or (None,)
        causes = self._causes(_dims(operands) if None in elements else elements)
        return None if not causes or None in causes else causes[0]

    def _causes(self, sizes: Iterable[Dim | None]) -> list[str | None]:
        return [self._inputs.get(atom) for dim in sizes if dim for atom in dims.unknowns(dim)]


def _dims(values: Iterable[Value | None]) -> list[Dim]:
    return [dim for value in values if value for dim in value.fact.shape or ()]
