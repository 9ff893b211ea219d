"""How new TensorFlow nodes are spelled, and what they take in a file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from folder.ir.constants import Constant, DType, InMemory
from folder.ir.dims import Dim
from folder.ir.nodes import Node, Value
from folder.ops import shapes
from folder.ops.dialect import Dialect, Ingredient, Recipe
from folder.ops.shapes import INT32, INT64
from folder.ops.tf import buffers
from folder.ops.tf.domain import KEEP_MARKS, TF, as_bytes, type_of

_CONST_BYTES = 64
"""A Const's op, its two attributes and the lengths around them."""
_ATTRIBUTE_BYTES = 9
_PASS_THEIR_TYPE_ON = frozenset({"Identity", "Switch", "RefSwitch", "_SwitchN", "Merge", "Enter"})


def _integers(values: Any) -> Constant:
    array = np.array(values, INT64)
    return InMemory(array.astype(INT32) if np.abs(array).max(initial=0) < 2**31 else array)


def _type(operand: Any) -> DType | str | None:
    if isinstance(operand, Constant):
        return operand.dtype
    found = type_of(operand.fact)
    if found is None and operand.declared and operand.declared.type:
        found = operand.declared.type.dtype
    if found is None and operand.node.op_type in _PASS_THEIR_TYPE_ON:
        return operand.node.attrs.get("T")  # type: ignore[no-any-return]
    return found


def _spelled(op_type: str, *operands: Ingredient, **attrs: Any) -> Recipe | None:
    """A node with its type attributes, or None if an operand's type is unknown."""
    for name, operand in zip(TF.signatures[op_type].type_attributes(len(operands)), operands):
        attrs[name] = _type(operand)
        if attrs[name] is None:
            return None
    return Recipe(op_type, operands, attrs)


class TensorFlow(Dialect):
    domain = "tf"
    has_control_edges = True
    values_name_nodes = True

    def is_marked_kept(self, node: Node) -> bool:
        attrs = node.attrs
        return not KEEP_MARKS.isdisjoint(attrs) and any(map(attrs.get, KEEP_MARKS))

    def near_mutable_buffers(self, nodes: Sequence[Node]) -> set[Node]:
        return buffers.near_mutable_buffers(nodes, self.header)

    def op_type_in_file(self, node: Node) -> str:
        if node.is_op:
            return node.op_type
        return "Const" if node.is_constant else node.proto.op if node.proto else "Placeholder"

    def value_name(self, name: str) -> str:
        return name.removesuffix(":0") if isinstance(name, str) else name

    def fed(self, value: Any) -> Any:
        return as_bytes(value) if isinstance(value, np.ndarray) else value

    def constant_bytes(self, name: str, constant: Constant) -> int:
        return _CONST_BYTES + len(name.encode()) + 8 * len(constant.shape) + constant.nbytes

    def node_bytes(self, recipe: Recipe) -> int:
        size = 8 + len(recipe.op_type)
        for name, value in recipe.attrs.items():
            size += (
                _ATTRIBUTE_BYTES + len(name) + (len(value) if isinstance(value, str | tuple) else 0)
            )
        return size

    def identity(self, x: Value) -> Recipe | None:
        return _spelled("Identity", x)

    def add(self, x: Value, shift: Constant) -> Recipe | None:
        return _spelled("AddV2", x, shift)

    def transpose(self, x: Value, order: Sequence[int]) -> Recipe | None:
        return _spelled("Transpose", x, _integers(order))

    def reshape(self, x: Value, shape: Sequence[Dim], filled: Sequence[Dim] = ()) -> Recipe | None:
        old = x.fact.shape
        if (target := shapes.constant_target(old, shape, zero_copies=False)) is not None:
            return _spelled("Reshape", x, _integers(target))
        if old is not None and len(axes := shapes.inserted_ones(old, shape) or []) == 1:
            return _spelled("ExpandDims", x, _integers(axes[0]))
        if old is not None and (removed := shapes.inserted_ones(shape, old)):
            return _spelled("Squeeze", x, squeeze_dims=tuple(removed))
        return None

    def reshape_like(self, node: Node, x: Value) -> Recipe | None:
        # Beside a 0, a -1 is worked out from the operand's dims, which would then be others.
        target = node.inputs[1]
        elements = target and shapes.vector(target.fact)
        if not elements or elements != node.outputs[0].fact.shape:
            return None
        return _spelled("Reshape", x, target)

    def dims_of(self, x: Value, axes: range, like: Value) -> Recipe | None:
        if len(axes) != x.fact.rank or like.fact.dtype not in (INT32, INT64):
            return None
        return _spelled("Shape", x, out_type=like.fact.dtype)

    def pick(self, vector: Value, positions: Constant) -> Recipe | None:
        return _spelled("GatherV2", vector, _integers(positions.read()), _integers(0))

    def concat(self, vectors: Sequence[Ingredient], like: Value) -> Recipe | None:
        return _spelled("ConcatV2", *vectors, _integers(0), N=len(vectors))
