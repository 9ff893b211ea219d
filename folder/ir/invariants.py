"""What must hold of every graph, after every edit."""

from collections import Counter
from collections.abc import Iterator

from folder.ir.constants import is_text
from folder.ir.graph import Graph
from folder.ir.nodes import INPUT, Node


def verify(graph: Graph) -> list[str]:
    """The invariants that `graph` breaks, in words. Empty for a sound graph."""
    return list(_faults(graph, None))


def _faults(graph: Graph, owner: Node | None) -> Iterator[str]:
    nodes, digraph = graph.nodes(), graph.digraph
    captures = graph.capture_nodes()
    names = Counter(v.name for n in set(nodes) - set(captures) for v in n.outputs if v.name)
    yield from (f"{count} values are named {name!r}" for name, count in names.items() if count > 1)
    if len({node.order for node in nodes}) < len(nodes):
        yield "two nodes have the same place in the order"
    if {n for n in nodes if n.op_type == INPUT and not n.is_op} != {v.node for v in graph.inputs}:
        yield "the inputs are not the Input nodes"
    if [value.name for value in graph.outputs] != [port.name for port in graph.ports]:
        yield "the outputs do not have their declared names"
    for node in captures:
        if owner is None or not 0 <= node.attrs["slot"] < owner.captured:
            yield f"{node} captures nothing"
    for node in [*nodes, graph.sink]:
        edges = digraph.pred[node]
        wired = sorted((at, source) for source in edges for at in edges[source]["operands"])
        if wired != [(at, value.node) for at, value in enumerate(node.inputs) if value]:
            yield f"the edges of {node} do not match its operands"
        for source, edge in edges.items():
            if not edge["operands"] and "control" not in edge:
                yield f"the edge from {source} to {node} serves nothing"
            if source.order >= node.order and not graph.is_back_edge(source):
                yield f"{node} comes before {source}, which it needs"
        for value in filter(None, node.inputs):
            if not value.name or not value.node.order or value not in value.node.outputs:
                yield f"{node} reads {value}, which nothing produces"
        constant = node.outputs[0].fact.constant if node.is_constant else None
        if constant and constant.dtype.hasobject and not is_text(constant.read()):
            yield f"{node} holds objects that are neither numbers nor strings"
        if any(value.node is not node for value in node.outputs):
            yield f"an output of {node} has another producer"
        for body in node.bodies.values():
            yield from _faults(body, node)
