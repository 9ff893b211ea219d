"""`x[a:b] = u`, which exporters write as a ScatterND with a grid of indices."""

from itertools import islice
from typing import Any

import numpy as np

from folder.ir import dims
from folder.ir.dims import Dim
from folder.ops import roles
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rules.pieces import Piece, is_data, joined, parts_of, piece_of, taken
from folder.rules.ramps import coordinates, ramp_of

_COUNTED = 8


@rule("ScatterND(x, indices, update)", phase="late")
def assign_by_joining(b: Builder, x: Operand, indices: Operand, update: Operand) -> Result:
    """It overwrites a run of positions on one axis, so the rest is joined to the update."""
    if not is_data(b.root) or not (piece := _overwritten(b, x, indices, update)):
        return None
    depth: Any = indices.shape[-1]
    given = (*indices.shape[:-1], *x.shape[depth:])
    if [size == 1 for size in given] != [size == 1 for size in piece.shape]:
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


@rule("(ScatterElements | Scatter)(x, indices, update, axis=axis)")
def assign_everything(
    b: Builder, x: Operand, indices: Operand, update: Operand, axis: int
) -> Result:
    """It overwrites each element with the update's at the same place."""
    if not x.shape == indices.shape == update.shape or not (ramp := ramp_of(b, indices)):
        return None
    strides = (int(at == axis % len(x.shape) and size != 1) for at, size in enumerate(x.shape))
    return update if ramp == (0, tuple(strides)) else None


@rule("ScatterND(x, indices, update)", phase="late")
def gather_instead_of_scatter(b: Builder, x: Operand, indices: Operand, update: Operand) -> Result:
    """It overwrites every row once, so it only puts the update's rows in another order."""
    if not x.shape or indices.shape != (x.shape[0], 1) or update.shape != x.shape:
        return None
    if (rows := indices.value) is None or not rows.size or x.dtype.hasobject:
        return None  # ONNX Runtime gathers strings rightly only on the last axis.
    rows = np.where(rows < 0, rows + len(rows), rows).ravel()
    order = np.argsort(rows)
    if not is_data(b.root) or (rows[order] != np.arange(len(rows))).any():
        return None
    return b.op("Gather", update, b.constant(order.astype(np.int64), name="rows"), axis=0)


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
    near = islice(b.scope.graph.successors(x.ref.node), _COUNTED)
    readers = (node for node in near if len(node.outputs) == 1)
    is_read = any(piece_of(b, b.operand(node.outputs[0])) == piece for node in readers)
    if is_read or (parts_of(b, x) or [None])[0] == piece.axis:
        added = [y for y in added if not b.role(y, roles.Slicing) and y.shape == piece.shape]
    needed = {value.node for value in root.inputs[::2] if value}
    return len(added) <= sum(node.is_op for node, _ in b.scope.dead_after([root], needed, _COUNTED))


def _overwritten(b: Builder, x: Operand, indices: Operand, update: Operand) -> Piece | None:
    """The piece of `x` that the indices visit, each place once and in the order of its elements."""
    grid, ramps = indices.shape[:-1], coordinates(b, indices)
    if not ramps or len(ramps) > len(x.shape):
        return None
    axes = [axis for axis, size in enumerate(grid) if size != 1]
    pieces = []
    for axis, (offset, strides) in enumerate(ramps):
        length: Dim = 1
        if any(stride != 0 for stride in strides):
            if not axes or strides != tuple(int(at == axes[0]) for at in range(len(grid))):
                return None
            length = grid[axes.pop(0)]
        start = offset + x.shape[axis] if dims.at_most(offset + length, 0) else offset
        pieces.append(Piece(x, axis, start, _end(start, length)))
    partial = [piece for piece in pieces if not piece.is_whole] or pieces[:1]
    if axes or len(partial) > 1 or len(update.shape) != len(grid) + len(x.shape) - len(ramps):
        return None
    _, axis, start, end = piece = partial[0]
    return piece if dims.at_most(0, start) and dims.at_most(end, x.shape[axis]) else None


def _end(start: Dim, length: Dim) -> Dim:
    """The length of a slice is `max(0, end - start)`, which hides its end."""
    atom = dims.atom_of(length)
    spans = atom.operands if atom and atom.function is dims.maximum else ()
    ends = (start + span for span in spans if dims.maximum(0, span) == length)
    return next((end for end in ends if dims.at_most(start, end)), start + length)
