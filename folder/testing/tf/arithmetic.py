"""Elementwise ops, casts and reductions."""

import math
from dataclasses import replace
from typing import Any

from folder.testing.bounds import UNIT, Bounds, require
from folder.testing.generator import (
    BOOL,
    FLOAT16,
    FLOATS,
    INTEGERS,
    NUMBERS,
    WIDE,
    broadcast,
    dtypes,
    extremes,
    replaced,
)
from folder.testing.steps.arithmetic import bounds_after_cast, combine, logic, operand_pair
from folder.testing.tf.generator import TfGenerator, step

_SIGNED = dtypes("f4 f8 f2 i1 i2 i4 i8")


@step("Neg Abs", 2)
def signed(g: TfGenerator, op: str) -> None:
    g.op(op, g.pick(_SIGNED))


@step("AddV2 Sub Mul", 5)
@step("Add")
def arithmetic(g: TfGenerator, op: str) -> None:
    combine(g, op, *operand_pair(g, WIDE if op == "Add" else NUMBERS))


@step("AddV2 Sub Mul", 2)
def neutral(g: TfGenerator, op: str) -> None:
    """x + 0 and x * 1, but also x * 0, 0 - x, x - x, and a 1 that broadcasts x."""
    x = g.pick(WIDE)
    wider = [*g.fixed(g.between(1, 2)), *g.broadcastable(x.dims)]
    dims = g.one_of([], g.broadcastable(x.dims), wider)
    y = x if g.chance(0.15) else g.leaf(x.dtype, dims, [g.one_of(0, 1)], constant=1)
    combine(g, op, *g.one_of((x, y), (y, x)))


@step("Square SquaredDifference")
def square(g: TfGenerator, op: str) -> None:
    xs = [g.pick(WIDE)] if op == "Square" else operand_pair(g, WIDE)
    base = sum((x.bounds for x in xs[1:]), xs[0].bounds).rounded(xs[0].dtype)
    g.op(op, *xs, shapes=broadcast(*xs), bounds=(base * base).rounded(xs[0].dtype))


@step("RealDiv", 3)
@step("FloorDiv FloorMod TruncateDiv TruncateMod DivNoNan")
def quotient(g: TfGenerator, op: str) -> None:
    """The divisor is a leaf: a computed zero may have either sign, and fails integer division."""
    is_real = op in ("RealDiv", "DivNoNan")
    among = FLOATS if is_real else dtypes("i4 i8") if op == "TruncateDiv" else WIDE
    x = g.pick(among, exact=not is_real, moderate=op != "RealDiv")
    numbers: list[Any] = g.one_of([1], *[[1, 2, 3, 4, 7, -2, -3, -4]] * 4)
    has_poles = op == "RealDiv" and not x.bounds.error and g.chance(0.3)
    numbers = numbers + (extremes(x.dtype) if has_poles else [0] * (op == "DivNoNan"))
    y = g.leaf(x.dtype, g.broadcastable(x.dims), numbers)
    if is_real:
        bounds = replace(x.bounds, step=0, special=x.bounds.special or has_poles).rounded(x.dtype)
    else:
        require(x.bounds.step)
        bounds = x.bounds + Bounds(7)
    g.op(op, x, y, shapes=broadcast(x, y), bounds=bounds)


@step("Equal NotEqual Less Greater LessEqual GreaterEqual")
def comparison(g: TfGenerator, op: str) -> None:
    a, b = operand_pair(g, NUMBERS, exact=True)
    g.op(op, a, b, gives=BOOL, shapes=broadcast(a, b), bounds=UNIT)


step("LogicalAnd LogicalOr BitwiseAnd BitwiseOr BitwiseXor")(logic)


@step("LogicalNot Invert")
def complement(g: TfGenerator, op: str) -> None:
    x = g.pick((BOOL,) if op == "LogicalNot" else INTEGERS)
    for _ in range(g.between(1, 2)):
        x = g.op(op, x, bounds=(x.bounds + UNIT).rounded(x.dtype))


@step("Maximum Minimum", 2)
def extremum(g: TfGenerator, op: str) -> None:
    a, b = operand_pair(g, NUMBERS)
    g.op(op, a, b, shapes=broadcast(a, b), bounds=a.bounds | b.bounds)


@step("AddN", 2)
def sum_of_many(g: TfGenerator, op: str) -> None:
    x = g.pick(WIDE)
    others, bounds = [g.like(x.dtype, x.dims) for _ in range(g.between(0, 2))], x.bounds
    for y in others:
        bounds |= y.bounds
    g.op(op, x, *others, bounds=bounds.summed(len(others) + 1, x.dtype))


@step("Select SelectV2", 2)
def select(g: TfGenerator, op: str) -> None:
    if op == "SelectV2":
        a, b = operand_pair(g, WIDE)
        condition = g.like(BOOL, g.broadcastable(a.dims) if g.chance(0.8) else [g.dim(), *a.dims])
        shapes = broadcast(condition, a, b)
    else:  # A vector of conditions chooses rows.
        a = g.pick(WIDE)
        b, shapes = g.like(a.dtype, a.dims), a.shapes
        condition = g.like(BOOL, g.one_of([], a.dims[:1], a.dims))
    g.op(op, condition, a, b, gives=a.dtype, shapes=shapes, bounds=a.bounds | b.bounds)


@step("Pow")
def power(g: TfGenerator, op: str) -> None:
    x = g.pick(WIDE, moderate=True)
    exponent = g.leaf(x.dtype, g.broadcastable(x.dims), g.one_of([1], [2], [0, 1, 2, 3]))
    most = max(x.bounds.magnitude, 1)
    bounds = x.bounds.through(3 * most**2, most**3) if x.dtype in FLOATS else Bounds(most**3)
    g.op(op, x, exponent, bounds=bounds)


@step("Floor Ceil Round Rint Sign")
def rounding(g: TfGenerator, op: str) -> None:
    x = g.pick(WIDE if op == "Sign" else FLOATS, exact=True)
    g.op(op, x, bounds=Bounds(x.bounds.magnitude + 1, special=x.bounds.special))


@step("IsNan IsInf IsFinite")
def classify(g: TfGenerator, op: str) -> None:
    g.op(op, g.pick((*FLOATS, FLOAT16)), gives=BOOL, bounds=UNIT)


@step("ZerosLike OnesLike")
def uniform(g: TfGenerator, op: str) -> None:
    g.op(op, g.pick(), bounds=UNIT)


@step("Relu Relu6 LeakyRelu", 2)
def rectifier(g: TfGenerator, op: str) -> None:
    if op == "LeakyRelu":
        x = g.pick(FLOATS, moderate=True)
        g.op(op, x, alpha=g.one_of(0.5, 1.0), bounds=(x.bounds * Bounds(1, 0.5)).rounded(x.dtype))
    else:
        x = g.pick(WIDE)
        g.op(op, x, bounds=x.bounds | Bounds(6))


_BOUNDED = "Sin Cos Tanh Sigmoid Erf Atan Softsign"


@step(f"{_BOUNDED} Asinh Elu Selu Softplus")
def smooth(g: TfGenerator, op: str) -> None:
    """None of these has a slope above 2."""
    is_bounded = op in _BOUNDED.split()
    moderate = not is_bounded or op == "Erf"  # TensorFlow's Erf of an infinite float64 is NaN.
    x = g.pick(FLOATS, moderate=moderate, fits=lambda x: x.bounds.magnitude <= 50)
    g.op(op, x, bounds=x.bounds.through(2, 2 if is_bounded else 2 * x.bounds.magnitude + 2))


_STEEP = {"Exp": 55, "Expm1": 55, "Log": 2, "Log1p": 2, "Sqrt": 2, "Rsqrt": 2, "Reciprocal": 4}
"""The largest finite result on the multiples of 1/4 up to 4."""


@step(" ".join(_STEEP))
def steep(g: TfGenerator, op: str) -> None:
    """These have poles or edges, so their operands are exact and keep their distance."""
    x = g.pick(FLOATS, exact=True, fits=lambda x: x.bounds.step >= 0.25 and x.bounds.magnitude <= 4)
    if op in ("Reciprocal", "Rsqrt"):
        x = g.op("Abs", x)  # A computed zero may have either sign.
    g.op(op, x, bounds=x.bounds.through(0, _STEEP[op], not op.startswith("Exp")))


@step("Cast", 6)
def cast(g: TfGenerator, op: str) -> None:
    x = g.pick()
    for dtype in [x.dtype if g.chance(0.15) else g.dtype(), x.dtype][: 1 + g.chance(0.3)]:
        x = g.op(op, x, gives=dtype, bounds=bounds_after_cast(x, dtype), DstT=dtype)


@step("Sum Max Min Mean Prod All Any")
def reduction(g: TfGenerator, op: str) -> None:
    x = g.pick((BOOL,) if op in ("All", "Any") else WIDE, range(1, 5), moderate=op != "Sum")
    axes, keep = g.shuffled(x.rank)[: g.between(0, x.rank)], g.chance()
    counts = [math.prod(shape[axis] for axis in axes) for shape in x.shapes]
    require(all(counts) or op not in ("Max", "Min", "Mean"))
    bounds, count = x.bounds | UNIT, max(*counts, 1)
    if op == "Prod":
        require(count <= 6)
        for _ in range(count - 1):
            bounds *= x.bounds | UNIT
        bounds = bounds.summed(1, x.dtype).rounded(x.dtype, count)
    elif op in ("Sum", "Mean"):
        bounds = (replace(bounds, step=0) if op == "Mean" else bounds).summed(count, x.dtype)
    [one] = g.fixed(1)
    dims = [one if at in axes else n for at, n in enumerate(x.dims) if keep or at not in axes]
    given = [g.axis(axis, x.rank) for axis in axes]
    operand = g.parameter(given[0] if len(given) == 1 and g.chance() else given)
    g.op(op, x, operand, dims=dims, bounds=bounds, keep_dims=keep)


@step("ArgMax ArgMin")
def position(g: TfGenerator, op: str) -> None:
    x = g.pick(WIDE, range(1, 5), exact=True, moderate=True, nonempty=True)
    axis, dtype = g.between(0, x.rank - 1), g.index_type()
    operand, dims = g.parameter(g.axis(axis, x.rank)), replaced(x.dims, axis)
    g.op(op, x, operand, gives=dtype, dims=dims, bounds=Bounds(x.size), output_type=dtype)


@step("Cumsum")
def running_sum(g: TfGenerator, op: str) -> None:
    x = g.pick(WIDE, range(1, 5))
    axis = g.between(-x.rank, x.rank - 1)
    bounds = x.bounds.summed(max(x.dims[axis]), x.dtype)
    g.op(op, x, g.parameter(axis), bounds=bounds, exclusive=g.chance(), reverse=g.chance())


@step("Softmax LogSoftmax")
def softmax(g: TfGenerator, op: str) -> None:
    x = g.pick(FLOATS, range(1, 5), moderate=True, nonempty=True)
    g.op(op, x, bounds=x.bounds.through(2, 2 * x.bounds.magnitude + 9 + x.size / 16))
