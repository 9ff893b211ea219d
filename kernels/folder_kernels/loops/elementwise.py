"""One row of an elementwise function, and the driver that takes tiles through a chain of rows."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from folder_kernels.loops import scalars
from folder_kernels.loops.compiler import INTEGER, INTEGERS, Loop, pointer


def row(name: str, result: str, moving: str, *operands: str) -> Loop:
    """`moving` has a 1 for each operand that runs along the row, and a 0 for one that stays."""
    step, store = scalars.function(name, operands[0]), scalars.storer(result)
    dtypes = (*operands, *operands, *operands)[:3]
    load_a, load_b, load_c = map(scalars.loader, dtypes)
    moves_a, moves_b, moves_c = (flag == "1" for flag in moving.ljust(3, "0"))

    def one(count: int, y: Any, a: Any, b: Any, c: Any) -> None:
        a0 = a[0]
        for i in range(count):
            y[i] = store(step(load_a(a[i] if moves_a else a0)))

    def two(count: int, y: Any, a: Any, b: Any, c: Any) -> None:
        a0, b0 = a[0], b[0]
        for i in range(count):
            y[i] = store(step(load_a(a[i] if moves_a else a0), load_b(b[i] if moves_b else b0)))

    def three(count: int, y: Any, a: Any, b: Any, c: Any) -> None:
        a0, b0, c0 = a[0], b[0], c[0]
        for i in range(count):
            first, second = load_a(a[i] if moves_a else a0), load_b(b[i] if moves_b else b0)
            y[i] = store(step(first, second, load_c(c[i] if moves_c else c0)))

    function = (one, two, three)[len(operands) - 1]
    return Loop(function, [INTEGER, pointer(result), *map(pointer, dtypes)])


@intrinsic
def _call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the loop at `address` with a tuple of integers and addresses."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        values = [builder.extract_value(operands[1], at) for at in range(len(arguments))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(operands[0], kind.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(INTEGER, types.UniTuple(INTEGER, len(arguments))), emit


@intrinsic
def _fence(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), emit


@register_jitable
def _offset(position: int, shape: Any, strides: Any, first: int, axes: int) -> int:
    """Where the element at a C-order `position` lies. Its strides start at `first`."""
    total = 0
    for back in range(axes):
        axis = axes - 1 - back
        total += position % shape[axis] * strides[first + axis]
        position //= shape[axis]
    return total


def chain() -> Loop:
    """A job is one tile of the last two axes. `compiled.chains` describes the tables."""

    def run(
        plan: Any, shape: Any, strides: Any, bases: Any, steps: Any, at: Any, start: int, stop: int
    ) -> None:
        rank, arrays, count, height, width = plan[0], plan[1], plan[2], plan[3], plan[4]
        gather, tile, tile_pitch, spare, spare_bytes = plan[5], plan[6], plan[7], plan[8], plan[9]
        rows, columns = shape[rank - 2], shape[rank - 1]
        across = (columns + width - 1) // width
        tiles = (rows + height - 1) // height * across
        for job in range(start, stop):
            top, left = job % tiles // across * height, job % across * width
            lines, length = min(height, rows - top), min(width, columns - left)
            for k in range(arrays):  # `at` holds where each array's row starts, then its pitch.
                down, right = strides[k * rank + rank - 2], strides[k * rank + rank - 1]
                plane = _offset(job // tiles, shape, strides, k * rank, rank - 2)
                at[k], at[arrays + k] = bases[k] + plane + top * down + left * right, down
            if gather:
                right = strides[2 * rank - 1]
                _call(gather, (lines, length, tile, tile_pitch, at[1], at[arrays + 1], right))
                at[1], at[arrays + 1] = tile, tile_pitch
            for _ in range(lines):
                last = 0
                for s in range(count):
                    a, b, c = steps[4 * s + 1], steps[4 * s + 2], steps[4 * s + 3]
                    y = at[0] if s == count - 1 else spare + s % 2 * spare_bytes
                    a, b, c = at[a] if a else last, at[b] if b else last, at[c] if c else last
                    _call(steps[4 * s], (length, y, a, b, c))
                    last = y
                for k in range(arrays):
                    at[k] += at[arrays + k]
        _fence()

    return Loop(run, [*[INTEGERS] * 6, INTEGER, INTEGER])
