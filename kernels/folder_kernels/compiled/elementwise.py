"""Elementwise kernels, casts and copies. Those that return a Chain also take one for any array."""

from collections.abc import Sequence

import numpy as np

from folder_kernels import buffers
from folder_kernels.compiled.chains import Chain
from folder_kernels.compiled.launching import bits
from folder_kernels.dtypes import BOOL, Array, DType, name_of
from folder_kernels.functions import PREDICATES


def _step(function: str, dtype: DType, *operands: Array) -> Chain:
    names = [name_of(dtype), *(name_of(x.dtype) for x in operands)]
    return Chain.applying(function, dtype, operands, names)


def unary(name: str, x: Array) -> Chain:
    return _step(name, BOOL if name in PREDICATES else x.dtype, x)


def binary(name: str, a: Array, b: Array) -> Chain:
    return _step(name, BOOL if name in PREDICATES else a.dtype, a, b)


def cast(x: Array, dtype: DType) -> Chain:
    return _step("cast", dtype, x)


def where(condition: Array, a: Array, b: Array) -> Chain:
    moved = bits(a.dtype)
    names = [moved, name_of(condition.dtype), moved, moved]
    return Chain.applying("where", a.dtype, [condition, a, b], names)


def dequantize(x: Array, scale: Array, zero: Array) -> Chain:
    return _step("dequantize", scale.dtype, x, scale, zero)


def quantize(x: Array, scale: Array, zero: Array) -> Chain:
    return _step("quantize", zero.dtype, x, scale, zero)


def copy(view: Array) -> Chain:
    return Chain.of(view)


def concat(parts: Sequence[Array], axis: int) -> Array:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    out = buffers.empty(shape, parts[0].dtype)
    ends = np.cumsum([part.shape[axis] for part in parts])
    for part, place in zip(parts, np.split(out, ends[:-1], axis)):
        Chain.of(part).write(place)
    return out
