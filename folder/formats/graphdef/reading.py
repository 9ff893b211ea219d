"""From a GraphDef to a Graph."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from folder.formats.graphdef import messages
from folder.ir.collector import collector_paused
from folder.ir.errors import FolderError
from folder.ir.facts import Type, tensor
from folder.ir.graph import Graph, Header
from folder.ir.nodes import CONSTANT, STRUCTURE, Node, Port, Value, constant_node, input_node
from folder.ops.registry import lookup
from folder.ops.tf.domain import DEVICE, KEEP_MARKS, TF, numpy_type

_PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
_LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS = 21
_MOST_OUTPUTS = 1 << 16
# A GraphDef does not describe its ops, so these are known by their names.
_WITHOUT_OUTPUTS = frozenset(
    {"PrintV2", "Save", "SaveV2", "MergeV2Checkpoints", "WriteFile", "Abort"}
)
_WITHOUT_OUTPUTS_PREFIXES = (
    *("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "DestroyResourceOp"),
    *("ResourceApply", "ResourceScatter", "ResourceSparseApply", "ResourceStridedSliceAssign"),
    *("InitializeTable", "LookupTableImport", "LookupTableInsert", "QueueEnqueue", "QueueClose"),
)


class Source(NamedTuple):
    """What a file said of its nodes, by name, for those that lose their messages."""

    places: Mapping[str, int]
    devices: Mapping[str, str]


def from_graphdef(graphdef: Any) -> Graph:
    """A graph that is independent of `graphdef`, which is TensorFlow's class or tensorboard's.

    Its inputs are the placeholders, and its outputs the other nodes that nothing reads.
    """
    if getattr(getattr(graphdef, "DESCRIPTOR", None), "name", None) != "GraphDef":
        raise FolderError(f"expected a GraphDef, not {type(graphdef).__name__}: see `load`")
    copy = type(graphdef)()
    copy.CopyFrom(graphdef)
    return decode(copy)


def parse(data: bytes | str) -> Graph:
    """From the binary form, or from text."""
    graphdef = messages.graphdef_class()()
    try:
        if isinstance(data, str):
            text_format.Parse(data, graphdef)
        else:
            graphdef.ParseFromString(data)
    except DecodeError:
        raise FolderError("it is truncated, or neither a GraphDef nor an ONNX model") from None
    except (text_format.ParseError, RecursionError, UnicodeError) as error:
        raise FolderError(f"it is not a GraphDef in text: {str(error)[:300]}") from None
    return decode(graphdef)


def split_reference(reference: str) -> tuple[str, int]:
    """The node and the output that an input names. A control edge has the output -1."""
    if reference.startswith("^"):
        return reference[1:], -1
    name, colon, index = reference.rpartition(":")
    is_index = colon and index.isascii() and index.isdigit() and len(index) < 10
    return (name, int(index)) if is_index else (reference, 0)


def decode(graphdef: Any) -> Graph:
    """The graph shares messages with `graphdef`, which must not change afterwards."""
    protos = list(graphdef.node)
    if not protos:
        raise FolderError("the GraphDef has no nodes")
    rest = {field.name: value for field, value in graphdef.ListFields() if field.name != "node"}
    shell = type(graphdef)(**rest)
    places = {proto.name: place for place, proto in enumerate(protos)}
    if len(places) < len(protos) or "" in places:
        [(name, _)] = Counter(proto.name for proto in protos).most_common(1)
        raise FolderError("a node has no name" if "" in places else f"two nodes are named {name!r}")
    source = Source(places, {proto.name: proto.device for proto in protos if proto.device})
    with collector_paused():
        wiring = [[split_reference(each) for each in proto.input] for proto in protos]
        read = _outputs_read(protos, wiring, places)
        version = graphdef.versions.producer
        nodes = {
            proto.name: _node(proto, sum(at >= 0 for _, at in edges), read.get(proto.name), version)
            for proto, edges in zip(protos, wiring)
        }
        size = shell.ByteSize() + sum(node.size for node in nodes.values())
        graph = Graph(Header("tf", {"tf": 1}, shell, size), source)
        _connect(graph, nodes, wiring)
        _choose_ends(graph, [node for name, node in nodes.items() if name not in read])
        graph.sort()
        _annotate(graph)
    return graph


def _outputs_read(
    protos: list[Any], wiring: list[list[tuple[str, int]]], names: Mapping[str, int]
) -> dict[str, int]:
    """For each node that is read: how many outputs it must have."""
    counts: dict[str, int] = {}
    for proto, edges in zip(protos, wiring):
        for name, at in edges:
            if name not in names or at >= _MOST_OUTPUTS:
                missing = f"{name}:{at}" if at > 0 else name
                raise FolderError(f"node {proto.name!r} reads {missing!r}, which nothing produces")
            counts[name] = max(counts.get(name, 0), at + 1)
    return counts


def _node(proto: Any, operands: int, read: int | None, version: int) -> Node:
    name, op_type, given = proto.name, proto.op, proto.attr
    if not op_type:
        raise FolderError(f"node {name!r} has no op")
    is_single = (read or 0) <= 1
    if op_type == "Const" and is_single and not operands:
        node = _constant(proto)
    elif op_type in _PLACEHOLDERS and is_single and operands == op_type.endswith("Default"):
        node = input_node(Port(name, _placeholder_type(proto, version)))
    else:
        # TensorFlow's own notes start with "_". Only a kernel's label can change a result.
        keys = (key for key in given if key[:1] != "_" or key == "_kernel")
        attrs = {key: messages.decode_attribute(given[key]) for key in sorted(keys)}
        if proto.device:
            attrs[DEVICE] = proto.device
        count = max(_output_count(proto, operands, attrs), read or 0)
        outputs = (f"{name}:{at}" if at else name for at in range(count))
        node = Node(name, "tf", op_type, 1, [], outputs, attrs)
    if marks := KEEP_MARKS.intersection(given):
        node.attrs = {**node.attrs, **{key: messages.decode_attribute(given[key]) for key in marks}}
    size = proto.ByteSize()
    node.proto, node.size = proto, size + 1 + (size.bit_length() + 6) // 7
    return node


def _constant(proto: Any) -> Node:
    if "value" not in proto.attr or not proto.attr["value"].HasField("tensor"):
        raise FolderError(f"the constant {proto.name!r} has no value")
    stored = proto.attr["value"].tensor
    try:
        if constant := messages.decode_tensor(stored):
            return constant_node(proto.name, constant)
    except (FolderError, ValueError) as error:
        raise FolderError(f"the constant {proto.name!r} is broken: {error}") from None
    node = Node(proto.name, STRUCTURE, CONSTANT, 0, [], [proto.name])
    dtype = numpy_type(messages.decode_type(stored.dtype))
    node.outputs[0].fact = tensor(dtype, messages.decode_shape(stored.tensor_shape))
    return node


def _placeholder_type(proto: Any, version: int) -> Type:
    given = proto.attr
    dtype = numpy_type(messages.decode_type(given["dtype"].type)) if "dtype" in given else None
    shape = messages.decode_shape(given["shape"].shape) if "shape" in given else None
    if proto.op == "Placeholder" and version <= _LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS:
        shape = shape or None
    return Type(dtype, shape, "unknown" if dtype is None else "tensor")


def _output_count(proto: Any, operands: int, attrs: Mapping[str, Any]) -> int:
    if signature := TF.signatures.get(proto.op):
        if proto.op.startswith("FusedBatchNorm"):
            return 1  # Its statistics exist only if they are read, so that it can be absorbed.
        count = signature.output_count(operands, attrs)
        return count if count is not None and 0 <= count <= _MOST_OUTPUTS else 1
    if "Tout" in proto.attr and proto.attr["Tout"].HasField("list"):  # A call, If or Case.
        return len(proto.attr["Tout"].list.type)
    return int(not (proto.op in _WITHOUT_OUTPUTS or proto.op.startswith(_WITHOUT_OUTPUTS_PREFIXES)))


def _connect(graph: Graph, nodes: Mapping[str, Node], wiring: list[list[tuple[str, int]]]) -> None:
    for node in nodes.values():
        graph.add(node)
    for node, edges in zip(nodes.values(), wiring):
        if not edges:
            continue
        graph.set_inputs(node, [nodes[name].outputs[at] for name, at in edges if at >= 0])
        for name, at in edges:
            if at < 0:
                graph.add_control(nodes[name], node)


def _choose_ends(graph: Graph, unread: list[Node]) -> None:
    graph.inputs = [n.outputs[0] for n in graph.nodes() if not (n.is_op or n.is_constant)]
    outputs: list[Value] = []
    for node in [node for node in unread if node.is_op or node.is_constant] or unread:
        signature = TF.signatures.get(node.op_type)
        outputs += node.outputs[:1] if signature and signature.optional_outputs else node.outputs
        if not node.outputs:
            graph.add_control(node, graph.sink)
    graph.set_outputs(outputs, [Port(value.name) for value in outputs])


def _annotate(graph: Graph) -> None:
    """Note what the file says around ops that folder does not know."""
    unknown: set[Node] = set()
    for node in graph.nodes():
        if node.is_op and lookup(node, graph.header) is None:
            unknown.add(node)
            _declare_shapes(node)
        operands = [value for value in node.inputs if value]
        for value, dtype in zip(
            operands, _operand_types(node) if unknown or not node.is_op else ()
        ):
            if dtype is not None and (value.node in unknown or not (node.is_op or value.declared)):
                shape = (
                    value.declared.type.shape if value.declared and value.declared.type else None
                )
                value.declared = Port(value.name, Type(dtype, shape))


def _operand_types(node: Node) -> list[Any]:
    if not node.is_op:
        declared = node.outputs[0].declared
        return [declared.type.dtype] if declared and declared.type else []
    signature = TF.signatures.get(node.op_type)
    names = signature.type_attributes(len(node.inputs)) if signature else []
    return [numpy_type(node.attrs.get(name)) for name in names]


def _declare_shapes(node: Node) -> None:
    if "_output_shapes" in node.proto.attr:
        for value, shape in zip(node.outputs, node.proto.attr["_output_shapes"].list.shape):
            value.declared = Port(value.name, Type(None, messages.decode_shape(shape)))
