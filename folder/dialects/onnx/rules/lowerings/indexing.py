"""Gathers, scatters and strides at constant positions, built from Slice and Concat."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from folder import dims, roles
from folder.rewriting.api import Operand, Result, RuleBuilder
from folder.rules.lowerings.building import Formulas, aligned, lowering

_MOST_PIECES = 64


def _piece(build: RuleBuilder, x: Operand, axis: int, start: dims.Dim, end: dims.Dim) -> Any:
    return build.op("Piece", x, axis=axis, start=start, end=end)


def _static(shape: Sequence[dims.Dim]) -> Any:
    return shape if all(isinstance(size, int) for size in shape) else None


@lowering("ScatterND(x, indices, updates)")
def scatter_as_concat(build: RuleBuilder, x: Operand, indices: Operand, updates: Operand) -> Result:
    """A ScatterND into a constant box → Concat(x before the box, updates, x after it)"""
    if indices.value is None or not indices.value.size:
        return None
    depth = indices.value.shape[-1]
    if not (sizes := _static(x.shape[:depth])):
        return None
    points = indices.value.reshape(-1, depth) % sizes
    starts = points.min(axis=0)
    extents = (points.max(axis=0) - starts + 1).tolist()
    if math.prod(extents) != len(points):
        return None
    if not np.array_equal(points - starts, np.indices(extents).reshape(depth, -1).T):
        return None
    box = build.op("View", updates, shape=[*extents, *x.shape[depth:]])
    return _pasted(build, x, box, starts.tolist())


def _pasted(build: RuleBuilder, x: Operand, box: Operand, starts: list[int], axis: int = 0) -> Any:
    if axis == len(starts):
        return box
    start, end, size = starts[axis], starts[axis] + box.shape[axis], x.shape[axis]
    middle = _pasted(build, _piece(build, x, axis, start, end), box, starts, axis + 1)
    before = [_piece(build, x, axis, 0, start)] if start else []
    after = [_piece(build, x, axis, end, size)] if end != size else []
    return build.op("Concatenation", *before, middle, *after, axis=axis)


@lowering("Slicing(x, cuts=cuts)")
def stride_as_view(build: RuleBuilder, x: Operand, cuts: Mapping[int, roles.Cut]) -> Result:
    """x[start::step] → one column of x, viewed as rows of `step` elements"""
    if all(cut.step == 1 for cut in cuts.values()):
        return None
    for axis, (start, end, step) in cuts.items():
        if step == 1:
            x = build.op("Slicing", x, cuts={axis: roles.Cut(start, end)})
            continue
        if not (bounds := _static([x.shape[axis], start, end])):
            return None
        size = bounds[0]
        if not (taken := range(size)[bounds[1] : bounds[2] : step]):
            return None
        count, first = len(taken), min(taken[0], size - len(taken) * step)
        if first < 0:  # The last row is incomplete, so its element is cut by itself.
            last = _piece(build, x, axis, taken[-1], taken[-1] + 1)
            rest = [_column(build, x, axis, taken[0], count - 1, step, 0)] if count > 1 else []
            x = build.op("Concatenation", *rest, last, axis=axis)
        else:
            x = _column(build, x, axis, first, count, step, taken[0] - first)
    return x


def _column(
    build: RuleBuilder, x: Operand, axis: int, first: int, count: int, step: int, column: int
) -> Any:
    """The batch stays a dim of its own, since some back ends treat it apart."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    outer = [*before[:1], dims.product([*before[1:], count])]
    rows = _piece(build, x, axis, first, first + count * step)
    rows = build.op("View", rows, shape=[*outer, step, dims.product(after)])
    taken = _piece(build, rows, len(outer), column, column + 1)
    return build.op("View", taken, shape=[*before, count, *after])


@lowering("y := Lookup(x, indices, axis=axis)")
def gather_as_concat(
    build: RuleBuilder, y: Operand, x: Operand, indices: Operand, axis: int
) -> Result:
    """A Gather of constant positions → a Concat of a Slice for each run of them"""
    size, given = x.shape[axis], indices.small_value
    if given is None or not given.size or not isinstance(size, int) or not size:
        return None
    if not (-size <= given.min() and given.max() < size):
        return None
    positions = given.ravel() % size
    runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    if len(runs) > _MOST_PIECES:
        return None
    pieces = (_piece(build, x, axis, int(run[0]), int(run[-1]) + 1) for run in runs)
    return build.op("View", build.op("Concatenation", *pieces, axis=axis), shape=y.shape)


@lowering("GatherND(x, indices)")
def gather_nd_as_gather(build: RuleBuilder, x: Operand, indices: Operand) -> Result:
    """A GatherND of constant positions → a Gather from a flat view"""
    given = indices.small_value
    if given is None or not given.size or not (sizes := _static(x.shape[: given.shape[-1]])):
        return None
    if not ((-np.array(sizes) <= given) & (given < sizes)).all():
        return None
    flat = np.ravel_multi_index(tuple(np.moveaxis(given % sizes, -1, 0)), sizes)
    rows = build.op("View", x, shape=[math.prod(sizes), *x.shape[len(sizes) :]])
    return build.op("Gather", rows, Formulas(build).constant(flat))


@lowering("Tile(x, repeats=repeats)")
def tile_as_concat(build: RuleBuilder, x: Operand, repeats: Sequence[int]) -> Result:
    """Tile(x) → Concat(x, x, ...) on each axis"""
    if not all(0 < count <= _MOST_PIECES for count in repeats):
        return None
    for axis, count in enumerate(repeats):
        x = build.op("Concatenation", *[x] * count, axis=axis)
    return x


@lowering("y := Expand(x, _)")
def expand_as_concat(build: RuleBuilder, y: Operand, x: Operand) -> Result:
    """Expand(x) → Concat(x, x, ...) on each axis that grows"""
    x = build.op("View", x, shape=aligned(x, len(y.shape)))
    for axis, (old, new) in enumerate(zip(x.shape, y.shape)):
        if old != new:
            if old != 1 or not isinstance(new, int) or not 0 < new <= _MOST_PIECES:
                return None
            x = build.op("Concatenation", *[x] * new, axis=axis)
    return x


@lowering("Pad(x, pads=pads, value=_, mode=mode)")
def pad_as_gather(build: RuleBuilder, x: Operand, pads: Sequence[int], mode: str) -> Result:
    """A Pad that reflects, wraps or repeats the edge → a Gather on each padded axis"""
    if mode == "constant" or min(pads, default=0) < 0:
        return None
    for axis, (size, *margins) in enumerate(zip(x.shape, pads, pads[len(x.shape) :])):
        if any(margins):
            if not isinstance(size, int) or max(margins) >= size:
                return None
            positions = np.pad(np.arange(size), margins, cast(Any, mode))
            x = build.op("Gather", x, Formulas(build).constant(positions), axis=axis)
    return x
