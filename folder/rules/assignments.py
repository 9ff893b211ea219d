"""`x[a:b] = u`, which exporters write as a ScatterND with a grid of indices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from folder.ir import dims
from folder.ir.constants import Array
from folder.ir.dims import Dim
from folder.ir.facts import Shape
from folder.ops import roles, shapes
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rules.pieces import Piece, cuts_of, is_data, joined, parts_of, piece_of, taken

_DEPTH = 8
_COUNTED = 8


class _Ramp(NamedTuple):
    """Integers that are `offset + sum(stride * position)`, with a stride for each axis."""

    offset: Dim
    strides: tuple[int, ...]


@rule("ScatterND(x, indices, update)", phase="late")
def assign_by_joining(b: Builder, x: Operand, indices: Operand, update: Operand) -> Result:
    """It overwrites a run of positions on one axis, so the rest is joined to the update."""
    if not is_data(b.root) or not (piece := _overwritten(b, x, indices, update)):
        return None
    if (
        len(update.shape) != len(x.shape)
        or indices.shape[:-1] != piece.shape[: len(indices.shape) - 1]
    ):
        update = b.reshape(update, piece.shape)
    if piece.is_whole:
        return update
    order = (role := b.role(x, roles.Permutation)) and b.ask(x, role.order)
    if order and (update.fact.known or b.role(update, roles.Permutation)):
        # The axis was brought to the front only for ScatterND, and these Transposes cancel.
        piece = piece._replace(source=b.operands(x)[0], axis=order[piece.axis])
        result = _joined(b, piece, b.op("Transpose", update, perm=np.argsort(order).tolist()))
        return result and b.op("Transpose", result, perm=order)
    result = _joined(b, piece, update)
    return result if result and _adds_no_node(b, piece, result) else None


def _joined(b: Builder, piece: Piece, update: Operand) -> Operand | None:
    size = piece.source.shape[piece.axis]
    before = [taken(b, piece._replace(start=0, end=piece.start))] if piece.start != 0 else []
    after = [taken(b, piece._replace(start=piece.end, end=size))] if piece.end != size else []
    parts: list[Any] = [*before, update, *after]
    if not all(parts):
        return None
    return b.with_shape(joined(b, parts, piece.axis), piece.source.shape)


def _adds_no_node(b: Builder, piece: Piece, result: Operand) -> bool:
    """Slices are free if they fold, cut a join, or make a Split with the one that is read."""
    x, root = piece.source, b.root.ref.node
    added = [y for y in b.operands(result) if not y.ref.node.order and not y.fact.known]
    readers = (node for node in b.scope.graph.successors(x.ref.node) if len(node.outputs) == 1)
    is_read = any(piece_of(b, b.operand(node.outputs[0])) == piece for node in readers)
    if is_read or (parts_of(b, x) or [None])[0] == piece.axis:
        added = [y for y in added if not b.role(y, roles.Slicing) and y.shape == piece.shape]
    needed = {value.node for value in root.inputs[::2] if value}
    return len(added) <= sum(node.is_op for node, _ in b.scope.dead_after([root], needed, _COUNTED))


def _overwritten(b: Builder, x: Operand, indices: Operand, update: Operand) -> Piece | None:
    """The piece of `x` that the indices visit, each place once and in the order of its elements."""
    grid, ramps = indices.shape[:-1], _coordinates(b, indices)
    if not ramps or len(ramps) > len(x.shape):
        return None
    axes = [axis for axis, size in enumerate(grid) if size != 1]
    pieces = []
    for axis, (offset, strides) in enumerate(ramps):
        length: Dim = 1
        if any(strides):
            if not axes or strides != tuple(int(at == axes[0]) for at in range(len(grid))):
                return None
            length = grid[axes.pop(0)]
        start = offset + x.shape[axis] if dims.at_most(offset + length, 0) else offset
        pieces.append(Piece(x, axis, start, start + length))
    partial = [piece for piece in pieces if not piece.is_whole] or pieces[:1]
    if axes or len(partial) > 1 or update.shape != (*grid, *x.shape[len(ramps) :]):
        return None
    _, axis, start, end = piece = partial[0]
    return piece if dims.at_most(0, start) and dims.at_most(end, x.shape[axis]) else None


def _coordinates(b: Builder, indices: Operand) -> list[Any] | None:
    """A ramp over the grid for each place on the last axis."""
    axis, parts = parts_of(b, indices) or (0, [])
    parts = parts if parts and axis == len(indices.shape) - 1 else [indices]
    ramps: list[_Ramp | None] = []
    for part in parts:
        if part.shape and (array := part.value) is not None:
            ramps += [_of_array(array[..., at : at + 1]) for at in range(array.shape[-1])]
        else:
            ramps.append(_ramp(b, part, _DEPTH) if part.shape[-1:] == (1,) else None)
    return [_Ramp(x.offset, x.strides[:-1]) for x in ramps if x] if all(ramps) else None


def _of_array(array: Array) -> _Ramp | None:
    if not array.size or array.dtype != shapes.INT64 or np.abs(array).max() >= shapes.TO_THE_END:
        return None
    steps = [np.diff(array, axis=axis) for axis in range(array.ndim)]
    if any(each.size and each.min() != each.max() for each in steps):
        return None
    return _Ramp(int(array.flat[0]), tuple(int(each.flat[0]) if each.size else 0 for each in steps))


def _ramp(b: Builder, y: Operand, depth: int) -> _Ramp | None:
    """The stride of an axis of size 1 is 0."""
    if y.value is not None:
        return _of_array(y.value)
    if y.dtype != shapes.INT64 or not depth or not b.producer(y):
        return None
    if (only := shapes.scalar(y.fact)) is not None:
        return _Ramp(only, (0,) * len(y.shape))
    operands, op_type = b.operands(y), y.ref.node.op_type
    if op_type == "Range":
        start, _, step = (shapes.scalar(each.fact) for each in operands)
        is_known = start is not None and isinstance(step, int)
        return _Ramp(start, (step * (y.shape != (1,)),)) if is_known else None
    if b.role(y, roles.Expand) or op_type in b.dialect.translations("Add"):
        terms = operands[:1] if b.role(y, roles.Expand) else operands
        return _sum([(_ramp(b, each, depth - 1), each.shape) for each in terms], y.shape)
    cuts, x = cuts_of(b, y), operands[0] if operands else y
    if not (cuts or b.role(y, roles.View)) or not (ramp := _ramp(b, x, depth - 1)):
        return None
    return _sliced(ramp, x.shape, cuts, y.shape) if cuts else _viewed(ramp, x.shape, y.shape)


def _sum(terms: Sequence[tuple[_Ramp | None, Shape]], shape: Shape) -> _Ramp | None:
    offset, strides = dims.total(()), [0] * len(shape)
    for ramp, own in terms:
        if ramp is None:
            return None
        offset += ramp.offset
        for axis in range(-len(own), 0):
            if ramp.strides[axis] and own[axis] != shape[axis]:
                return None  # It may be 1 at run time, and then it is repeated.
            strides[axis] += ramp.strides[axis]
    return _Ramp(offset, tuple(strides))


def _sliced(ramp: _Ramp, old: Shape, cuts: dict[int, roles.Cut], new: Shape) -> _Ramp | None:
    offset, strides = ramp.offset, list(ramp.strides)
    for axis, cut in cuts.items():
        if (start := shapes.slice_bound(old[axis], cut.start, 0)) is None:
            return None
        offset += start * strides[axis]
        strides[axis] *= cut.step * (new[axis] != 1)
    return _Ramp(offset, tuple(strides))


def _viewed(ramp: _Ramp, old: Shape, new: Shape) -> _Ramp | None:
    """Only where dims of 1 come or go."""
    if [size for size in old if size != 1] != [size for size in new if size != 1]:
        return None
    strides = (stride for stride, size in zip(ramp.strides, old) if size != 1)
    return _Ramp(ramp.offset, tuple(0 if size == 1 else next(strides) for size in new))
