"""Broadcast elementwise kernels, casts and quantisation."""

from functools import cache
from typing import Any

import numpy as np

from folder_kernels import buffers
from folder_kernels.compiled import scalars
from folder_kernels.compiled.loops import (
    Loop,
    bits,
    collapsed,
    compiled,
    numbers,
    offset,
    operand,
    share,
)
from folder_kernels.compiled.scalars import Scalar, loader, same, storer
from folder_kernels.dtypes import BOOL, FLOAT32, HALVES, Array, DType, widened
from folder_kernels.functions import PREDICATES


@cache
def _one(step: Scalar, load: Scalar, store: Scalar) -> Loop:
    def map_one(a: Array, out: Array, start: int, stop: int) -> None:
        x, y = a[start:stop], out[start:stop]
        for i in range(len(y)):
            y[i] = store(step(load(x[i])))

    return compiled(map_one, step, load, store)


@cache
def _two(step: Scalar, load: Scalar, store: Scalar) -> Loop:
    def map_two(operands: Any, strides: Any, shape: Array, out: Array, at: int, stop: int) -> None:
        while at < stop:
            count = min(shape[-1] - at % shape[-1], stop - at)
            a = operands[0][offset(at, shape, strides[0]) :]
            b = operands[1][offset(at, shape, strides[1]) :]
            y = out[at : at + count]
            # One loop for each pattern of strides, since only these are vectorised.
            if not strides[1][-1]:
                right = load(b[0])
                for i in range(count):
                    y[i] = store(step(load(a[i]), right))
            elif not strides[0][-1]:
                left = load(a[0])
                for i in range(count):
                    y[i] = store(step(left, load(b[i])))
            else:
                for i in range(count):
                    y[i] = store(step(load(a[i]), load(b[i])))
            at += count

    return compiled(map_two, step, load, store)


@cache
def _three(step: Scalar, store: Scalar) -> Loop:
    def map_three(arrays: Any, strides: Any, shape: Array, out: Array, at: int, stop: int) -> None:
        da, db, dc = strides[0][-1], strides[1][-1], strides[2][-1]
        while at < stop:
            count = min(shape[-1] - at % shape[-1], stop - at)
            a = arrays[0][offset(at, shape, strides[0]) :]
            b = arrays[1][offset(at, shape, strides[1]) :]
            c = arrays[2][offset(at, shape, strides[2]) :]
            y = out[at : at + count]
            if da and not db and not dc:
                second, third = b[0], c[0]
                for i in range(count):
                    y[i] = store(step(a[i], second, third))
            elif da and db and dc:
                for i in range(count):
                    y[i] = store(step(a[i], b[i], c[i]))
            else:
                for i in range(count):
                    y[i] = store(step(a[i * da], b[i * db], c[i * dc]))
            at += count

    return compiled(map_three, step, store)


def _map(step: Scalar, x: Array, dtype: DType) -> Array:
    out = buffers.empty(x.shape, dtype)
    loop = _one(step, loader(x.dtype), storer(dtype))
    share(loop, (operand(numbers(x)), numbers(out).reshape(-1)), x.size, x.nbytes + out.nbytes)
    return out


def _broadcast(loop: Loop, dtype: DType, *arrays: Array) -> Array:
    out = buffers.empty(np.broadcast_shapes(*(x.shape for x in arrays)), dtype)
    flats = tuple(operand(numbers(x)) for x in arrays)
    views = [np.broadcast_to(flat.reshape(x.shape), out.shape) for flat, x in zip(flats, arrays)]
    shape, *strides = collapsed(out.shape, *([s // v.itemsize for s in v.strides] for v in views))
    share(loop, (flats, tuple(strides), shape, numbers(out).reshape(-1)), out.size, out.nbytes)
    return out


def unary(name: str, x: Array) -> Array:
    return _map(scalars.function(name, x.dtype), x, BOOL if name in PREDICATES else x.dtype)


def cast(x: Array, dtype: DType) -> Array:
    return _map(same, x, dtype)


def binary(name: str, a: Array, b: Array) -> Array:
    dtype = BOOL if name in PREDICATES else a.dtype
    loop = _two(scalars.function(name, a.dtype), loader(a.dtype), storer(dtype))
    return _broadcast(loop, dtype, a, b)


def where(condition: Array, a: Array, b: Array) -> Array:
    loop = _three(scalars.select, same)
    return _broadcast(loop, bits(a).dtype, condition, bits(a), bits(b)).view(a.dtype)


def dequantize(x: Array, scale: Array, zero: Array) -> Array:
    loop = _three(scalars.rescale, storer(scale.dtype))
    return _broadcast(loop, scale.dtype, x, widened(scale), zero)


def quantize(x: Array, scale: Array, zero: Array) -> Array:
    x, scale = (cast(v, FLOAT32) if v.dtype in HALVES else v for v in (x, scale))
    return _broadcast(_three(scalars.quantized, same), zero.dtype, x, scale, zero)


@cache
def _counting(store: Scalar) -> Loop:
    def count_up(first_and_step: Array, out: Array, start: int, stop: int) -> None:
        first, step = first_and_step[0], first_and_step[1]
        for i in range(start, stop):
            out[i] = store(first + first_and_step.dtype.type(i) * step)

    return compiled(count_up, store)


def arange(start: Array, step: Array, count: int) -> Array:
    out = buffers.empty((count,), start.dtype)
    terms = operand(widened(np.stack([start, step])))
    share(_counting(storer(out.dtype)), (terms, numbers(out)), count, out.nbytes)
    return out
