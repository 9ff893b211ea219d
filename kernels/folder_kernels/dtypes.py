"""Families of element types."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


def _named(*names: str) -> frozenset[DType]:
    return frozenset(np.dtype(getattr(ml_dtypes, name, name)) for name in names)


INTEGERS = _named("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NARROW_INTEGERS = _named("int4", "uint4", "int2", "uint2")
HALVES = frozenset({FLOAT16, BFLOAT16})
FLOATS = HALVES | {FLOAT32, FLOAT64}
NARROW_FLOATS = _named(
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)
COMPILED = INTEGERS | FLOATS | {BOOL}


def is_float(dtype: DType | None) -> bool:
    return dtype in FLOATS or dtype in NARROW_FLOATS


def is_integer(dtype: DType | None) -> bool:
    return dtype in INTEGERS or dtype in NARROW_INTEGERS


def widened(x: Array) -> Array:
    """`x` in the type that its arithmetic is done in."""
    if x.dtype in HALVES or x.dtype in NARROW_FLOATS:
        return x.astype(np.float32)
    return x.astype(np.int8) if x.dtype in NARROW_INTEGERS else x


def extreme(dtype: DType, *, highest: bool) -> Any:
    """The value that no other exceeds, or undercuts."""
    if dtype == BOOL:
        return highest
    if is_integer(dtype):
        limits = ml_dtypes.iinfo(dtype)
        return limits.max if highest else limits.min
    return np.inf if highest else -np.inf
