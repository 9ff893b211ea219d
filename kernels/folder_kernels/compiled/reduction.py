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

LANES = 256
"""Independent partial results along a row, which is what lets the loop be vectorised."""
PIECE = 1 << 16
"""A long row is reduced in pieces of this length, whatever the number of threads."""


@cache
def _reducing(step: Scalar, load: Scalar) -> Loop:
    def reduce_slabs(x: Array, y: Array, length: int, inner: int, at: int, stop: int) -> None:
        """`y` starts as the neutral element. With an `inner` of 1 it has an entry per piece."""

        def gather_rows(totals: Array, slab: Array, rows: int, pitch: int) -> None:
            for row in range(0, rows - 3, 4):  # Four at a time, to spare loads and stores.
                a, b = slab[row * pitch :], slab[(row + 1) * pitch :]
                c, d = slab[(row + 2) * pitch :], slab[(row + 3) * pitch :]
                for i in range(len(totals)):
                    total = step(step(totals[i], load(a[i])), load(b[i]))
                    totals[i] = step(step(total, load(c[i])), load(d[i]))
            for row in range(rows // 4 * 4, rows):
                a = slab[row * pitch :]
                for i in range(len(totals)):
                    totals[i] = step(totals[i], load(a[i]))

        pieces, lanes = (length + PIECE - 1) // PIECE, np.empty(LANES, y.dtype)
        while at < stop and inner > 1:
            count = min(inner - at % inner, stop - at)
            slab = x[at // inner * length * inner + at % inner :]
            gather_rows(y[at : at + count], slab, length, inner)
            at += count
        for job in range(at, stop):
            piece = x[job // pieces * length :][:length][job % pieces * PIECE :][:PIECE]
            total, whole = y[job], len(piece) // LANES
            if whole:
                lanes.fill(total)
                gather_rows(lanes, piece, whole, LANES)
                width = LANES // 2
                while width:
                    upper = lanes[width:]
                    for i in range(width):
                        lanes[i] = step(lanes[i], upper[i])
                    width //= 2
                total = lanes[0]
            for element in piece[whole * LANES :]:
                total = step(total, load(element))
            y[job] = total

    return compiled(reduce_slabs, step, load)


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
    share(_reducing(step, load), (flat, totals, length, inner), totals.size, x.nbytes)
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
