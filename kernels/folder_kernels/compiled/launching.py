"""Calling a loop, and sharing its jobs between threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np

from folder_kernels import machine_code
from folder_kernels.dtypes import Array, DType

Arguments: TypeAlias = Sequence[Array | int]

_BYTES_PER_THREAD = 1 << 23
_MOST_THREADS = 8  # Memory bandwidth runs out before the cores do.


def launch(loop: Sequence[str], arguments: Callable[[], Arguments], jobs: int, size: int) -> None:
    """Call `loop(*arguments(), start, stop)` over `range(jobs)`, which is `size` bytes of work.

    Each thread calls `arguments`, so that it can have scratch memory of its own.
    """
    address = machine_code.address(*loop)

    def run(start: int, stop: int) -> None:
        given = arguments()
        words = [address_of(x) if isinstance(x, np.ndarray) else x for x in given]
        machine_code.function(address, len(words) + 2)(*words, start, stop)

    threads = min(_MOST_THREADS, jobs, size // _BYTES_PER_THREAD)
    if threads <= 1 or (threads := min(threads, _cores())) == 1:
        run(0, jobs)
        return
    cuts = [jobs * i // threads for i in range(threads + 1)]
    with ThreadPoolExecutor(threads - 1) as pool:  # A lasting pool would not survive a fork.
        others = [pool.submit(run, *cuts[i : i + 2]) for i in range(1, threads)]
        run(*cuts[:2])
        for other in others:
            other.result()


def address_of(x: Array) -> int:
    return x.ctypes.data


def bits(dtype: DType) -> str:
    """The integer type of the same size, so that one loop moves all types of that size."""
    return f"uint{8 * dtype.itemsize}"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
