"""Elementwise ops, casts and reductions. The types are those that ONNX Runtime has kernels for."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from folder.testing.draft import (
    ALL,
    BOOL,
    FLOAT16,
    FLOATS,
    INT64,
    INTEGERS,
    NUMBERS,
    SINGLE,
    WIDE,
    Draft,
    DTypes,
    Tensor,
    broadcast,
    code,
    dtypes,
    extremes,
    replaced,
)
from folder.testing.spreads import EPSILON, UNIT, Spread, need
from folder.testing.steps.catalog import step

_ORDERED = dtypes("f4 f8 i1 i4 i8 u1 u4 u8")


def partner(d: Draft, x: Tensor, *, exact: bool = False) -> Tensor:
    """A value that broadcasts with `x`, perhaps only because a dynamic dim is 1."""

    def fits(y: Tensor) -> bool:
        pairs = (pair for a, b in zip(x.shapes, y.shapes) for pair in zip(a[::-1], b[::-1]))
        return all(a == b or 1 in (a, b) for a, b in pairs)

    found = d.find(lambda y: y.dtype == x.dtype and not (exact and y.spread.error) and fits(y))
    if found and (found is not x or d.chance(0.3)):
        return found
    dims = [d.dim() if set(size) == {1} else size for size in x.dims]
    if d.model.sizes and d.chance(0.15):
        dims = [tuple(d.one_of(n, 1) if n != 1 else 3 for n in size) for size in x.dims]
        return d.leaf(x.dtype, dims)
    return d.leaf(x.dtype, d.narrowed(dims))


def _pair(d: Draft, among: DTypes, *, exact: bool = False) -> tuple[Tensor, Tensor]:
    x = d.pick(among, exact=exact)
    y = partner(d, x, exact=exact)
    return (x, y) if d.chance(0.7) else (y, x)


def combine(d: Draft, op: str, a: Tensor, b: Tensor) -> Tensor:
    spread = a.spread * b.spread if op == "Mul" else a.spread + b.spread
    return d.op(op, a, b, shapes=broadcast(a, b), spread=spread.rounded(a.dtype))


def _arithmetic_types(d: Draft) -> DTypes:
    return NUMBERS if d.opset >= 14 else (*WIDE, FLOAT16)


@step("Neg Abs", 2)
def signed(d: Draft, op: str) -> None:
    d.op(op, d.pick(NUMBERS if op == "Abs" else dtypes("f4 f8 f2 i1 i2 i4 i8")))


@step("Add Sub Mul", 5)
def arithmetic(d: Draft, op: str) -> None:
    combine(d, op, *_pair(d, _arithmetic_types(d)))


@step("Div Mod", 3)
def quotient(d: Draft, op: str) -> None:
    """The divisor is a leaf: a computed zero may have either sign, and crashes integer division."""
    among = tuple(each for each in _arithmetic_types(d) if each != FLOAT16)
    x = d.pick(among, exact=op == "Mod")
    is_float = x.dtype.kind == "f"
    numbers: list[Any] = [1, 2, 3, 4, 7] + [-2, -3, -4] * (x.dtype.kind != "u")
    if is_float and d.chance(0.3):
        need(not x.spread.error)
        numbers += extremes(x.dtype)
    y = d.leaf(x.dtype, d.narrowed(x.dims), numbers)
    spread = replace(x.spread, special=x.spread.special or len(numbers) > 8)
    if op == "Div":
        spread = replace(spread, step=0).rounded(x.dtype)
        d.op(op, x, y, shapes=broadcast(x, y), spread=spread)
    else:
        fmod = is_float or d.chance()
        spread |= Spread(7)
        d.op(op, x, y, shapes=broadcast(x, y), spread=spread, fmod=int(fmod) or None)


@step("Equal Less Greater LessOrEqual GreaterOrEqual")
def comparison(d: Draft, op: str) -> None:
    early = dtypes("? i4 i8") if op == "Equal" else FLOATS
    a, b = _pair(d, (*FLOATS, *INTEGERS) if d.opset >= 11 else early, exact=True)
    d.op(op, a, b, gives=BOOL, shapes=broadcast(a, b), spread=UNIT)


@step("And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def logic(d: Draft, op: str) -> None:
    a, b = _pair(d, INTEGERS if "Bitwise" in op else (BOOL,))
    spread = (a.spread + b.spread + UNIT) * Spread(2) if "Bitwise" in op else UNIT
    d.op(op, a, b, shapes=broadcast(a, b), spread=spread.rounded(a.dtype))


@step("Not BitwiseNot")
def complement(d: Draft, op: str) -> None:
    x = d.pick((BOOL,) if op == "Not" else INTEGERS)
    d.op(op, x, spread=(x.spread + UNIT).rounded(x.dtype))


@step("BitShift")
def shift(d: Draft, op: str) -> None:
    x = d.pick(dtypes("u1 u4 u8"))
    amount = d.leaf(x.dtype, d.narrowed(x.dims), [0, 1, 3, 7])
    direction = d.one_of("LEFT", "RIGHT")
    d.op(op, x, amount, spread=x.spread.rounded(x.dtype), direction=direction)


@step("Max Min Sum Mean")
def variadic(d: Draft, op: str) -> None:
    x = d.pick(_ORDERED if op in ("Max", "Min") and d.opset >= 12 else SINGLE)
    count = d.between(0, 2)
    others = [partner(d, x) if d.opset >= 8 else d.like(x.dtype, x.dims) for _ in range(count)]
    spread = x.spread
    for y in others:
        spread |= y.spread
    if op in ("Sum", "Mean"):
        spread = (replace(spread, step=0) if op == "Mean" else spread).summed(count + 1, x.dtype)
    d.op(op, x, *others, shapes=broadcast(x, *others), spread=spread)


@step("Where", 3)
def where(d: Draft, op: str) -> None:
    a, b = _pair(d, dtypes("f4 f8 i4 i8 u1"))
    condition = d.like(BOOL, d.narrowed(a.dims) if d.chance(0.8) else [d.dim(), *a.dims])
    shapes = broadcast(condition, a, b)
    d.op(op, condition, a, b, gives=a.dtype, shapes=shapes, spread=a.spread | b.spread)


@step("Clip", 2)
def clip(d: Draft, op: str) -> None:
    x = d.pick(_ORDERED if d.opset >= 12 else SINGLE)
    low, high = (d.one_of(None, np.array(d.between(0, 3), x.dtype)) for _ in range(2))
    need(d.opset >= 11 or low is None or high is None or low <= high)
    spread = x.spread | Spread(3)
    if x.spread.special:  # An absent bound turns infinity into the largest number.
        spread = replace(spread, bound=1e308, step=0)
    d.op(op, x, spread=spread, min=low, max=high)


@step("Pow")
def power(d: Draft, op: str) -> None:
    x = d.pick(WIDE if d.opset >= 12 else FLOATS, tame=True)
    dtype = d.dtype(WIDE) if d.opset >= 12 else x.dtype
    exponent = d.leaf(dtype, d.narrowed(x.dims), d.one_of([1], [2], [0, 1, 2, 3]))
    bound = max(x.spread.bound, 1)
    is_float = x.dtype.kind == "f"
    d.op(
        op,
        x,
        exponent,
        spread=x.spread.through(3 * bound**2, bound**3) if is_float else Spread(bound**3),
    )


@step("Floor Ceil Round Sign")
def stairs(d: Draft, op: str) -> None:
    x = d.pick((*FLOATS, *INTEGERS) if op == "Sign" else FLOATS, exact=True)
    d.op(op, x, spread=Spread(x.spread.bound + 1, special=x.spread.special))


@step("IsNaN IsInf")
def classify(d: Draft, op: str) -> None:
    attrs: Any = (
        {d.one_of("detect_negative", "detect_positive"): d.between(0, 1)} if op == "IsInf" else {}
    )
    d.op(op, d.pick(FLOATS), gives=BOOL, spread=UNIT, **attrs)


@step("Relu", 2)
def relu(d: Draft, op: str) -> None:
    d.op(op, d.pick(dtypes("f4 f8 i1 i4") if d.opset >= 14 else FLOATS))


@step("LeakyRelu PRelu ThresholdedRelu Shrink")
def piecewise(d: Draft, op: str) -> None:
    x = d.pick(SINGLE, exact=op in ("ThresholdedRelu", "Shrink"), tame=op != "LeakyRelu")
    spread = ((x.spread + UNIT) * Spread(3, 0.5)).rounded(x.dtype)
    if op == "PRelu":
        d.op(op, x, d.leaf(x.dtype, d.narrowed(x.dims), [-1, 0.5, 2]), spread=spread)
    else:
        attrs: Any = {d.one_of("bias", "lambd") if op == "Shrink" else "alpha": d.one_of(0.5, 1.0)}
        d.op(op, x, spread=spread, **attrs)


_BOUNDED = "Sin Cos Tanh Sigmoid Erf Atan Softsign HardSigmoid"
_LINEAR = "Asinh Elu Selu Celu Softplus HardSwish Mish Gelu"


@step(f"{_BOUNDED} {_LINEAR}")
def smooth(d: Draft, op: str) -> None:
    """None of these has a slope above 2."""
    is_bounded = op in _BOUNDED.split()
    among = FLOATS if op in ("Sin", "Tanh", "Sigmoid") else SINGLE
    x = d.pick(among, tame=not is_bounded, fits=lambda x: x.spread.bound <= 50)
    attrs: dict[str, Any] = {}
    if op in ("Elu", "Celu", "HardSigmoid") and d.chance():
        attrs["alpha"] = d.one_of(0.5, 1.5)
    if op == "Gelu":
        attrs["approximate"] = d.one_of(None, "tanh")
    d.op(op, x, spread=x.spread.through(2, 2 if is_bounded else 2 * x.spread.bound + 2), **attrs)


_STEEP = {"Exp": 55, "Sinh": 28, "Cosh": 28, "Tan": 15, "Log": 2, "Sqrt": 2, "Reciprocal": 4}
_STEEP |= {"Asin": 2, "Acos": 4, "Acosh": 3, "Atanh": 1}
"""The largest finite result on the multiples of 1/4 up to 4."""


@step(" ".join(_STEEP))
def steep(d: Draft, op: str) -> None:
    """These have poles or edges, so their operands are exact and keep their distance."""
    among = FLOATS if op in ("Exp", "Log", "Sqrt", "Reciprocal") else SINGLE
    x = d.pick(among, exact=True, fits=lambda x: x.spread.step >= 0.25 and x.spread.bound <= 4)
    if op == "Reciprocal" and x.known is None:
        x = d.op("Abs", x)  # A computed zero may have either sign.
    d.op(op, x, spread=x.spread.through(0, _STEEP[op], op not in ("Exp", "Sinh", "Cosh", "Tan")))


def convert(d: Draft, x: Tensor, dtype: Any, op: str = "Cast") -> Tensor:
    spread = x.spread
    if dtype.kind != "f":
        need(not spread.error)
        if x.dtype.kind == "f" and dtype != BOOL:  # Out of range, the result is undefined.
            need(dtype.kind == "i" and not spread.special and spread.bound < np.iinfo(dtype).max)
        spread = UNIT if dtype == BOOL else spread.rounded(dtype)
    elif dtype == FLOAT16 or spread.error:
        spread = spread.rounded(dtype)
    else:
        need(spread.bound < 1e38)
        if spread.bound > 2**24:  # It may be rounded up, past the limit of the type that it had.
            spread = replace(spread, bound=spread.bound * (1 + EPSILON))
    if op == "CastLike":
        return d.op(op, x, d.like(dtype, [d.dim()]), gives=dtype, spread=spread)
    return d.op(op, x, gives=dtype, spread=spread, to=code(dtype))


@step("Cast CastLike", 4)
def cast(d: Draft, op: str) -> None:
    x = d.pick()
    y = convert(d, x, x.dtype if d.chance(0.15) else d.dtype(ALL), op)
    if d.chance(0.3):
        y = convert(d, y, x.dtype, op)
        if d.allows("Identity") and d.chance(0.3):
            d.op("Identity", y)  # A body may read this, and after folding would read the Cast.


@step("ReduceSum ReduceMax ReduceMin ReduceMean ReduceProd ReduceL1 ReduceSumSquare")
@step("ReduceL2 ReduceLogSum ReduceLogSumExp")
def reduction(d: Draft, op: str) -> None:
    is_rounded = op in ("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
    x = d.pick(FLOATS if is_rounded else WIDE, range(1, 5), tame=op != "ReduceSum")
    axes = d.shuffled(x.rank)[: d.between(1, x.rank)]
    counts = [math.prod(shape[axis] for axis in axes) for shape in x.shapes]
    need(all(counts) or op in ("ReduceSum", "ReduceL1", "ReduceProd", "ReduceSumSquare"))
    spread, count = x.spread, max(*counts, 1)
    if op == "ReduceProd":
        need(count <= 6)
        for _ in range(count - 1):
            spread = (spread | UNIT) * (x.spread | UNIT)
        spread = (spread | UNIT).summed(1, x.dtype).rounded(x.dtype, count)
    elif op == "ReduceLogSum":
        need(spread.step >= 0.25 and spread.bound * count < 1000)
        spread = spread.through(0, 7, special=True)
    elif is_rounded:
        spread = spread.through(count, spread.bound * count + count)
    elif op not in ("ReduceMax", "ReduceMin"):
        spread = (spread * spread if op == "ReduceSumSquare" else spread).summed(count, x.dtype)
    keep = d.chance()
    [one] = d.fixed(1)
    dims = [one if at in axes else n for at, n in enumerate(x.dims) if keep or at not in axes]
    given = None if len(axes) == x.rank and d.chance() else [d.spelled(a, x.rank) for a in axes]
    d.op(op, x, dims=dims, spread=spread, axes=given, keepdims=int(keep))


@step("ArgMax ArgMin")
def position(d: Draft, op: str) -> None:
    x = d.pick(dtypes("f4 f8 i4"), range(1, 5), exact=True, tame=True, filled=True)
    axis, keep = d.between(0, x.rank - 1), d.between(0, 1)
    d.op(
        op,
        x,
        gives=INT64,
        dims=replaced(x.dims, axis, *d.fixed(1) * keep),
        spread=Spread(x.size),
        axis=d.spelled(axis, x.rank),
        keepdims=keep,
        select_last_index=d.between(0, 1) if d.opset >= 12 else None,
    )


@step("CumSum")
def running_sum(d: Draft, op: str) -> None:
    x = d.pick(WIDE if d.opset >= 14 else SINGLE, range(1, 5))
    axis = d.between(-x.rank, x.rank - 1)
    spread = x.spread.summed(max(x.dims[axis]), x.dtype)
    d.op(op, x, spread=spread, axis=axis, exclusive=d.between(0, 1), reverse=d.between(0, 1))
