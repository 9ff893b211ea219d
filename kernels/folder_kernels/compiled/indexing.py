"""Kernels that move rows or bits: gather, scatter, arange, pack and unpack."""

import math

import numpy as np

from folder_kernels import buffers
from folder_kernels.compiled.chains import Chain
from folder_kernels.compiled.launching import bits, launch
from folder_kernels.dtypes import Array, name_of, widened


def gather(x: Array, indices: Array, axis: int) -> Array:
    out = buffers.empty((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    width, source = math.prod(x.shape[axis + 1 :]), np.asarray(Chain.of(x))
    arguments = (source, np.ascontiguousarray(indices), out, indices.size, x.shape[axis], width)
    launch(["indexing.gather", bits(x.dtype)], lambda: arguments, out.size // width, 2 * out.nbytes)
    return out


def scatter(rows: Array, indices: Array, updates: Array, combine: str | None) -> Array:
    out = Chain.of(rows).write(buffers.empty(rows.shape, rows.dtype))
    variant = (combine, name_of(rows.dtype)) if combine else ("second", bits(rows.dtype))
    arguments = (out, np.ascontiguousarray(indices), np.ascontiguousarray(updates), rows.shape[1])
    # On one thread, since the order of updates counts.
    launch(["indexing.scatter", *variant], lambda: arguments, indices.size, size=0)
    return out


def arange(start: Array, step: Array, count: int) -> Array:
    out, terms = buffers.empty((count,), start.dtype), widened(np.stack([start, step]))
    loop = ["indexing.arange", name_of(out.dtype), name_of(terms.dtype)]
    launch(loop, lambda: (terms, out), count, out.nbytes)
    return out


def pack(codes: Array, width: int) -> Array:
    return _repacked(codes, 8, width, codes.size)


def unpack(packed: Array, width: int, count: int) -> Array:
    return _repacked(packed, width, 8, count)


def _repacked(x: Array, before: int, after: int, count: int) -> Array:
    out = buffers.empty((-(-count * after // 8),), x.dtype)
    arguments = (np.ascontiguousarray(x), x.size, before, out, out.size, after)
    launch(["indexing.repack"], lambda: arguments, -(-count // 8), 4 * count)
    return out
