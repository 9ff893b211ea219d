"""To and from blocked layouts, padding included, in one pass."""

import math
from collections.abc import Sequence

import numpy as np

from folder_kernels import buffers
from folder_kernels.compiled.launching import bits, launch
from folder_kernels.dtypes import Array

_TILE_ROWS, _TRANSPOSED_TILE_ROWS = 16, 256
_TILE_PLANES, _TILE_BLOCKS = 16, 16


def block(x: Array, shape: Sequence[int], order: Sequence[int]) -> Array:
    out = buffers.empty([shape[axis] for axis in (*order, 3)], x.dtype)
    blocked = out.transpose(*np.argsort(order), 3)
    planes, rows, _ = x.shape
    padding = blocked.view(bits(x.dtype))
    padding[planes:] = padding[:planes, rows:] = 0
    _move(_with_whole_strides(x), blocked, "block")
    return out


def unblock(x: Array, shape: Sequence[int], order: Sequence[int]) -> Array:
    out = buffers.empty([shape[axis] for axis in order], x.dtype)
    blocked = _with_whole_strides(x) if x.strides[3] == x.itemsize else x.copy()
    _move(out.transpose(*np.argsort(order)), blocked, "unblock")
    return out


def _with_whole_strides(x: Array) -> Array:
    return x.copy() if any(stride % x.itemsize for stride in x.strides) else x


def _move(plain: Array, blocked: Array, direction: str) -> None:
    size, lanes = plain.itemsize, blocked.shape[3]
    transposes = plain.strides[2] != size
    # Rows are the axis along which squares are transposed, or else the one that blocks follow.
    planes, rows = (abs(x) for x in (plain if transposes else blocked).strides[:2])
    if plain.shape[0] > 1 and (plain.shape[1] == 1 or planes < rows):
        plain, blocked = plain.swapaxes(0, 1), blocked.swapaxes(0, 1)
    height = _TRANSPOSED_TILE_ROWS if transposes else _TILE_ROWS
    # A tile spans planes only where that makes its runs longer, on one side or the other.
    interleaved = any(abs(x.strides[0]) < abs(x.strides[1]) for x in (plain, blocked))
    tile = (_TILE_PLANES if interleaved else 1, height, 1 if transposes else _TILE_BLOCKS)
    strides = [stride // size for x in (plain, blocked) for stride in x.strides[:3]]
    arguments = (np.array([*plain.shape, *tile, *strides], np.int64), plain, blocked)
    jobs = math.prod(-(-n // step) for n, step in zip((*plain.shape[:2], blocked.shape[2]), tile))
    loop = ["blocks.move", bits(plain.dtype), str(lanes), direction]
    launch(loop, lambda: arguments, jobs, 2 * plain.nbytes)
