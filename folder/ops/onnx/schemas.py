"""What an op's schema tells of one node: the types of its outputs, and its function body."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper, shape_inference
from onnx.checker import ValidationError
from onnx.defs import OpSchema, onnx_opset_version

from folder.ir.dims import Dim, Expr
from folder.ir.facts import MAX_ELEMENTS, UNKNOWN, Fact, Type, tensor
from folder.ir.graph import Graph, Header
from folder.ir.nodes import Node
from folder.ops import shapes
from folder.ops.onnx import messages
from folder.ops.onnx.decoding import Decoder, LocalFunction
from folder.ops.op import Unsupported

_RANK_ONLY = frozenset({"STFT", "MaxUnpool", "MaxRoiPool", "DeformConv"})
"""Runtimes give other sizes than ONNX's inference, for some attributes or for small inputs."""


def node_proto(
    schema: OpSchema, operands: Sequence[object], attrs: Mapping[str, Any], output_count: int
) -> NodeProto:
    """A node of this schema. Its values get names by position, even the omitted outputs."""
    inputs = ["" if x is None else f"in{at}" for at, x in enumerate(operands)]
    outputs = [f"out{at}" for at in range(output_count)]
    proto = helper.make_node(schema.name, inputs, outputs, domain=schema.domain)
    for name, value in attrs.items():
        proto.attribute.append(messages.encode_attribute(name, value))
        if isinstance(value, tuple) and not value:  # An empty list does not tell its type.
            proto.attribute[-1].type = schema.attributes[name].type.value
    return proto


def _type_proto(x: Fact, names: dict[Expr, str]) -> TypeProto:
    def written(dim: Dim) -> int | str:
        return names.setdefault(dim, f"dim{len(names)}") if isinstance(dim, Expr) else dim

    shape = None if x.shape is None else tuple(map(written, x.shape))
    return messages.encode_type(Type(x.dtype, shape, x.kind))


def inferred(
    schema: OpSchema, trusts_shapes: bool, *operands: Fact | None, output_count: int, **attrs: Any
) -> list[Fact]:
    """The type rule of any standard op. Symbolic dims pass through under temporary names."""
    proto = node_proto(schema, operands, attrs, output_count)
    given = {name: x for name, x in zip(proto.input, operands) if x}
    if any(x.dtype not in messages.CODES for x in given.values()):
        return [UNKNOWN] * output_count
    names: dict[Expr, str] = {}
    types = {name: _type_proto(x, names) for name, x in given.items()}
    data = {
        name: messages.encode_array(x.constant.read())
        for name, x in given.items()
        if x.constant and x.constant.size <= MAX_ELEMENTS
    }
    imports = [helper.make_opsetid(schema.domain, schema.since_version)]
    try:
        found = shape_inference.infer_node_outputs(schema, proto, types, data, None, imports)
    except (shape_inference.InferenceError, ValidationError) as error:
        raise Unsupported(f"ONNX's inference refuses it: {str(error).splitlines()[0]}") from None
    symbols = {name: dim for dim, name in names.items()}
    declared = (messages.decode_type(found.get(name, TypeProto())) for name in proto.output)
    if not trusts_shapes:
        declared = (each._replace(shape=None) for each in declared)
    return [_fact(schema, each, symbols) for each in declared]


def _fact(schema: OpSchema, declared: Type, symbols: dict[str, Expr]) -> Fact:
    if declared.shape is None or declared.kind != "tensor":
        return Fact(declared.dtype, kind=declared.kind)
    if schema.name in _RANK_ONLY:
        return tensor(declared.dtype, shapes.unknown(len(declared.shape)))
    shape = (symbols.get(dim) if isinstance(dim, str) else dim for dim in declared.shape)
    return tensor(declared.dtype, shape)


def defaults(schema: OpSchema) -> list[AttributeProto]:
    values = (attribute.default_value for attribute in schema.attributes.values())
    return [value for value in values if value.name]


def has_body(schema: OpSchema) -> bool:
    return bool(schema.all_function_opset_versions)  # type: ignore[attr-defined]


def expansion(schema: Any, node: Node, *operands: Fact | None) -> Graph:
    """The function body for this node, whose inputs are the operands that are given."""
    proto = node_proto(schema, node.operands, node.attrs, len(node.outputs))
    if versions := schema.function_opset_versions:
        data = schema.get_function_with_opset_version(min(versions))
    else:
        types = [(_type_proto(x, {}) if x else TypeProto()).SerializeToString() for x in operands]
        data = schema.get_context_dependent_function_with_opset_version(
            min(schema.context_dependent_function_opset_versions), proto.SerializeToString(), types
        )
    body = FunctionProto.FromString(data)
    if not body.node:
        raise Unsupported("ONNX has no function body for these operands")
    del body.output[len(node.outputs) :]
    body.attribute_proto.extend(defaults(schema))
    opsets = {"": onnx_opset_version()}  # Bodies in other domains forget to import this one.
    return LocalFunction(body, Decoder(Header("onnx"), opsets)).instantiate(node)
