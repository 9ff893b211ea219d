"""The kernels in plain NumPy. They define what the compiled ones must compute."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from folder_kernels.dtypes import (
    FLOAT64,
    HALVES,
    Array,
    DType,
    extreme,
    is_float,
    is_integer,
    limits,
    widened,
)
from folder_kernels.functions import BINARY, PREDICATES, UNARY


def unary(name: str, x: Array) -> Array:
    if name == "flush":  # Subnormal numbers become zeros of their sign.
        wide = widened(x)
        is_subnormal = np.abs(wide) < np.finfo(wide.dtype).smallest_normal
        return _rounded(name, np.where(is_subnormal, np.copysign(0, wide), wide), x.dtype)
    if name in ("erf", "erfc"):
        return np.asarray(np.frompyfunc(getattr(math, name), 1, 1)(widened(x)), float).astype(
            x.dtype
        )
    return _rounded(name, UNARY[name](widened(x)), x.dtype)


def binary(name: str, a: Array, b: Array) -> Array:
    x, y = widened(a), widened(b)
    if name == "divide" and x.dtype.kind in "iu":
        return _rounded(name, (x - np.fmod(x, y)) // y, a.dtype)  # Integers truncate.
    if name == "floor_divide" and x.dtype.kind == "f":
        return _rounded(name, np.floor(x / y), a.dtype)  # As runtimes do; NumPy's is exact.
    return _rounded(name, BINARY[name](x, y), a.dtype)


def _rounded(name: str, result: Any, dtype: DType) -> Array:
    return np.asarray(result, bool if name in PREDICATES else dtype)


def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


def cast(x: Array, dtype: DType) -> Array:
    x = widened(x)
    return (x.astype(np.float32) if dtype in HALVES else x).astype(dtype)


def copy(x: Array) -> Array:
    return x.copy(order="C")


def block(x: Array, shape: Sequence[int], order: Sequence[int]) -> Array:
    margins = [(0, full - n) for n, full in zip(x.shape, (*shape[:2], shape[2] * shape[3]))]
    padded = np.pad(x, margins) if any(after for _, after in margins) else x
    return copy(padded.reshape(shape).transpose(*order, 3))


def unblock(x: Array, shape: Sequence[int], order: Sequence[int]) -> Array:
    joined = x.reshape(*x.shape[:2], x.shape[2] * x.shape[3])
    return np.ascontiguousarray(joined[tuple(map(slice, shape))].transpose(order))


def concat(parts: Sequence[Array], axis: int) -> Array:
    return np.concatenate(parts, axis)


def gather(x: Array, indices: Array, axis: int) -> Array:
    return np.asarray(np.take(x, indices, axis), x.dtype)


def scatter(rows: Array, indices: Array, updates: Array, combine: str | None) -> Array:
    result = rows.copy(order="C")
    if combine is None:
        result[indices] = updates
    else:
        BINARY[combine].at(result, indices, updates)
    return result


def arange(start: Array, step: Array, count: int) -> Array:
    wide = widened(start)
    return np.asarray(wide + np.arange(count).astype(wide.dtype) * widened(step), start.dtype)


def neutral(combine: str, dtype: DType) -> Any:
    """The result of combining nothing."""
    if combine in ("add", "multiply"):
        return int(combine == "multiply")
    return extreme(dtype, highest=combine == "minimum")


def reduce(combine: str, x: Array, axes: tuple[int, ...]) -> Array:
    wide = widened(x)
    summed_floats = is_float(x.dtype) and combine in ("add", "multiply")
    result = BINARY[combine].reduce(
        wide, axes, FLOAT64 if summed_floats else wide.dtype, initial=neutral(combine, x.dtype)
    )
    return cast(np.asarray(result, x.dtype if x.dtype.hasobject else None), x.dtype)


def scan(combine: str, x: Array, axis: int) -> Array:
    wide = widened(x)
    return BINARY[combine].accumulate(wide, axis, wide.dtype).astype(x.dtype, copy=False)


def quantize(x: Array, scale: Array, zero: Array) -> Array:
    lowest, highest = limits(zero.dtype).min, limits(zero.dtype).max
    steps = np.rint(widened(x) / widened(scale)) + widened(zero).astype(np.float32)
    return np.asarray(np.clip(steps, lowest, highest)).astype(np.int32).astype(zero.dtype)


def dequantize(x: Array, scale: Array, zero: Array) -> Array:
    exact = np.int64 if is_integer(x.dtype) else np.float32
    steps = (widened(x).astype(exact) - widened(zero).astype(exact)).astype(np.float32)
    return np.asarray(steps * widened(scale), scale.dtype)


def pack(codes: Array, bits: int) -> Array:
    planes = np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(planes, bitorder="little")


def unpack(packed: Array, bits: int, count: int) -> Array:
    planes = np.unpackbits(packed, count=count * bits, bitorder="little").reshape(count, bits)
    return np.packbits(planes, axis=1, bitorder="little").reshape(count)
