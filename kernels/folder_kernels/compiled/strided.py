"""Copying any strided view to contiguous memory: transposes, slices, flips and broadcasts."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from folder_kernels import buffers
from folder_kernels.compiled.loops import Loop, bits, collapsed, compiled, offset, share
from folder_kernels.dtypes import Array

TILE = 16
"""The side of a tile that is transposed in registers."""
BLOCK_ROWS, BLOCK_COLUMNS = 512, 128
"""One job. It reads along the source, whose hardware prefetch then works."""


@intrinsic
def _turn_tile(_: Any, x: Any, at: Any, step: Any, y: Any, to: Any, pitch: Any) -> Any:
    """`y[to + i * pitch + j] = x[at + j * step + i]`, for i and j below TILE."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(x.dtype), TILE)

        def lines(kind: Any, array: Any, first: Any, stride: Any) -> list[Any]:
            data = context.make_array(kind)(context, builder, array).data
            starts = [builder.add(first, builder.mul(stride, stride.type(i))) for i in range(TILE)]
            return [builder.bitcast(builder.gep(data, [s]), vector.as_pointer()) for s in starts]

        half = TILE // 2
        masks = [
            ir.VectorType(ir.IntType(32), TILE)([h + i // 2 + i % 2 * TILE for i in range(TILE)])
            for h in (0, half)
        ]
        rows = [builder.load(line, typ=vector, align=1) for line in lines(x, *operands[:3])]
        for _ in range(TILE.bit_length() - 1):  # log2(TILE) perfect shuffles are a transpose.
            rows = [builder.shuffle_vector(*rows[i::half], m) for i in range(half) for m in masks]
        for row, line in zip(rows, lines(y, *operands[3:])):
            builder.store(row, line, align=1)
        return context.get_dummy_value()

    return types.void(x, types.int64, types.int64, y, types.int64, types.int64), emit


@cache
def _turning() -> Loop:
    def turn(x: Array, y: Array, batch: Array, plane: Any, start: int, stop: int) -> None:
        """Each plane is `rows` by `columns` in y, and its rows are adjacent in x."""
        first, rows, columns, step, pitch = plane
        across = (columns + BLOCK_COLUMNS - 1) // BLOCK_COLUMNS
        blocks = (rows + BLOCK_ROWS - 1) // BLOCK_ROWS * across
        for job in range(start, stop):
            at = first + offset(job // blocks, batch[0], batch[1])
            to = offset(job // blocks, batch[0], batch[2])
            top, left = job % blocks // across * BLOCK_ROWS, job % across * BLOCK_COLUMNS
            bottom, right = min(top + BLOCK_ROWS, rows), min(left + BLOCK_COLUMNS, columns)
            for j in range(left, right, TILE):
                for i in range(top, bottom, TILE):
                    if i + TILE <= bottom and j + TILE <= right:
                        _turn_tile(x, at + j * step + i, step, y, to + i * pitch + j, pitch)
                        continue
                    for row in range(i, min(i + TILE, bottom)):
                        for column in range(j, min(j + TILE, right)):
                            y[to + row * pitch + column] = x[at + column * step + row]

    return compiled(turn)


@cache
def _walking() -> Loop:
    def walk(x: Array, y: Array, first: int, shape: Any, strides: Any, at: int, stop: int) -> None:
        while at < stop:
            count = min(shape[-1] - at % shape[-1], stop - at)
            origin, step, line = first + offset(at, shape, strides), strides[-1], y[at:]
            if step == 1:
                source = x[origin:]
                for i in range(count):
                    line[i] = source[i]
            else:
                for i in range(count):
                    line[i] = x[origin + i * step]
            at += count

    return compiled(walk)


def copy(view: Array) -> Array:
    out = buffers.empty(view.shape, view.dtype)
    memory, first = _memory(bits(view))
    target = bits(out).reshape(-1)
    shape, strides, pitches = collapsed(
        view.shape, *([s // x.itemsize for s in x.strides] for x in (view, out))
    )
    adjacent = np.flatnonzero(strides[:-1] == 1)
    if strides[-1] in (0, 1) or not adjacent.size:
        share(_walking(), (memory, target, first, shape, strides), out.size, out.nbytes)
        return out
    axis = adjacent[-1]
    batch = np.ascontiguousarray(np.delete(np.stack([shape, strides, pitches]), [axis, -1], 1))
    plane = tuple(map(int, (first, shape[axis], shape[-1], strides[-1], pitches[axis])))
    jobs = int(batch[0].prod()) * -(-plane[1] // BLOCK_ROWS) * -(-plane[2] // BLOCK_COLUMNS)
    share(_turning(), (memory, target, batch, plane), jobs, out.nbytes)
    return out


def _memory(view: Array) -> tuple[Array, int]:
    """All memory that `view` spans, as a flat array, and where its first element lies in it."""
    reaches = [(n - 1) * s // view.itemsize for n, s in zip(view.shape, view.strides)]
    lowest = view[tuple(slice(None, None, -1 if s < 0 else 1) for s in view.strides)]
    length = sum(map(abs, reaches)) + 1
    memory = np.lib.stride_tricks.as_strided(lowest, (length,), (view.itemsize,), writeable=False)
    return memory, -sum(reach for reach in reaches if reach < 0)
