"""Operands for which a kernel has no defined result. Runtimes disagree there, so we refuse."""

import numpy as np

from folder_kernels.dtypes import Array, DType, is_float, is_integer, limits, widened

DIVISIONS = frozenset({"divide", "floor_divide", "remainder", "fmod"})


class KernelError(ValueError):
    """The operands have no defined result."""


class UndefinedElements(KernelError):
    """Runtimes give some result, but each its own, where `mask` of the first operand is set."""

    def __init__(self, message: str, mask: Array) -> None:
        super().__init__(message)
        self.mask = mask


def check_binary(name: str, a: Array, b: Array) -> None:
    if a.dtype != b.dtype:
        raise KernelError(f"the operands are {a.dtype} and {b.dtype}")
    if a.dtype.kind not in "iu" or not (a.size and b.size):
        return
    if name in DIVISIONS:
        a, b = np.asarray(a), np.asarray(b)
        if not b.all():
            raise KernelError("integer division by zero")
        if a.dtype.kind == "i" and ((b == -1) & (a == np.iinfo(a.dtype).min)).any():
            raise KernelError("integer division overflows")
    elif name == "power" and (np.asarray(b) < 0).any():
        raise KernelError("an integer is raised to a negative power")


def check_cast(x: Array, dtype: DType) -> None:
    if x.size and is_float(x.dtype) and is_integer(dtype):
        fits, wide = limits(dtype), widened(np.asarray(x))
        if not fits.min - 1 < float(wide.min()) <= float(wide.max()) < fits.max + 1:
            whole = np.trunc(wide.astype(np.float64))
            mask = ~((whole >= float(fits.min)) & (whole < float(fits.max + 1)))
            raise UndefinedElements(f"a float does not fit {dtype}", np.asarray(mask))


def positions(indices: Array, length: int) -> Array:
    """`indices` as int64, with negative ones counted from the end."""
    if indices.dtype.kind not in "iu":
        raise KernelError(f"indices are {indices.dtype}")
    if not indices.size:
        return indices.astype(np.int64)
    lowest, highest = int(indices.min()), int(indices.max())
    if lowest < -length or highest >= length:
        wrong = lowest if lowest < -length else highest
        raise KernelError(f"index {wrong} is out of range for a dim of {length}")
    indices = indices.astype(np.int64, copy=False)
    return np.where(indices < 0, indices + length, indices) if lowest < 0 else indices
