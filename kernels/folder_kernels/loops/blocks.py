"""Moving elements between a plain layout and a blocked one."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from folder_kernels.loops.compiler import INTEGER, INTEGERS, Loop, pointer
from folder_kernels.loops.strided import SQUARE_SIDES, square


def _run(nbytes: int) -> Any:
    @intrinsic
    def copy(_: Any, x: Any, at: Any, y: Any, to: Any) -> Any:
        """A copy of fixed length, which becomes a few vector moves."""

        def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            source, target = (builder.gep(operands[i], [operands[i + 1]]) for i in (0, 2))
            cgutils.raw_memcpy(builder, target, source, operands[1].type(nbytes), 1)
            return context.get_dummy_value()

        return types.void(x, INTEGER, y, INTEGER), emit

    return copy


def move(dtype: str, width: str, direction: str) -> Loop:
    """`x[a, b, block * lanes + lane]` to `y[a, b, block, lane]` or, for "unblock", back.

    A job is one tile. `plan` has the shape of `x`, the tile's, the strides of `x` and those of `y`,
    three numbers each. Strides count elements, and the lanes of `y` are adjacent.
    """
    size, lanes, blocks = pointer(dtype).dtype.bitwidth // 8, int(width), direction == "block"
    side = SQUARE_SIDES[size]
    copy, transpose = _run(lanes * size), square(side)

    def run(plan: Any, x: Any, y: Any, start: int, stop: int) -> None:
        planes, rows, columns = plan[0], plan[1], plan[2]
        deep, high, wide = plan[3], plan[4], plan[5]
        x_plane, x_row, x_column = plan[6], plan[7], plan[8]
        y_plane, y_row, y_block = plan[9], plan[10], plan[11]
        count = (columns + lanes - 1) // lanes
        down, across = (rows + high - 1) // high, (count + wide - 1) // wide
        for job in range(start, stop):
            front, top = job // (down * across) * deep, job // across % down * high
            left, height = job % across * wide, min(high, rows - top)
            for block in range(left, min(left + wide, count)):
                filled = min(lanes, columns - block * lanes)
                for plane in range(front, min(front + deep, planes)):
                    at = plane * x_plane + top * x_row + block * lanes * x_column
                    to = plane * y_plane + top * y_row + block * y_block
                    if filled == lanes and x_column == 1:
                        for row in range(height):
                            if blocks:
                                copy(x, at + row * x_row, y, to + row * y_row)
                            else:
                                copy(y, to + row * y_row, x, at + row * x_row)
                        continue
                    done = filled // side * side if x_row == 1 and height >= side else 0
                    for step in range((height + side - 1) // side if done else 0):
                        row = min(step * side, height - side)  # The last square overlaps.
                        for each in range(done // side):
                            here = at + row + each * side * x_column
                            there = to + row * y_row + each * side
                            if blocks:
                                transpose(x, here, x_column, y, there, y_row)
                            else:
                                transpose(y, there, y_row, x, here, x_column)
                    for row in range(height if done < lanes else 0):
                        here, there = at + row * x_row, to + row * y_row
                        if blocks and not done:
                            for lane in range(lanes):
                                y[there + lane] = 0
                        elif blocks:
                            for lane in range(filled, lanes):
                                y[there + lane] = 0
                        for lane in range(done, filled):
                            if blocks:
                                y[there + lane] = x[here + lane * x_column]
                            else:
                                x[here + lane * x_column] = y[there + lane]

    return Loop(run, [INTEGERS, pointer(dtype), pointer(dtype), INTEGER, INTEGER])
