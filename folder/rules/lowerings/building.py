"""What the lowerings share: their decorator, and short ways to write arithmetic and sizes."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from folder.dims import Dim
from folder.rewriting import api
from folder.rewriting.api import Operand, RuleBuilder

lowering = partial(api.rule, group="lowerings", default=False, shares=True)

NOT_EMPTY = "a tensor that is reshaped to computed sizes is not empty"

Size: TypeAlias = int | Operand
"""A static size, or an int64 vector of one element."""


class Formulas:
    """Wraps a rule's builder, so that operands may be Python numbers."""

    def __init__(self, build: RuleBuilder) -> None:
        self.build = build

    def __call__(self, op_type: str, /, *operands: Operand | float | None, **attrs: Any) -> Any:
        """`build.op`. A number gets the type of the last tensor among the operands."""
        tensors = [x for x in operands if isinstance(x, Operand)]
        values = [
            x if x is None or isinstance(x, Operand) else self.constant(x, tensors[-1].dtype)
            for x in operands
        ]
        result = self.build.op(op_type, *values, **attrs)
        # The target need not have an op whose result is known.
        if isinstance(result, Operand) and (known := result.small_value) is not None:
            return self.build.constant(known)
        return result

    def constant(self, value: Any, dtype: Any = np.int64) -> Any:
        return self.build.constant(np.array(value, dtype))

    def cast(self, x: Operand, dtype: Any) -> Any:
        return x if x.dtype == dtype else self("Cast", x, to=np.dtype(dtype))

    def widened(self, x: Operand) -> Any:
        """A half type as float32, in which squares and long sums do not overflow."""
        return self.cast(x, np.float32) if x.dtype.name in ("float16", "bfloat16") else x

    def scaled(self, x: Operand, factor: float) -> Any:
        return x if factor == 1 else self("Mul", x, factor)

    def size(self, x: Operand, axis: int) -> Size:
        if isinstance(size := x.shape[axis], int):
            return size
        found: Operand = self("Gather", self("Shape", x), self.constant([axis % len(x.shape)]))
        return found

    def product(self, *sizes: Size) -> Size:
        result: Size = int(np.prod([size for size in sizes if isinstance(size, int)]))
        for size in sizes:
            if isinstance(size, Operand):
                result = size if result == 1 else self("Mul", size, result)
        return result

    def vector(self, sizes: Sequence[Size]) -> Any:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes)
        parts = [self.constant([size]) if isinstance(size, int) else size for size in sizes]
        return self("Concat", *parts, axis=0)

    def sizes(self, x: Operand) -> list[Size]:
        return [self.size(x, axis) for axis in range(len(x.shape))]

    def quotient(self, size: Size, by: int) -> Any:
        return size // by if isinstance(size, int) else self("Div", size, by)

    def reshape(self, x: Operand, *sizes: Size) -> Any:
        """`x` with these sizes, any of which may be 0. A constant target is preferred."""
        shape: list[Any] = [x if isinstance(x, int) else (x.elements or [None])[0] for x in sizes]
        is_known = None not in shape
        if is_known and (view := self.build.try_op("View", x, shape=shape)):
            return view
        target = self.vector(sizes)
        result = self.build.try_op("Reshape", x, target, allowzero=1)
        if result is None or not self.build.try_op("Shape", x):
            self.build.assume(NOT_EMPTY)
            view = is_known and self.build.try_op("View", x, shape=shape, nonzero=shape)
            result = view or self("Reshape", x, target)
        return self.build.with_shape(result, shape) if is_known else result

    def transpose(self, x: Operand, *order: int) -> Any:
        return self("Permutation", x, order=order)

    def positions(self, size: Size) -> Any:
        """0, 1, ... up to the size, as int64."""
        if isinstance(size, int):
            return self.constant(np.arange(size))
        return self("Range", 0, self("Squeeze", size, axes=[0]), 1)


def is_float(x: Operand) -> bool:
    return x.dtype.kind == "f" or x.dtype.name == "bfloat16"


def aligned(x: Operand, rank: int) -> list[Dim]:
    """The shape of `x` as it broadcasts in this rank: [3, 4] is [1, 3, 4] in rank 3."""
    return [*[1] * (rank - len(x.shape)), *x.shape]


def largest(x: Operand) -> float:
    """The largest finite number of the float type of `x`."""
    return float(np.nextafter(np.array(np.inf, x.dtype), np.array(0, x.dtype)))
