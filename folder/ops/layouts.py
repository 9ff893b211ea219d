"""Tiling, padding and the names of layouts, which dialects share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from folder.ir.constants import Array
from folder.ops.op import Invalid, Unsupported
from folder_kernels import Kernels

BLOCKED = frozenset({"NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"})
"""GraphEngine's layouts whose dims are not the logical ones."""


def tile(k: Kernels, x: Array, repeats: Sequence[int]) -> Array:
    if len(repeats) != x.ndim:
        raise Invalid(f"{len(repeats)} repeats for rank {x.ndim}")
    pairs = list(zip(repeats, x.shape))
    spaced = x.reshape([n for _, size in pairs for n in (1, size)])
    spread = k.fill([n for pair in pairs for n in pair], spaced)
    return k.copy(spread).reshape([times * size for times, size in pairs])


def pad(
    k: Kernels, x: Array, margins: Sequence[Sequence[int]], mode: str, value: Any = None
) -> Array:
    """`mode` is one of NumPy's. A negative margin cuts."""
    for axis, (before, after) in enumerate(margins):
        size = x.shape[axis]
        if min(before, after, before + after) < -size:
            raise Unsupported("runtimes differ on cutting more than there is")
        if min(before, after) < 0:
            x = k.gather(x, np.arange(max(-before, 0), size + min(after, 0)), axis)
        sides, size = (max(before, 0), max(after, 0)), x.shape[axis]
        if not any(sides):
            continue
        if mode == "constant":
            blank = "" if x.dtype.hasobject and all(isinstance(e, str) for e in x.flat) else 0
            filler = np.asarray(blank if value is None else value, x.dtype).reshape(())
            left, right = (
                k.fill((*x.shape[:axis], n, *x.shape[axis + 1 :]), filler) for n in sides
            )
            x = k.concat([left, x, right], axis)
        elif not size or (mode == "reflect" and max(sides) >= size):
            raise Unsupported(f"runtimes differ on this {mode} padding of a dim of {size}")
        else:
            how: Any = mode
            x = k.gather(x, np.pad(np.arange(size), sides, how), axis)
    return x
