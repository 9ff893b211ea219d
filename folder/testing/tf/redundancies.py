"""Runs of nodes that algebra can shorten, and runs that only look so."""

import numpy as np

from folder.testing.bounds import UNIT, require
from folder.testing.generator import BOOL, SINGLE, WIDE, Tensor, broadcast, is_static, replaced
from folder.testing.steps.arithmetic import combine, operand_pair
from folder.testing.tf.generator import TfGenerator, step


def _transposed(g: TfGenerator, x: Tensor, order: list[int]) -> Tensor:
    return g.like_numpy("Transpose", np.transpose, x, g.parameter(order))


def _with_constant(g: TfGenerator, op: str, x: Tensor) -> Tensor:
    dims = g.one_of([], [], g.broadcastable(x.dims))
    y = g.leaf(x.dtype, dims, g.one_of([0, 6], [6], [-2, 1, 2, 3]), constant=0.95)
    if op in ("Minimum", "Maximum"):
        return g.op(op, x, y, shapes=broadcast(x, y), bounds=x.bounds | y.bounds)
    return combine(g, op, *g.random.sample([x, y], 2))


@step("Mul AddV2 Minimum", 2)
def constants_in_a_row(g: TfGenerator, op: str) -> None:
    x = g.pick(WIDE, moderate=True)
    kin = {"Mul": ("Neg", "AddV2"), "AddV2": ("Sub", "Neg"), "Minimum": ("Maximum", "Relu")}[op]
    for _ in range(g.between(2, 4)):
        name = g.one_of(op, op, *kin)
        x = g.op(name, x) if name in ("Neg", "Relu") else _with_constant(g, name, x)


@step("LogicalNot", 2)
def negated_test(g: TfGenerator, op: str) -> None:
    x, y = operand_pair(g, WIDE, exact=True)
    name = g.one_of("Less", "GreaterEqual", "Equal")
    c = g.op(name, x, y, gives=BOOL, shapes=broadcast(x, y), bounds=UNIT)
    for _ in range(g.between(1, 2)):
        c = g.op(op, c)
    if g.chance():
        g.op("SelectV2", c, x, y, gives=x.dtype, bounds=x.bounds | y.bounds)


def _with_an_axis(g: TfGenerator, x: Tensor) -> Tensor:
    axis = g.between(0, x.rank - 1)
    at = g.parameter(g.axis(axis, x.rank))
    if (name := g.one_of("ConcatV2", "Sum", "Pad", "Softmax", "StridedSlice")) == "ConcatV2":
        return g.like_numpy(name, lambda a, b, _: np.concatenate([a, b], axis), x, x, at)
    if name == "Sum":
        kept, bounds = g.fixed(1) * g.chance(0.7), x.bounds.summed(x.size, x.dtype)
        dims = replaced(x.dims, axis, *kept)
        return g.op(name, x, at, dims=dims, bounds=bounds, keep_dims=bool(kept))
    if name == "Pad":
        margins = [[g.between(0, 1), g.between(0, 1)] for _ in x.dims]
        return g.like_numpy(name, np.pad, x, g.parameter(margins))
    if name == "Softmax":
        return g.op(name, x, bounds=x.bounds.through(2, 1 + x.size / 16))
    return _cut(g, x, axis, 0, 2)


def _cut(g: TfGenerator, x: Tensor, axis: int, start: int, end: int) -> Tensor:
    bounds = (g.constant(np.full(axis + 1, n, np.int32)) for n in (start, end, 1))
    index, whole = (*[slice(None)] * axis, slice(start, end)), 2**axis - 1
    return g.like_numpy(
        "StridedSlice", lambda a, *_: a[index], x, *bounds, begin_mask=whole, end_mask=whole
    )


@step("Transpose", 3)
def ops_between_transposes(g: TfGenerator, op: str) -> None:
    source = g.pick(SINGLE, range(2, 5), moderate=True, nonempty=True)
    order = g.shuffled(source.rank)
    x = _transposed(g, source, order)
    for _ in range(g.between(1, 3)):
        with g.attempt():
            require(x.rank == source.rank)
            x = _with_an_axis(g, x) if g.chance() else _with_constant(g, g.one_of("Mul", "Sub"), x)
    if x.rank == source.rank:
        _transposed(g, x, [order.index(axis) for axis in range(x.rank)])


@step("MatMul", 2)
def scaled_parts(g: TfGenerator, op: str) -> None:
    """Parts of one product, which may overlap."""
    x = g.pick(SINGLE, [2], moderate=True, nonempty=True)
    x = _transposed(g, x, [1, 0]) if g.chance(0.3) else x
    require(is_static(x.dims[1]))
    w = g.leaf(x.dtype, [x.dims[1], *g.fixed(6)], moderate=True, constant=0.95)
    bounds = (x.bounds * w.bounds).summed(x.dims[1][0], x.dtype)
    y = g.op(op, x, w, dims=[x.dims[0], w.dims[1]], bounds=bounds)
    for start in (0, g.one_of(3, 3, 2)):
        _with_constant(g, "Mul", _cut(g, y, 1, start, start + 3))
