"""How new ONNX nodes are spelled in a model's opset."""

from collections.abc import Sequence

import numpy as np
from onnx.defs import SchemaError, get_all_schemas, get_schema

from folder.ir import dims
from folder.ir.constants import Constant, InMemory
from folder.ir.dims import Dim
from folder.ir.facts import Type
from folder.ir.nodes import Node, Port, Value
from folder.ops import shapes
from folder.ops.dialect import Dialect, Ingredient, Recipe
from folder.ops.onnx import long_tail, messages
from folder.ops.op import Op
from folder.ops.registry import DIALECTS

_IDENTITY_SINCE = {"sequence": 14, "optional": 16}
_EXTERNAL_ENTRY_BYTES = 128


def integers(values: Sequence[int]) -> Constant:
    return InMemory(np.array(values, np.int64))


class Onnx(Dialect):
    domain = ""

    @classmethod
    def fallback(cls, node: Node) -> Op | None:
        return long_tail.op_for(node)

    @classmethod
    def standard_ops(cls) -> set[str]:
        return {schema.name for schema in get_all_schemas()}

    def adopts(self, node: Node) -> bool:
        version = self.header.opsets.get(node.domain)
        if version is None or version == node.version:
            return version is not None
        try:
            ours, its = (get_schema(node.op_type, v, node.domain) for v in (version, node.version))
        except SchemaError:
            return False
        return ours.since_version == its.since_version

    def declared_type(self, port: Port) -> Type | None:
        return port.type or (port.proto and messages.decode_type(port.proto.type))

    def constant_bytes(self, name: str, constant: Constant) -> int:
        size = constant.nbytes
        entry = len(name.encode()) + (10 + 2 * len(constant.shape) if size < 64 else 16)
        entry += 0 if 0 < size < 64 else 6 * len(constant.shape)
        if self.header.proto is not None and self.header.proto.ir_version < 4:
            entry = 2 * entry + 24  # It is listed as an input too.
        return (
            size + entry + _EXTERNAL_ENTRY_BYTES * (size >= 256 and self.header.has_external_data)
        )

    def node_bytes(self, recipe: Recipe) -> int:
        attributes = (messages.encode_attribute(*item) for item in recipe.attrs.items())
        return 6 + len(recipe.op_type) + sum(3 + each.ByteSize() for each in attributes)

    def identity(self, x: Value) -> Recipe | None:
        return (
            Recipe("Identity", [x]) if self.version >= _IDENTITY_SINCE.get(x.fact.kind, 1) else None
        )

    def add(self, x: Value, shift: Constant) -> Recipe | None:
        return Recipe("Add", [x, shift]) if self.version >= 7 else None

    def transpose(self, x: Value, order: Sequence[int]) -> Recipe | None:
        return Recipe("Transpose", [x], {"perm": tuple(order)})

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Recipe | None:
        if self.version < 5:
            return None
        target = shapes.constant_target(x.fact.shape, shape, zero_copies=True)
        if target is not None:
            return Recipe("Reshape", [x, integers(target)])
        target = shapes.constant_target(x.fact.shape, shape, zero_copies=False)
        if target is not None and self.version >= 14:
            return Recipe("Reshape", [x, integers(target)], {"allowzero": 1})
        return None

    def reshape_like(self, node: Node, x: Value) -> Recipe | None:
        target, wanted = node.inputs[1], node.outputs[0].fact.shape
        if target is None or x.fact.shape is None:
            return None
        elements = shapes.vector(target.fact)
        if elements is None or None in elements:
            return None
        copies = not node.attrs.get("allowzero")
        if -1 not in elements or all(e == -1 or dims.is_positive(e or 0) for e in elements):
            # A 0 would now copy a dim of `x`, so it must be impossible or make no difference.
            if not copies or _zeros_agree(elements, x.fact.shape, node.inputs[0]):
                return Recipe("Reshape", [x, target], node.attrs)
            if elements == wanted and self.version >= 14:
                return Recipe("Reshape", [x, target], {"allowzero": 1})
        return None

    def dims_of(self, x: Value, axes: range, like: Value) -> Recipe | None:
        if not like.fact.has_dtype(shapes.INT64):
            return None
        if len(axes) == x.fact.rank:
            return Recipe("Shape", [x])
        attrs = {"start": axes.start, "end": axes.stop}
        return Recipe("Shape", [x], attrs) if self.version >= 15 else None

    def pick(self, vector: Value, positions: Constant) -> Recipe | None:
        return Recipe("Gather", [vector, positions])

    def concat(self, vectors: Sequence[Ingredient], like: Value) -> Recipe | None:
        return Recipe("Concat", vectors, {"axis": 0})


def _zeros_agree(target: shapes.Partial, shape: Sequence[Dim], old: Value | None) -> bool:
    before = (old and old.fact.shape) or ()
    return all(
        element == -1
        or dims.is_positive(element or 0)
        or (axis < min(len(shape), len(before)) and shape[axis] == before[axis])
        for axis, element in enumerate(target)
    )


DIALECTS["onnx"] = Onnx
