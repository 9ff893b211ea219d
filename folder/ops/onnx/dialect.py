"""How new ONNX nodes are spelled in a model's opset."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from folder.ir import dims
from folder.ir.constants import Constant, DType, InMemory
from folder.ir.dims import Dim
from folder.ir.facts import Type
from folder.ir.nodes import NO_ATTRS, Node, Port, Value
from folder.ops import shapes
from folder.ops.dialect import Dialect, Ingredient, Recipe
from folder.ops.onnx import buffers, messages
from folder.ops.onnx.standard import is_understood, schema_of
from folder.ops.onnx_package import TensorProto, native
from folder.ops.op import Op
from folder_kernels.dtypes import INTEGERS, NARROW_FLOATS, NARROW_INTEGERS, Family

_IDENTITY_SINCE = {"sequence": 14, "optional": 16}
_CONTAINERS = {"sequence": "seq(tensor({}))", "optional": "optional(tensor({}))"}
_CLASSIC = INTEGERS | Family("bool float16 float32 float64")
_NARROW = NARROW_FLOATS | NARROW_INTEGERS
_EXTERNAL_ENTRY_BYTES = 128


def integers(values: Sequence[int]) -> Constant:
    return InMemory(np.array(values, np.int64))


def with_integers(
    op_type: str,
    x: Ingredient,
    name: str,
    values: Sequence[int],
    version: int,
    attrs: Mapping[str, Any] = NO_ATTRS,
    outputs: int = 1,
) -> Recipe:
    """For the ops whose attribute `name` became an operand in opset 13."""
    if version >= 13:
        return Recipe(op_type, [x, integers(values)], dict(attrs), outputs)
    return Recipe(op_type, [x], {**attrs, name: tuple(values)}, outputs)


@lru_cache(maxsize=1024)
def _allowed_types(op_type: str, version: int) -> frozenset[str]:
    """Those of the first operand."""
    return frozenset(native().defs.get_schema(op_type, max(version, 1)).inputs[0].types)


class Onnx(Dialect):
    domain = ""

    @classmethod
    def fallback(cls, node: Node) -> Op | None:
        if schema_of(node.domain, node.op_type, node.version) is None:
            return None
        from folder.ops.onnx import long_tail  # It imports all of `onnx`.

        return long_tail.op_for(node)

    understands = staticmethod(is_understood)

    @classmethod
    def standard_ops(cls) -> set[str]:
        return {schema.name for schema in native().defs.get_all_schemas()}

    def malformation(self, node: Node) -> str | None:
        if node.function or not (schema := schema_of(node.domain, node.op_type, node.version)):
            return None
        given = [*node.operands, *[None] * len(schema.inputs)]
        for value, formal in zip(given, schema.inputs):
            if value is None and formal.option != type(formal.option).Optional:
                return f"it has too few operands: {node.op_type} needs {formal.name!r}"
        if len(node.operands) > schema.max_input:
            return (
                f"it has {len(node.operands)} operands, and {node.op_type} takes {schema.max_input}"
            )
        for name, attribute in schema.attributes.items():
            if attribute.required and name not in node.attrs and name not in node.bodies:
                return f"it lacks the attribute {name!r}, which {node.op_type} needs"
        return None

    def adopts(self, node: Node) -> bool:
        version = self.header.opsets.get(node.domain)
        if version is None or version == node.version:
            return version is not None
        ours, its = (schema_of(node.domain, node.op_type, v) for v in (version, node.version))
        return ours is not None and its is not None and ours.since_version == its.since_version

    def fits_in_a_body(self, constant: Constant) -> bool:
        """Under IR 3 it must be a Constant node, and before opset 9 those hold only floats."""
        is_old = self.version < 9 and self.header.proto and self.header.proto.ir_version < 4
        return not is_old or (constant.dtype.kind == "f" and self.version > 0)

    def has_type(self, dtype: DType) -> bool:
        return self.header.proto is None or messages.has_type(self.header.proto.ir_version, dtype)

    def near_mutable_buffers(self, nodes: Sequence[Node]) -> set[Node]:
        return buffers.near_mutable_buffers(nodes, self.header)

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

    def _allows(self, op_type: str, x: Value) -> bool:
        """Each op gained the newer element types in an opset of its own, or has not yet."""
        if (code := messages.code_of(x.fact.dtype)) is None:
            return True
        if x.fact.dtype in _CLASSIC and x.fact.kind == "tensor" and self.version >= 4:
            return True  # Loading the schemas would double the time of a small fold.
        name = TensorProto.DataType.Name(code).lower()
        spelled = _CONTAINERS.get(x.fact.kind, "tensor({})").format(name)
        return spelled in _allowed_types(op_type, self.version)

    def _can_view(self, op_type: str, x: Value) -> bool:
        """Runtimes have only some of these ops for the narrow types, whatever the opset allows."""
        return x.fact.dtype not in _NARROW and self._allows(op_type, x)

    def identity(self, x: Value) -> Recipe | None:
        exists = self.version >= _IDENTITY_SINCE.get(x.fact.kind, 1)
        return Recipe("Identity", [x]) if exists and self._allows("Identity", x) else None

    def add(self, x: Value, shift: Constant) -> Recipe | None:
        return Recipe("Add", [x, shift]) if self.version >= 7 else None

    def transpose(self, x: Value, order: Sequence[int]) -> Recipe | None:
        return Recipe("Transpose", [x], {"perm": tuple(order)})

    def reshape(self, x: Value, shape: Sequence[Dim], filled: Sequence[Dim] = ()) -> Recipe | None:
        if not self._can_view("Squeeze", x):
            return None
        old = x.fact.shape
        target = shapes.constant_target(old, shape, zero_copies=True, filled=filled)
        if target is not None and self.version >= 5:
            return Recipe("Reshape", [x, integers(target)])
        if old is not None and (axes := shapes.inserted_ones(old, shape)):
            return with_integers("Unsqueeze", x, "axes", axes, self.version)
        if old is not None and (axes := shapes.inserted_ones(shape, old)):
            return with_integers("Squeeze", x, "axes", axes, self.version)
        target = shapes.constant_target(old, shape, zero_copies=False, filled=filled)
        if target is not None and self.version >= 14:
            return Recipe("Reshape", [x, integers(target)], {"allowzero": 1})
        return None

    def refuses_rest_beside_zero(self, reshape: Node) -> bool:
        return not reshape.attrs.get("allowzero")

    def broadcasts(self) -> bool:
        return self.version >= 8

    def reshape_like(self, node: Node, x: Value) -> Recipe | None:
        if len(node.inputs) != 2 or (target := node.inputs[1]) is None:
            return None
        elements = shapes.vector(target.fact)
        if elements is None:
            return None
        sure = [e is not None and (e == -1 or dims.is_positive(e)) for e in elements]
        if all(sure):
            return Recipe("Reshape", [x, target], node.attrs)
        if node.attrs.get("allowzero"):  # Runtimes work a -1 beside a 0 out from the old dims.
            natural = all(e is not None and dims.at_most(0, e) for e in elements)
            return Recipe("Reshape", [x, target], node.attrs) if natural else None
        # A 0 would now copy a dim of `x`, which must make no difference.
        old, new = (node.inputs[0] or x).fact.shape or (), x.fact.shape or ()
        same = [a == b for a, b in zip(old, new)] + [False] * len(sure)
        if all(is_sure or is_same for is_sure, is_same in zip(sure, same)):
            return Recipe("Reshape", [x, target], node.attrs)
        if elements == node.outputs[0].fact.shape and self.version >= 14:
            return Recipe("Reshape", [x, target], {"allowzero": 1})
        return None

    def dims_of(self, x: Value, axes: range, like: Value) -> Recipe | None:
        if not like.fact.has_dtype(shapes.INT64) or not self._can_view("Shape", x):
            return None
        if len(axes) == x.fact.rank:
            return Recipe("Shape", [x])
        attrs = {"start": axes.start, "end": axes.stop}
        return Recipe("Shape", [x], attrs) if self.version >= 15 else None

    def pick(self, vector: Value, positions: Constant) -> Recipe | None:
        return Recipe("Gather", [vector, positions])

    def concat(self, vectors: Sequence[Ingredient], like: Value) -> Recipe | None:
        return Recipe("Concat", vectors, {"axis": 0}) if self._allows("Concat", like) else None
