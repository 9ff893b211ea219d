"""Checks and conversions that the layers of neural networks share."""

from typing import Any

import numpy as np

from folder.ir.constants import Array
from folder.ir.dims import Dim
from folder.ir.facts import Fact
from folder.ops import shapes
from folder.ops.op import Invalid, Unsupported
from folder.ops.shapes import Partial


def dims_of(x: Fact | None, rank: int, name: str) -> Partial:
    """The dims of an operand that must have this rank, with None for those that are unknown."""
    if x is None or x.shape is None:
        return (None,) * rank
    if len(x.shape) != rank:
        raise Invalid(f"{name} has rank {len(x.shape)}, not {rank}")
    return x.shape


def agreed(*sizes: Dim | None) -> Dim | None:
    """The plainest of sizes that must be equal, if any is known."""
    known = [size for size in sizes if size is not None]
    return shapes.agreed(known) if known else None


def decided(shape: Partial | None) -> Any:
    """The shape that a type rule gave for constant operands."""
    if shape is None or None in shape:
        raise Unsupported("runtimes differ on the size of its result")
    return shape


def along(vector: Array, axis: int, rank: int) -> Array:
    """`vector`, shaped so that it broadcasts along `axis` of an array of this rank."""
    return vector.reshape(*vector.shape, *[1] * (rank - axis - vector.ndim))


def from_zero_point(x: Array, zero: Array | None, axis: int) -> Array:
    """8-bit integers less their zero point, in float64, where BLAS sums their products exactly."""
    if x.dtype not in (np.int8, np.uint8) or (zero is not None and zero.dtype != x.dtype):
        raise Unsupported("an operand and its zero point are not of one 8-bit type")
    if zero is None:
        return x.astype(np.float64)
    zero = zero.reshape(()) if zero.size == 1 else zero
    spread = along(zero, axis % x.ndim, x.ndim) if zero.ndim == 1 else zero
    result: Array = x.astype(np.float64) - np.broadcast_to(spread, x.shape)
    return result


def wrapped_int32(exact: Array) -> Array:
    return exact.astype(np.int64).astype(np.int32)
