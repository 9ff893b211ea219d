"""Reductions and scans, over (outer, axis, inner) views."""

import math
from functools import cache
from typing import Any

import numpy as np

from folder_kernels import buffers, twins
from folder_kernels.compiled import scalars, strided
from folder_kernels.compiled.loops import Loop, compiled, numbers, operand, share
from folder_kernels.compiled.scalars import Scalar, loader, storer
from folder_kernels.dtypes import FLOAT64, Array, is_float, widened

LANES = 64
"""Independent partial results along a row, which is what lets the loop be vectorised."""
PIECE = 1 << 16
"""A long row is reduced in pieces of this length, whatever the number of threads."""


@cache
def _along_rows(step: Scalar, load: Scalar) -> Loop:
    def reduce_rows(x: Array, y: Array, length: int, start: int, stop: int) -> None:
        """`y` starts as the neutral element and has one entry for each piece of each row."""
        pieces = (length + PIECE - 1) // PIECE
        lanes = np.empty(LANES, y.dtype)
        for job in range(start, stop):
            row = x[job // pieces * length :][:length]
            piece, total = row[job % pieces * PIECE :][:PIECE], y[job]
            whole = len(piece) // LANES * LANES
            if whole:
                lanes.fill(total)
                for at in range(0, whole, LANES):
                    part = piece[at : min(at + LANES, whole)]
                    for i in range(len(part)):
                        lanes[i] = step(lanes[i], load(part[i]))
                for lane in lanes:
                    total = step(total, lane)
            for element in piece[whole:]:
                total = step(total, load(element))
            y[job] = total

    return compiled(reduce_rows, step, load)


@cache
def _across_rows(step: Scalar, load: Scalar) -> Loop:
    def reduce_columns(x: Array, y: Array, length: int, inner: int, at: int, stop: int) -> None:
        while at < stop:
            count = min(inner - at % inner, stop - at)
            totals, slab = y[at:], x[at // inner * length * inner + at % inner :]
            for row in range(length):
                line = slab[row * inner :]
                for i in range(count):
                    totals[i] = step(totals[i], load(line[i]))
            at += count

    return compiled(reduce_columns, step, load)


def reduce(combine: str, x: Array, axes: tuple[int, ...]) -> Array:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape, length = [x.shape[a] for a in kept], math.prod(x.shape[a] for a in axes)
    if axes[-1] - axes[0] < len(axes):
        inner = math.prod(x.shape[axes[-1] + 1 :])
    else:
        x, inner = strided.copy(x.transpose(*kept, *axes)), 1
    summed_floats = is_float(x.dtype) and combine in ("add", "multiply")
    dtype = FLOAT64 if summed_floats else widened(np.empty(0, x.dtype)).dtype
    pieces = -(-length // PIECE) if inner == 1 else 1
    totals = np.full(math.prod(shape) * pieces, twins.neutral(combine, x.dtype), dtype)
    step, load, flat = scalars.function(combine, dtype), loader(x.dtype), operand(numbers(x))
    if inner == 1:
        share(_along_rows(step, load), (flat, totals, length), totals.size, x.nbytes)
    else:
        share(_across_rows(step, load), (flat, totals, length, inner), totals.size, x.nbytes)
    if pieces > 1:
        totals = twins.reduce(combine, totals.reshape(-1, pieces), (1,))
    return twins.cast(totals, x.dtype).reshape(shape)


@cache
def _scanning(step: Scalar, load: Scalar, store: Scalar) -> Loop:
    def scan_slabs(x: Array, y: Array, like: Any, sizes: Any, start: int, stop: int) -> None:
        length, inner = sizes
        totals = np.empty(inner, like.dtype)
        for row in range(start * length, stop * length):
            line, target, first = x[row * inner :], y[row * inner :], row % length == 0
            for i in range(inner):
                totals[i] = load(line[i]) if first else step(totals[i], load(line[i]))
                target[i] = store(totals[i])

    return compiled(scan_slabs, step, load, store)


def scan(combine: str, x: Array, axis: int) -> Array:
    out, like = buffers.empty(x.shape, x.dtype), widened(np.empty(0, x.dtype))
    loop = _scanning(scalars.function(combine, x.dtype), loader(x.dtype), storer(x.dtype))
    sizes = (x.shape[axis], math.prod(x.shape[axis + 1 :]))
    arguments = (operand(numbers(x)), numbers(out).reshape(-1), like, sizes)
    share(loop, arguments, math.prod(x.shape[:axis]), x.nbytes)
    return out
