"""Changing the element types of inputs and outputs, which `convert_interface` allows."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from folder.folding.options import Options
from folder.ir.constants import DType
from folder.ir.errors import unknown_name
from folder.ir.graph import Graph
from folder.ir.names import Namespace
from folder.ir.nodes import INPUT, Node, Value
from folder.ops import roles
from folder.ops.registry import dialect_of, role_of
from folder.ops.shapes import INT32, INT64
from folder.targets import Target


def convertible_names(graph: Graph, options: Options) -> frozenset[str]:
    """The inputs and outputs of the main graph whose element type may change."""
    names = frozenset(value.name for value in (*graph.inputs, *graph.outputs))
    if isinstance(options.convert_interface, bool):
        return names if options.convert_interface else frozenset()
    chosen: set[str] = set()
    for given in options.convert_interface:
        name = dialect_of(graph.header).value_name(str(given))
        found = {name} if name in names else {n for n in names if fnmatchcase(n, str(given))}
        if not found:
            raise unknown_name("convert_interface", str(given), "input or output", sorted(names))
        chosen |= found
    return frozenset(chosen)


def interface_dtypes(graph: Graph) -> dict[str, DType]:
    """Of the tensors among the inputs and outputs. An input with a default is a weight."""
    weights = {x.name for x in graph.inputs if x.node.inputs or x.node.attrs}
    ports = (*(x.declared for x in graph.inputs), *graph.ports)
    types = ((x.name, x.type) for x in ports if x and x.type and x.name not in weights)
    return {name: x.dtype for name, x in types if x.kind == "tensor" and x.dtype is not None}


def retype_interface(graph: Graph, dtypes: Mapping[str, DType]) -> None:
    """Give these inputs and outputs new types, with a Cast between each and the nodes."""
    dialect, old = dialect_of(graph.header), interface_dtypes(graph)
    names = Namespace(x.name for node in graph.walk() for x in node.outputs)
    first = next((node for node in graph.nodes() if node.is_op), None)

    def cast(x: Value, to: DType, name: str, before: Node | None) -> Value:
        node = dialect.node("Cast", [x], {"to": to})
        node.outputs[0].name = name
        node.size = dialect.node_bytes(node)
        return graph.add(node, before).outputs[0]

    for x in (x for x in graph.inputs if x.name in dtypes and x.declared):
        assert x.declared
        x.declared = x.declared.with_dtype(dtypes[x.name])
        if first and x.node.order > first.order:
            graph.move(x.node, first)
        consumers = [(node, at) for node, at in graph.uses_of(x) if node is not graph.sink]
        inner = cast(x, old[x.name], names.fresh(f"{x.name}_{old[x.name]}"), first)
        for node, at in consumers:
            graph.set_inputs(node, [*node.inputs[:at], inner, *node.inputs[at + 1 :]])
    outputs, casts = graph.outputs, dict[Value, Value]()
    for at, (port, y) in enumerate(zip(graph.ports, outputs)):
        if port.name in dtypes:
            if y not in graph.inputs and y not in casts:
                y.name, y.declared = names.fresh(f"{y.name}_{old[port.name]}"), None
                y.node.name = y.name if y.node.is_constant else y.node.name
                casts[y] = cast(y, dtypes[port.name], port.name, None)
            graph.ports[at], outputs[at] = port.with_dtype(dtypes[port.name]), casts.get(y, y)
    graph.set_outputs(outputs, graph.ports)


def narrow_interface(graph: Graph, names: frozenset[str], target: Target) -> bool:
    """For a target without int64. Returns whether any input or output has changed."""
    wide = [name for name, dtype in interface_dtypes(graph).items() if dtype == INT64]
    if chosen := names.intersection(wide) if "int64" in target.lacks_dtypes else None:
        retype_interface(graph, dict.fromkeys(chosen, INT32))
    return bool(chosen)


def refused_casts(graph: Graph, x: Value, target: Target) -> list[Node]:
    """The consumers of the input `x`, if all are Casts to one type that the target refuses."""
    casts = list(graph.successors(x.node))
    if all(
        role_of(node, graph.header, roles.Conversion) and target.refusal(node) for node in casts
    ):
        is_inner = not any(graph.has_edge(node, graph.sink) for node in casts)
        if is_inner and len({node.outputs[0].fact.dtype for node in casts}) == 1:
            return casts
    return []


def absorb_refused_casts(graph: Graph, names: frozenset[str], target: Target) -> None:
    """An input of a folded graph takes the type to which the target cannot cast it."""
    tensors = names & interface_dtypes(graph).keys()
    for x in (x for x in graph.inputs if x.name in tensors):
        for cast in refused_casts(graph, x, target):
            dtype = cast.outputs[0].fact.dtype
            assert x.declared and dtype is not None
            x.declared, x.fact = x.declared.with_dtype(dtype), x.fact._replace(dtype=dtype)
            graph.redirect(cast, {cast.outputs[0]: x})
            graph.remove(cast)


def blocking_port(graph: Graph, node: Node, target: Target) -> str | None:
    """The input or output whose type is why the target refuses `node`, if there is one."""
    for x in filter(None, (*node.inputs, *node.outputs)):
        is_input = x.node.op_type == INPUT and not x.node.is_op and x.node.graph is graph
        is_cast = is_input and role_of(node, graph.header, roles.Conversion)
        if is_cast and node in refused_casts(graph, x, target):
            return x.name
        is_lacking = "int64" in target.lacks_dtypes and x.fact.has_dtype(INT64)
        if is_lacking and (is_input or (x.node in graph and graph.uses_of(x, graph.sink))):
            return x.name
    return None
