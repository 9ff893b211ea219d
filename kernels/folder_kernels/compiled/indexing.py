"""Kernels that move rows or bits: concat, gather, scatter, pack and unpack."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from folder_kernels import buffers
from folder_kernels.compiled import scalars
from folder_kernels.compiled.loops import Loop, bits, compiled, numbers, operand, share
from folder_kernels.compiled.scalars import Scalar, loader, same, storer
from folder_kernels.dtypes import Array


@compiled
def _place(x: Array, y: Array, width: int, pitch: int, start: int, stop: int) -> None:
    for row in range(start, stop):
        source, line = x[row * width :], y[row * pitch :]
        for i in range(width):
            line[i] = source[i]


def concat(parts: Sequence[Array], axis: int) -> Array:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    out = buffers.empty(shape, parts[0].dtype)
    rest, rows = bits(out).reshape(-1), math.prod(shape[:axis])
    for part in parts:
        width = part.size // rows
        share(_place, (operand(bits(part)), rest, width, out.size // rows), rows, part.nbytes)
        rest = rest[width:]
    return out


@compiled
def _pick(x: Array, at: Array, y: Array, length: int, width: int, row: int, stop: int) -> None:
    while row < stop:
        slab, picks = x[row // len(at) * length * width :], at[row % len(at) :]
        count, target = min(len(picks), stop - row), y[row * width :]
        if width == 1:
            for i in range(count):
                target[i] = slab[np.uint64(picks[i])]
        else:
            for i in range(count):
                source, line = slab[picks[i] * width :], target[i * width :]
                for j in range(width):
                    line[j] = source[j]
        row += count


def gather(x: Array, indices: Array, axis: int) -> Array:
    out = buffers.empty((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    width = math.prod(x.shape[axis + 1 :])
    arguments = (operand(bits(x)), operand(indices), bits(out).reshape(-1), x.shape[axis], width)
    share(_pick, arguments, out.size // width, out.nbytes)
    return out


@cache
def _scattering(step: Scalar, load: Scalar, store: Scalar) -> Loop:
    def scatter_rows(y: Array, at: Array, updates: Array, width: int) -> None:
        for i in range(len(at)):
            line, update = y[at[i] * width :], updates[i * width :]
            for j in range(width):
                line[j] = store(step(load(line[j]), load(update[j])))

    return compiled(scatter_rows, step, load, store)


def scatter(rows: Array, indices: Array, updates: Array, combine: str | None) -> Array:
    out, dtype = rows.copy(order="C"), rows.dtype
    if combine is None:
        loop, view = _scattering(scalars.second, same, same), bits
    else:
        loop = _scattering(scalars.function(combine, dtype), loader(dtype), storer(dtype))
        view = numbers
    loop(view(out).reshape(-1), operand(indices), operand(view(updates)), rows.shape[1])
    return out


@compiled
def _pack(codes: Array, y: Array, width: int, start: int, stop: int) -> None:
    """Eight codes make `width` whole bytes."""
    for group in range(start, stop):
        word = 0
        for i, code in enumerate(codes[group * 8 : group * 8 + 8]):
            word |= (code & ((1 << width) - 1)) << (i * width)
        line = y[group * width : (group + 1) * width]
        for i in range(len(line)):
            line[i] = word >> (i * 8)


@compiled
def _unpack(packed: Array, y: Array, width: int, start: int, stop: int) -> None:
    for group in range(start, stop):
        word = np.int64(0)
        for i, byte in enumerate(packed[group * width : (group + 1) * width]):
            word |= np.int64(byte) << (i * 8)
        line = y[group * 8 : group * 8 + 8]
        for i in range(len(line)):
            line[i] = (word >> (i * width)) & ((1 << width) - 1)


def pack(codes: Array, width: int) -> Array:
    out = buffers.empty((-(-codes.size * width // 8),), codes.dtype)
    share(_pack, (operand(codes), out, width), -(-codes.size // 8), codes.size)
    return out


def unpack(packed: Array, width: int, count: int) -> Array:
    out = buffers.empty((count,), packed.dtype)
    share(_unpack, (operand(packed), out, width), -(-count // 8), count)
    return out
