"""From a Graph to a GraphDef."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import EncodeError

from folder.evaluation.inference import Facts, infer
from folder.formats import files
from folder.formats.graphdef import messages
from folder.formats.graphdef.reading import Source, split_reference
from folder.ir.collector import collector_paused
from folder.ir.errors import FolderError
from folder.ir.facts import Type
from folder.ir.graph import Graph
from folder.ir.names import Namespace
from folder.ir.nodes import Node, Value
from folder.ops.tf.domain import DEVICE, TF, type_of

_PRODUCER = 1205
"""The version that a graph from GraphBuilder claims: TensorFlow 2.10's."""
_COLOCATION = b"loc:@"
_MOST_BYTES = 2**31 - 1


def to_graphdef(graph: Graph) -> Any:
    """A GraphDef of the class that `from_graphdef` was given, or else of tensorboard's."""
    if not isinstance(graph, Graph):
        raise FolderError(f"expected a Graph, not {type(graph).__name__}")
    if graph.header.dialect != "tf":
        raise FolderError("this is an ONNX graph, and folder does not convert it to TensorFlow")
    with collector_paused():
        return _Encoder(graph).graphdef()


def write(graph: Graph, path: Path, *, as_text: bool, progress: Callable[[int, int], None]) -> int:
    graphdef, too_large = to_graphdef(graph), FolderError(f"cannot write {path}: it is over 2 GB")
    try:
        if as_text:
            data: bytes = text_format.MessageToString(graphdef).encode()
        else:
            data = graphdef.SerializeToString(deterministic=True)
    except EncodeError:
        raise too_large from None
    if len(data) > _MOST_BYTES:
        raise too_large
    with files.replacing(path) as handle:
        handle.write(data)
    progress(len(data), len(data))
    return len(data)


def _names(nodes: list[Node]) -> dict[Node, str]:
    """A node is named after its first output, which folding may have renamed."""
    wishes = {node: (node.outputs and node.outputs[0].name) or node.name for node in nodes}
    spare, names, taken = Namespace(wishes.values()), dict[Node, str](), set()
    for node in sorted(nodes, key=lambda node: node.proto is None):  # A file's names come first.
        name = wishes[node]
        if name in taken or (":" in name and node.proto is None):
            name = spare.fresh(name.replace(":", "_"))
        taken.add(names.setdefault(node, name))
    return names


class _Encoder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, graph.nodes()
        self.source = graph.proto if isinstance(graph.proto, Source) else Source({}, {})
        self.names = _names(self.nodes)
        self.taken = set(self.names.values())
        self.ports = {v: at for node in self.nodes for at, v in enumerate(node.outputs) if at}

    def graphdef(self) -> Any:
        shell, places = self.graph.header.proto, self.source.places
        if shell is None:
            shell = messages.graphdef_class()(versions={"producer": _PRODUCER})
        graphdef = type(shell)()
        graphdef.CopyFrom(shell)
        if all(name in places for name in self.taken):
            self.nodes.sort(key=lambda node: places[self.names[node]])
        for node in self.nodes:
            try:
                self._node(node, graphdef.node.add())
            except (FolderError, ValueError) as error:
                raise FolderError(f"cannot write node {node.label!r}: {error}") from None
        return graphdef

    def _node(self, node: Node, proto: Any) -> None:
        name = self.names[node]
        if node.bodies or None in node.inputs:
            raise FolderError("a GraphDef has neither bodies nor omitted operands")
        if node.proto is not None:
            proto.CopyFrom(node.proto)
        else:
            proto.device = self.source.devices.get(name, "")
        proto.name = name
        if node.is_op:
            if node.proto is None or node.edited:
                self._op(node, proto)
        elif not node.is_constant:
            self._placeholder(node, proto)
        elif proto.op != "Const":
            self._constant(node, proto)
        self._inputs(node, proto)
        if "_class" in proto.attr:
            self._colocate(proto)
        if "_output_shapes" in proto.attr and self.graph.header.folded:
            self._annotate(node, proto)

    def _inputs(self, node: Node, proto: Any) -> None:
        operands = [(self.names[v.node], self.ports.get(v, 0)) for v in node.inputs if v]
        controls = [(self.names[source], -1) for source in self.graph.controls(node)]
        old = [split_reference(each) for each in proto.input]
        if old[: len(operands)] != operands or set(old[len(operands) :]) != set(controls):
            del proto.input[:]
            proto.input.extend(f"{name}:{at}" if at else name for name, at in operands)
            proto.input.extend(f"^{name}" for name, _ in controls)

    def _become(self, op_type: str, proto: Any) -> None:
        """Only TensorFlow's notes outlive a node's op."""
        for key in [key for key in proto.attr if not key.startswith("_")]:
            del proto.attr[key]
        if proto.op != op_type:
            proto.op = op_type
            proto.ClearField("experimental_type")

    def _op(self, node: Node, proto: Any) -> None:
        self._become(node.op_type, proto)
        attrs = self._implied_attributes(node) | dict(node.attrs)
        proto.device = attrs.pop(DEVICE, proto.device)
        for key, value in attrs.items():
            proto.attr[key].Clear()
            messages.encode_attribute(value, proto.attr[key])

    def _implied_attributes(self, node: Node) -> dict[str, Any]:
        """`T`, `N` and the like, which a node that was made here need not carry."""
        if (signature := TF.signatures.get(node.op_type)) is None:
            return {}
        count, attrs = len(node.inputs), dict[str, Any]()
        for key, value in zip(signature.type_attributes(count), node.inputs):
            is_wanted = key != "-" and key not in node.attrs and key not in attrs
            if is_wanted and value and (found := self._type(value)) is not None:
                attrs[key] = found
        if missing := set(signature.type_attributes(count)) - {"-", *attrs, *node.attrs}:
            raise FolderError(f"its operands' types are unknown, so give it {min(missing)!r}")
        if any(operand.startswith("N*") for operand in signature.operands):
            attrs["N"] = signature.run_length(count)
        if isinstance(signature.outputs, str) and signature.outputs != "N":
            attrs[signature.outputs] = len(node.outputs)
        if node.op_type in ("IdentityN", "Assert") and "T" not in node.attrs:
            listed = node.inputs[node.op_type == "Assert" :]
            attrs["T"] = tuple(self._type(value) for value in listed if value)
        return attrs

    @cached_property
    def _facts(self) -> Facts:
        return infer(self.graph)

    def _type(self, value: Value) -> Any:
        found = type_of(value.fact)
        return type_of(self._facts.get(value, value.fact)) if found is None else found

    def _placeholder(self, node: Node, proto: Any) -> None:
        port = node.outputs[0].declared
        declared = (port and port.type) or Type()
        if not proto.op:
            proto.op = "Placeholder"
            messages.encode_attribute(declared.dtype, proto.attr["dtype"])
            messages.encode_shape(declared.shape, proto.attr["shape"].shape)
        elif declared.shape is not None:
            shape = tuple(dim if isinstance(dim, int) else None for dim in declared.shape)
            if (
                "shape" not in proto.attr
                or messages.decode_shape(proto.attr["shape"].shape) != shape
            ):
                messages.encode_shape(shape, proto.attr["shape"].shape)

    def _constant(self, node: Node, proto: Any) -> None:
        self._become("Const", proto)
        array = node.outputs[0].fact.content.read()
        messages.encode_attribute(array.dtype, proto.attr["dtype"])
        messages.encode_tensor(array, proto.attr["value"].tensor)

    def _colocate(self, proto: Any) -> None:
        """TensorFlow refuses a node that is to be placed with one that is gone."""
        groups = proto.attr["_class"].list.s
        names = [each.removeprefix(_COLOCATION).decode(errors="replace") for each in groups]
        gone = [name in self.source.places and name not in self.taken for name in names]
        groups[:] = [each for each, is_gone in zip(groups, gone) if not is_gone]
        if any(gone) and not groups:
            del proto.attr["_class"]

    def _annotate(self, node: Node, proto: Any) -> None:
        """Fresh shapes in the place of old ones, where they take no more room."""
        annotation = proto.attr["_output_shapes"]
        room, stated = annotation.ByteSize(), len(annotation.list.shape)
        annotation.Clear()
        for value in node.outputs:
            messages.encode_shape(value.fact.shape, annotation.list.shape.add())
        if stated != len(node.outputs) or not 0 < annotation.ByteSize() <= room:
            del proto.attr["_output_shapes"]
