"""ONNX's graphs and functions, as Graphs. The schemas' function bodies come this way too."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.unknown_fields import UnknownFieldSet

from folder.dialects.onnx import messages
from folder.dialects.onnx.package import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)
from folder.ir.constants import Constant, DType, InMemory, Span
from folder.ir.errors import FolderError
from folder.ir.facts import UNKNOWN, Fact
from folder.ir.graph import MAX_NESTING, Graph, Header
from folder.ir.nodes import (
    CAPTURE,
    CONSTANT,
    NO_ATTRS,
    STRUCTURE,
    Node,
    Port,
    Value,
    constant_node,
    input_node,
)

FunctionKey: TypeAlias = tuple[str, str, str]

_LITERALS: dict[str | None, DType] = {
    **dict.fromkeys(("value_float", "value_floats"), np.dtype(np.float32)),
    **dict.fromkeys(("value_int", "value_ints"), np.dtype(np.int64)),
    **dict.fromkeys(("value_string", "value_strings"), np.dtype(object)),
}
_ATTRIBUTE_FIELD: Any = NodeProto.DESCRIPTOR.fields_by_name["attribute"]
_SHARED_BYTES = 1 << 13
_CONTENTS = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
_BODIES = (AttributeProto.GRAPH, AttributeProto.GRAPHS)
_TENSORS = (AttributeProto.TENSOR, AttributeProto.TENSORS, AttributeProto.SPARSE_TENSOR)


class Tensors:
    """Finds the data of tensors. This one knows no files."""

    def constant(self, proto: TensorProto) -> Constant | None:
        return messages.decode_tensor(proto)

    def embed(self, message: Any) -> None:
        """Bring the data of all tensors within `message` into it."""


def opsets_of(imports: Iterable[Any]) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in imports}


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else _identifier(domain)


def _identifier(name: str | bytes) -> str:
    """A name that something refers to, so that an escaped copy of it would not do."""
    if not isinstance(name, str):
        raise FolderError(f"the name {name!r} is not UTF-8")
    return name


def bodies_of(attribute: AttributeProto) -> Iterator[tuple[str, GraphProto]]:
    if attribute.type == AttributeProto.GRAPH:
        yield _identifier(attribute.name), attribute.g
    for index, body in enumerate(attribute.graphs):
        yield f"{attribute.name}[{index}]", body


def nodes_in(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for _, body in bodies_of(attribute):
                yield from nodes_in(body.node)


def callees(nodes: Iterable[NodeProto]) -> list[FunctionKey]:
    return [(plain_domain(n.domain), n.op_type, n.overload) for n in nodes_in(nodes)]


def is_training(domain: str, op_type: str, outputs: int) -> bool:
    return op_type == "BatchNormalization" and outputs > 1 and not domain


def shell(message: Any, *without: str) -> Any:
    """A copy of `message` with its unknown fields, but without these."""
    fields = {f.name: value for f, value in message.ListFields() if f.name not in without}
    if not len(UnknownFieldSet(message)):  # The usual case, which need not copy the weights.
        with suppress(ValueError):  # Text that is not UTF-8 can be copied, but not assigned.
            return type(message)(**fields)
    copy = type(message)()
    copy.CopyFrom(message)
    for name in without:
        copy.ClearField(name)
    return type(message).FromString(copy.SerializeToString())  # Clearing frees no memory.


@dataclass
class Decoder:
    header: Header
    opsets: Mapping[str, int]
    functions: Mapping[FunctionKey, LocalFunction] = field(default_factory=dict)
    tensors: Tensors = field(default_factory=Tensors)
    defaults_are_inputs: bool = True
    """False under IR 3, which lists every initializer as an input."""
    seen: dict[Hashable, Any] = field(default_factory=dict)
    """Layers repeat, so equal attributes and small constants are decoded once, and shared."""

    def graph(self, proto: GraphProto, outer: _Scope | None = None) -> Graph:
        scope = _Scope(Graph(self.header, shell(proto, *_CONTENTS)), outer)
        weights = {tensor.name: tensor for tensor in proto.initializer}
        sparse = {each.values.name: each for each in proto.sparse_initializer}
        for each in sparse.values():
            self.tensors.embed(each)
        for info in proto.input:
            if info.name in sparse:
                scope.add_input(_port(info), {"default": None}).node.proto = sparse.pop(info.name)
            elif info.name not in weights:
                scope.add_input(_port(info))
            elif self.defaults_are_inputs:
                default = self._weight(info.name, tensor := weights.pop(info.name), tensor)
                attrs = {"default": default.outputs[0].fact.content}
                scope.add_input(_port(info), attrs).node.proto = tensor
        for name, tensor in weights.items():
            scope.define(scope.graph.add(self._weight(name, tensor, tensor)))
        for name, each in sparse.items():
            scope.define(scope.graph.add(_unreadable(name, each, UNKNOWN)))
        scope.graph.pinned = frozenset(annotated_names(proto))
        return self._fill(scope, proto.node, list(map(_port, proto.output)), proto.value_info)

    def function(self, proto: FunctionProto, present: Sequence[bool]) -> Graph:
        """`present` tells which inputs the call gives. Only those become inputs."""
        scope = _Scope(Graph(self.header), None)
        for position, name in enumerate(proto.input):
            if position < len(present) and present[position]:
                scope.add_input(Port(name))
            else:
                scope.values[name] = None
        return self._fill(scope, proto.node, list(map(Port, proto.output)), ())

    def _fill(
        self,
        scope: _Scope,
        protos: Sequence[NodeProto],
        ports: list[Port],
        annotations: Iterable[ValueInfoProto],
    ) -> Graph:
        graph, in_order = scope.graph, True
        nodes = [scope.define(self._node(proto)) for proto in protos]
        for node in nodes:
            if node.is_op:
                node.inputs = [scope.find(name, node) for name in node.proto.input[:]]
                if node.bodies:
                    self._attach_bodies(node, scope)
                for value in node.inputs:
                    in_order = in_order and (value is None or bool(value.node.order))
            graph.add(node)
        outputs = [scope.find(port.name, graph.sink) for port in ports]
        if None in outputs:
            raise FolderError("an output of the graph has no name")
        graph.set_outputs(list(filter(None, outputs)), ports)
        for port in [*(Port(info.name, None, info) for info in annotations), *ports]:
            if (value := scope.values.get(port.name)) and port.proto:
                value.declared = port if value.node.is_op else value.declared or port
        if not in_order:
            graph.sort()
        return graph

    def _node(self, proto: NodeProto) -> Node:
        domain, op_type = plain_domain(proto.domain), proto.op_type
        # Reading `proto.attribute` where it is unset would make protobuf keep 330 more bytes.
        attributes = dict(proto.ListFields()).get(_ATTRIBUTE_FIELD, ())
        op_type = self.seen.setdefault(op_type, _identifier(op_type))
        size, attrs, bodies = proto.ByteSize(), NO_ATTRS, NO_ATTRS
        key = None
        if attributes and size <= _SHARED_BYTES:
            key = tuple([attribute.SerializeToString() for attribute in attributes])
        if op_type == "Constant" and not domain and len(proto.output) == 1:
            return self._literal(proto, key and (CONSTANT, key), size)
        if attributes and (attrs := self.seen.get(key, NO_ATTRS)) is NO_ATTRS:
            attrs, bodies = self._attributes(attributes)
            size -= sum(each.ByteSize() for each in attributes if bodies and each.type in _BODIES)
            if key and not (bodies or any(each.type in _TENSORS for each in attributes)):
                self.seen[key] = attrs
        if domain == STRUCTURE:
            raise FolderError(f"node {proto.name!r} is in the domain {domain!r}, which is reserved")
        version = self.opsets.get(domain, 0)
        name = messages.text_of(proto.name)
        node = Node(name, domain, op_type, version, [], proto.output[:], attrs, proto, size)
        if bodies:
            node.bodies = bodies  # Messages, until all names are known.
        if self.functions:
            node.function = self.functions.get((domain, op_type, proto.overload))
        return node

    def _attributes(self, attributes: Iterable[AttributeProto]) -> tuple[Any, Any]:
        attrs, bodies = {}, dict[str, GraphProto]()
        for attribute in attributes:
            if attribute.type in _BODIES:
                bodies.update(bodies_of(attribute))
            else:
                if attribute.type in _TENSORS:
                    self.tensors.embed(attribute)
                attrs[_identifier(attribute.name)] = messages.decode_attribute(attribute)
        return attrs, bodies

    def _attach_bodies(self, node: Node, scope: _Scope) -> None:
        protos: Any = node.bodies
        scope.slots = {}
        node.bodies = {name: self.graph(proto, scope) for name, proto in protos.items()}
        node.inputs += scope.slots
        node.captured = len(scope.slots)

    def _literal(self, proto: NodeProto, key: Hashable, size: int) -> Node:
        name, attributes = proto.output[0], proto.attribute
        label = messages.text_of(proto.name) or name
        if fact := self.seen.get(key):
            node = Node(label, STRUCTURE, CONSTANT, 0, [], [name], NO_ATTRS, proto, size)
            node.outputs[0].fact = fact
            return node
        form = attributes[0].name if len(attributes) == 1 else None
        if form == "value":
            node = self._weight(name, attributes[0].t, proto)
        elif form in _LITERALS:
            array = np.array(messages.decode_attribute(attributes[0]), _LITERALS[form])
            node = constant_node(name, InMemory(array), proto, proto.ByteSize())
        else:
            self.tensors.embed(proto)
            node = _unreadable(name, proto, UNKNOWN)
        node.name = label
        if key and isinstance(node.outputs[0].fact.content, InMemory):
            self.seen[key] = node.outputs[0].fact
        return node

    def _weight(self, name: str, tensor: TensorProto, proto: Any) -> Node:
        constant = self.tensors.constant(tensor)
        if constant is None:
            fact = Fact(messages.known_dtype(tensor.data_type), tuple(tensor.dims))
            return _unreadable(name, proto, fact)
        size = proto.ByteSize() + (constant.nbytes if isinstance(constant, Span) else 0)
        return constant_node(name, constant, proto, size)


def _unreadable(name: str, proto: Any, fact: Fact) -> Node:
    node = Node(name, STRUCTURE, CONSTANT, 0, [], [name], NO_ATTRS, proto, proto.ByteSize())
    node.outputs[0].fact = fact
    return node


def _port(info: ValueInfoProto) -> Port:
    return Port(info.name, messages.decode_type(info.type), info)


def annotated_names(proto: GraphProto) -> Iterator[str]:
    for annotation in proto.quantization_annotation:
        yield annotation.tensor_name
        yield from (entry.value for entry in annotation.quant_parameter_tensor_names)


class _Scope:
    """The names that one graph defines."""

    def __init__(self, graph: Graph, outer: _Scope | None) -> None:
        self.graph, self.outer = graph, outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.values: dict[str, Value | None] = {"": None}
        self.slots: dict[Value, int] = {}
        """What the bodies of the node that is being read have captured so far."""
        if self.depth > MAX_NESTING:
            raise FolderError(f"graphs are nested more than {MAX_NESTING} deep")

    def add_input(self, port: Port, attrs: Mapping[str, Any] = NO_ATTRS) -> Value:
        value = self.define(self.graph.add(input_node(port, attrs))).outputs[0]
        self.graph.inputs.append(value)
        return value

    def define(self, node: Node) -> Node:
        for value in node.outputs:
            if _identifier(value.name) and self.values.setdefault(value.name, value) is not value:
                raise FolderError(f"the value {value.name!r} is defined twice")
        return node

    def find(self, name: str, reader: Node) -> Value | None:
        if name in self.values:
            return self.values[name]
        if self.outer is None:
            who = f"node {reader.label!r} reads" if reader.is_op else "the graph returns"
            raise FolderError(f"{who} {name!r}, which nothing defines")
        if (value := self.outer.find(name, reader)) is None:
            return None
        attrs = {"slot": self.outer.slots.setdefault(value, len(self.outer.slots))}
        capture = self.graph.add(Node("", STRUCTURE, CAPTURE, 0, [], [name], attrs))
        return self.define(capture).outputs[0]


@dataclass(eq=False)
class LocalFunction:
    proto: FunctionProto
    decoder: Decoder

    @cached_property
    def trains(self) -> bool:
        """Whether it, or a function that it calls, updates running statistics."""
        called = filter(None, map(self.decoder.functions.get, callees(self.proto.node)))
        return any(
            is_training(plain_domain(node.domain), node.op_type, len(node.output))
            for node in nodes_in(self.proto.node)
        ) or any(function.trains for function in called)

    def instantiate(self, call: Node) -> Graph:
        """The body, with the call's attributes in place of references to them."""
        given = {attribute.name: attribute for attribute in self.proto.attribute_proto}
        if call.proto is None or call.edited:
            given |= {k: messages.encode_attribute(k, v) for k, v in call.attrs.items()}
        else:
            given |= {attribute.name: attribute for attribute in call.proto.attribute}
        body = FunctionProto()
        body.CopyFrom(self.proto)
        _bind(body.node, given)
        opsets = {**self.decoder.opsets, **opsets_of(body.opset_import)}
        decoder = replace(self.decoder, opsets=opsets, tensors=Tensors())
        return decoder.function(body, [value is not None for value in call.operands])


def _bind(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    for node in nodes:
        for attribute in list(node.attribute):
            if not (reference := attribute.ref_attr_name):
                for _, body in bodies_of(attribute):
                    _bind(body.node, given)
            elif reference in given:
                name = attribute.name
                attribute.CopyFrom(given[reference])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
