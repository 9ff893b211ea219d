"""Why each node that is left is still there."""

from collections.abc import Iterator, Sequence

from folder.folding.report import Decision, Stay
from folder.folding.run import Run
from folder.ir.graph import Graph
from folder.ir.nodes import CAPTURE, Node

_CANNOT_BE_STORED = Stay("policy", "only a tensor can be stored as a constant")
_FREEZE = "--freeze-initializers"


def reasons_to_stay(
    graph: Graph, run: Run, captured: Sequence[Stay | None] = ()
) -> Iterator[Decision]:
    """A reason for each node: its own, or one that it has from an operand."""
    blame: dict[Node, Stay | None] = {}
    for node in graph.nodes():
        if not node.is_op:
            stay = _source_blame(node, graph, run, captured)
            blame[node] = stay and stay._replace(cause=stay.cause or node.outputs[0].name)
            continue
        of_operands = [blame.get(value.node) if value else None for value in node.inputs]
        own, inherited = run.stays.get(node), _firmest(of_operands)
        if own and not inherited and own.reason != "interface":
            detail = f"it depends on {node.label!r}: {own.detail}"
            blame[node] = own._replace(detail=detail, cause=node.label)
        else:
            blame[node] = inherited or own
        reason, detail, flag, cause = own or inherited or _CANNOT_BE_STORED
        yield Decision(node.label, node.op_type, "stayed", detail, None, cause, reason, flag)
        for body in node.bodies.values():
            yield from reasons_to_stay(body, run, of_operands[len(node.operands) :])


def _firmest(stays: Sequence[Stay | None]) -> Stay | None:
    """An input that must be fed, since no flag about another operand helps then. Else the first."""
    first = None
    for stay in stays:
        if stay and stay.reason == "input" and stay.flag != _FREEZE:
            return stay
        first = first or stay
    return first


def _source_blame(
    node: Node, graph: Graph, run: Run, captured: Sequence[Stay | None]
) -> Stay | None:
    name = node.outputs[0].name
    if node.op_type == CAPTURE:
        return captured[int(node.attrs["slot"])]
    if node.is_constant:
        if kept := run.kept(node, None, graph):
            return kept._replace(detail=f"it depends on the weight {name!r}: {kept.detail}")
        if node.outputs[0].fact.content is None:
            return Stay(
                "policy", f"it depends on the weight {name!r}, which is sparse or not loaded"
            )
        return None
    if node.inputs or "default" in node.attrs:
        detail = f"it depends on {name!r}, a weight that can be fed"
        return Stay("input", detail, _FREEZE)
    if graph is not run.graph:
        return Stay("input", f"it depends on {name!r}, an input of its body")
    return Stay("input", f"it depends on the input {name!r}", "--input-value")
