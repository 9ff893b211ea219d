"""Which shapes would be known if those of the inputs were."""

from collections.abc import Iterable, Sequence

from folder.ir import dims
from folder.ir.dims import Atom, Dim, Expr
from folder.ir.nodes import Node


class ShapeCauses:
    """It is shown the nodes in order, and notes for each unknown dim the input that settles it."""

    def __init__(self) -> None:
        self._inputs: dict[Atom, str | None] = {}
        """None for a dim that may depend on data."""
        self._seen: set[Dim] = set()

    def note(self, node: Node, settled_by: str | None, *, has_data_operands: bool = False) -> None:
        """`settled_by` is an input, or the one whose shape gives this node's sizes."""
        for value in node.outputs:
            for dim in value.fact.shape or ():
                if type(dim) is Expr and dim not in self._seen:
                    self._seen.add(dim)
                    given = [each for x in node.inputs if x for each in x.fact.shape or ()]
                    is_settled = not has_data_operands and None not in self._causes(given)
                    for atom in dims.unknowns(dim):
                        self._inputs.setdefault(atom, settled_by if is_settled else None)

    def input_for(self, node: Node) -> str | None:
        """For a node that reads only a shape: an input whose shape it needs, if shapes suffice."""
        operands = [value for value in node.inputs if value]
        if any(value.fact.shape is None for value in operands):
            source = operands[0].node
            return None if source.is_op or len(operands) > 1 else operands[0].name
        elements = node.outputs[0].fact.elements or (None,)
        sizes: Sequence[Dim | None] = elements
        if None in elements:
            sizes = [dim for value in operands for dim in value.fact.shape or ()]
        causes = self._causes(sizes)
        return None if not causes or None in causes else causes[0]

    def _causes(self, sizes: Iterable[Dim | None]) -> list[str | None]:
        return [self._inputs.get(atom) for dim in sizes if dim for atom in dims.unknowns(dim)]
