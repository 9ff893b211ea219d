"""Compiling loops, preparing arrays for them, and sharing them between threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numba
import numpy as np
from numba.extending import register_jitable

from folder_kernels.dtypes import HALVES, Array

Loop: TypeAlias = Callable[..., None]

_BYTES_PER_THREAD = 1 << 20
_MOST_THREADS = 8  # Memory bandwidth runs out before the cores do.


def compiled(loop: Loop, *variant: object) -> Loop:
    """`loop` as machine code. Each closure needs a `variant`: it names the cache file."""
    names = [getattr(part, "__name__", str(part)) for part in variant]
    loop.__qualname__ = "_".join([loop.__name__, *names])
    try:
        result: Loop = numba.njit(loop, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # No cache folder can be written, as in a read-only install.
        result = numba.njit(loop, nogil=True, error_model="numpy")
    return result


def share(loop: Loop, arguments: Sequence[Any], count: int, size: int) -> None:
    """Call `loop(*arguments, start, stop)` over `range(count)`, which is `size` bytes of work."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = max(1, min(cores or 1, _MOST_THREADS, count, size // _BYTES_PER_THREAD))
    if threads == 1:
        loop(*arguments, 0, count)
        return
    cuts = [count * i // threads for i in range(threads + 1)]
    with ThreadPoolExecutor(threads - 1) as pool:  # A lasting pool would not survive a fork.
        others = [pool.submit(loop, *arguments, *cuts[i : i + 2]) for i in range(1, threads)]
        loop(*arguments, *cuts[:2])
        for other in others:
            other.result()


def numbers(x: Array) -> Array:
    """A view that numba accepts: half types become their bits."""
    return x.view(np.uint16) if x.dtype in HALVES else x


def bits(x: Array) -> Array:
    """A view by item size, so that one loop moves all types of that size."""
    return x.view(f"u{x.itemsize}")


def operand(x: Array) -> Array:
    """A flat, read-only view: each other kind of array would be another signature."""
    flat = np.ascontiguousarray(x).reshape(-1)
    flat.flags.writeable = False
    return flat


def collapsed(shape: Sequence[int], *strides: Sequence[int]) -> tuple[Array, ...]:
    """The same walks in the fewest axes: the shape, then each operand's strides."""
    axes: list[tuple[int, ...]] = []
    for length, *steps in zip(shape, *strides):
        if length == 1:
            continue
        if axes and all(outer == step * length for outer, step in zip(axes[-1][1:], steps)):
            length *= axes.pop()[0]
        axes.append((length, *steps))
    return tuple(np.array(row, np.int64) for row in zip(*axes or [(1,) * (len(strides) + 1)]))


@register_jitable
def offset(position: int, shape: Array, strides: Array) -> int:
    """Where the element at a C-order `position` lies."""
    total = 0
    for axis in range(len(shape) - 1, -1, -1):
        total += position % shape[axis] * strides[axis]
        position //= shape[axis]
    return total
