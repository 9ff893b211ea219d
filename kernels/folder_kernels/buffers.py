"""Result buffers. A fresh page costs more than filling it, so large buffers can be reused."""

import math
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from folder_kernels.dtypes import Array, DType

_POOLED_BYTES = 1 << 18
_MOST_POOLED_BYTES = 1 << 26
_CACHE_LINE = 64
_idle: ContextVar[deque[Array] | None] = ContextVar("idle buffers", default=None)


@contextmanager
def reusing_buffers() -> Iterator[None]:
    """Within this block, a released result's memory serves a later result."""
    token = _idle.set(deque(maxlen=3))
    try:
        yield
    finally:
        _idle.reset(token)


def empty(shape: Sequence[int], dtype: DType) -> Array:
    idle, size = _idle.get(), math.prod(shape) * dtype.itemsize
    if size < _POOLED_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    buffer = _take(idle, size + _CACHE_LINE)
    # Every view of the result has `lease` as its base, so it dies with the last of them.
    lease = np.frombuffer(buffer.data, np.uint8, size, -buffer.ctypes.data % _CACHE_LINE)
    if idle is not None and size <= _MOST_POOLED_BYTES:
        weakref.finalize(lease, idle.append, buffer)
    return lease.view(dtype).reshape(shape)


def _take(idle: deque[Array] | None, size: int) -> Array:
    while idle:  # Buffers that are too small go, so the pool never adds to the peak.
        if (buffer := idle.pop()).size >= size:
            return buffer
    return np.empty(size, np.uint8)
