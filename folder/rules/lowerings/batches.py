"""Keeping the batch in front, for back ends that treat the first axis apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from folder import dims
from folder.rewriting.api import Operand, Result, RuleBuilder
from folder.rules.lowerings.building import aligned, lowering

_HEADS = "Permutation(v := View(x), order=order)"


def _part(build: RuleBuilder, x: Operand, v: Operand, order: Sequence[int], index: int) -> Any:
    """`Transpose(v)[index]`, with the batch of 1 in front. It is cut from `x` before it moves."""
    shape, order = v.shape, list(order)
    if shape[0] != 1 or order[0] == 0:
        shape, order = (1, *shape), [order[0] + 1, 0, *(axis + 1 for axis in order[1:])]
    axis, *others = order
    before, after = shape[:axis], shape[axis + 1 :]
    width = dims.product(after)
    joint = build.op("View", x, shape=[*before, shape[axis] * width])
    piece = build.op("Piece", joint, axis=axis, start=index * width, end=(index + 1) * width)
    view = build.op("View", piece, shape=[*before, *after])
    return build.op("Permutation", view, order=[at - (at > axis) for at in others])


@lowering(f"y := Splitting({_HEADS}, axis=0)")
def split_before_transpose(
    build: RuleBuilder, y: Operand, x: Operand, v: Operand, order: Sequence[int]
) -> Result:
    """The queries, keys and values of one product are split before their heads are moved."""
    parts = build.outputs(y)
    if len(parts) != v.shape[order[0]] or len({part.shape for part in parts}) > 1:
        return None
    moved = (_part(build, x, v, order, index) for index in range(len(parts)))
    return [build.op("View", new, shape=old.shape) for new, old in zip(moved, parts)]


@lowering(f"y := Piece({_HEADS}, axis=0, start=start, end=end)")
def pick_before_transpose(
    build: RuleBuilder, y: Operand, x: Operand, v: Operand, order: Any, start: Any, end: Any
) -> Result:
    """The same, where a Gather or a Slice picks one of the three."""
    if len(build.outputs(y)) > 1 or not isinstance(start, int) or end != start + 1:
        return None
    return build.op("View", _part(build, x, v, order, start), shape=y.shape)


@lowering("y := Elementwise(*operands)")
def put_batch_of_one_in_front(build: RuleBuilder, y: Operand, operands: Sequence[Any]) -> Result:
    """Arithmetic with a constant that spans the first axis → the same on views with a 1 in front"""
    if not (build.broadcasts(y) and any(x.is_constant for x in operands)) or len(y.shape) < 3:
        return None
    shapes = [aligned(x, len(y.shape)) for x in operands]
    if y.shape[0] == 1 or not all(isinstance(size, int) for size in y.shape[:2]):
        return None
    views = []
    for x, (first, second, *rest) in zip(operands, shapes):
        if (first, second) in (y.shape[:2], (1, 1)):
            views.append(build.op("View", x, shape=[1, first * second, *rest]))
        elif (array := x.small_value) is not None:
            sizes: Any = [*y.shape[:2], *rest]
            views.append(build.constant(np.broadcast_to(array, sizes).reshape(1, -1, *sizes[2:])))
        else:
            return None
    result = build.like(y, *views)
    return build.op("View", result, shape=y.shape) if build.is_taken(result) else None


def _behind_batch(build: RuleBuilder, x: Operand) -> Any:
    """[n, 1, ...] as [1, n, ...]"""
    return build.op("View", x, shape=[1, x.shape[0], *x.shape[2:]])


@lowering("y := Splitting(x, axis=0)")
def split_behind_batch(build: RuleBuilder, y: Operand, x: Operand) -> Result:
    """A stack of states for a batch of 1 is split along its second axis, with the 1 in front."""
    parts = build.outputs(y)
    sizes = [part.shape[0] for part in parts]
    if x.shape[1:2] != (1,) or not all(isinstance(size, int) for size in sizes):
        return None
    pieces = build.op("Splitting", _behind_batch(build, x), axis=1, sizes=sizes)
    return [build.op("View", new, shape=old.shape) for new, old in zip(pieces, parts)]


@lowering("y := Piece(x, axis=0, start=start, end=end)")
def slice_behind_batch(build: RuleBuilder, y: Operand, x: Operand, start: Any, end: Any) -> Result:
    """The same, where a Slice takes some of the states."""
    if x.shape[1:2] != (1,) or len(build.outputs(y)) > 1:
        return None
    piece = build.op("Piece", _behind_batch(build, x), axis=1, start=start, end=end)
    return build.op("View", piece, shape=y.shape)


@lowering("y := Concatenation(*parts, axis=0)")
def join_behind_batch(build: RuleBuilder, y: Operand, parts: Sequence[Operand]) -> Result:
    """The same, where such a stack is put together."""
    if y.shape[1:2] != (1,):
        return None
    joint = build.op("Concatenation", *(_behind_batch(build, x) for x in parts), axis=1)
    return build.op("View", joint, shape=y.shape)
