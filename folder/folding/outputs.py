"""Choosing a model's outputs, and declaring their types."""

from collections.abc import Mapping, Sequence

from folder.ir import dims
from folder.ir.errors import unknown_name
from folder.ir.facts import Fact, Type
from folder.ir.graph import Graph
from folder.ir.nodes import Port
from folder.ops.dialect import Dialect


def select_outputs(graph: Graph, names: Sequence[str], dialect: Dialect) -> None:
    """Make these the outputs, and remove what they do not need."""
    nodes, ports = graph.nodes(), {port.name: port for port in graph.ports}
    values = {value.name: value for node in nodes for value in node.outputs if value.name}
    targets = {node.name: node for node in nodes if not node.outputs}
    for old in graph.controls(graph.sink):
        graph.remove_control(old, graph.sink)
    chosen = []
    for name in dict.fromkeys(map(dialect.value_name, names)):
        if name in values:
            chosen.append(values[name])
        elif name in targets and dialect.has_control_edges:
            graph.add_control(targets[name], graph.sink)
        else:
            raise unknown_name("outputs", name, "value", values)
    graph.set_outputs(chosen, [ports.get(value.name, Port(value.name)) for value in chosen])
    needed, stack = {graph.sink}, [graph.sink, *(value.node for value in graph.inputs)]
    stack += [node for node in nodes if node.is_constant and node.outputs[0].name in graph.pinned]
    while stack:
        needed.add(node := stack.pop())
        stack += [source for source in graph.predecessors(node) if source not in needed]
    for node in nodes:
        if node not in needed:
            graph.remove(node)


def refine_outputs(graph: Graph, pinned: Mapping[str, int], *, all_of_them: bool) -> None:
    """Give new outputs a type, and with `all_of_them` write known sizes into the others."""
    for at, (port, value) in enumerate(zip(graph.ports, graph.outputs)):
        if port.type is None and value.declared and value.fact.dtype is None:
            graph.ports[at] = value.declared._replace(name=port.name)
        elif port.type is None or (all_of_them and port.type.kind == "tensor"):
            graph.ports[at] = port._replace(type=_refined(port.type, value.fact, pinned))


def _refined(declared: Type | None, fact: Fact, pinned: Mapping[str, int]) -> Type:
    declared = declared or Type(fact.dtype, None, fact.kind)
    old = declared.shape
    if fact.shape is None:
        shape = old and tuple(pinned.get(d, d) if isinstance(d, str) else d for d in old)
        return declared._replace(shape=shape)
    old = old if old is not None and len(old) == len(fact.shape) else (None,) * len(fact.shape)
    shape = tuple(
        dim if isinstance(dim, int) else dims.name_of(dim) or before
        for before, dim in zip(old, fact.shape)
    )
    return declared._replace(shape=shape)
