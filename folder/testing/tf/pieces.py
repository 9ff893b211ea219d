"""Tensors that are cut and joined again, and tensors of one value."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from folder.testing.bounds import Bounds, require
from folder.testing.generator import INT32, WIDE, Tensor, is_static, replaced
from folder.testing.tf.generator import TfGenerator, step
from folder.testing.tf.movement import subscript

_RANKED = range(1, 4)


def _cut(g: TfGenerator, x: Tensor, axis: int, *bounds: int | None) -> Tensor:
    return subscript(g, x, [*[slice(None)] * axis, slice(*bounds)])


def _join(g: TfGenerator, parts: Sequence[Tensor], axis: int) -> Tensor:
    at, bounds = g.parameter(g.axis(axis, parts[0].rank)), parts[0].bounds | parts[-1].bounds
    return g.like_numpy(
        "ConcatV2", lambda *xs: np.concatenate(xs[:-1], axis), *parts, at, bounds=bounds
    )


@step("StridedSlice", 2)
def taken_apart(g: TfGenerator, op: str) -> None:
    """The parts may overlap or leave gaps, and be joined in any order."""
    x = g.pick(ranks=_RANKED)
    axis = g.between(0, x.rank - 1)
    edges = [None, *sorted(g.between(-1, 3) for _ in range(g.between(1, 2))), None]
    parts = [_cut(g, x, axis, 1 if g.chance(0.1) else a, b) for a, b in pairwise(edges)]
    if g.chance(0.6):
        _join(g, parts if g.chance(0.7) else parts[::-1], axis)


@step("ConcatV2", 2)
def cuts_of_a_join(g: TfGenerator, op: str) -> None:
    x = g.pick(ranks=_RANKED)
    axis = g.between(0, x.rank - 1)
    other = g.like(x.dtype, replaced(x.dims, axis, g.one_of(x.dims[axis], g.dim())))
    whole = _join(g, [x, other], axis)
    if g.chance(0.3):
        _join(g, [whole, x], axis)
    elif g.chance(0.3):
        operands = g.parameter(axis, INT32), whole
        g.like_numpy(
            "Split", lambda _, a: np.split(a, 2, axis), *operands, bounds=whole.bounds, num_split=2
        )
    else:
        edge = x.dims[axis][0] + g.one_of(0, 0, 1, -1)
        _cut(g, whole, axis, *g.one_of((None, edge), (edge, None), (1, edge)))


@step("GatherV2")
def rows(g: TfGenerator, op: str) -> None:
    x = g.pick(ranks=_RANKED, nonempty=True)
    axis = g.between(0, x.rank - 1)
    require(is_static(x.dims[axis]) and x.dims[axis][0] <= 4)
    for at in range(x.dims[axis][0]):
        operands = x, g.parameter(at), g.parameter(axis)
        row = g.like_numpy(op, lambda a, i, _: np.take(a, i, axis), *operands)
        if g.chance(0.3):
            g.like_numpy("ExpandDims", lambda a, _: np.expand_dims(a, axis), row, operands[2])


@step("Fill")
def one_value_everywhere(g: TfGenerator, op: str) -> None:
    x = g.pick(WIDE, _RANKED, moderate=True)
    like = x if g.chance(0.7) else g.pick(ranks=[1])
    [name] = g.node("Shape", like)
    sizes = [np.array(shape, INT32) for shape in like.shapes]
    shape = g.tensor(name, INT32, [each.shape for each in sizes], Bounds.of(sizes), sizes)
    value = g.constant(g.between(0, 2), x.dtype)
    y = g.result(g.node(op, shape, value)[0], x.dtype, like.shapes, value.bounds)
    y = subscript(g, y, [None]) if g.chance(0.3) else y
    y = g.like_numpy("Neg", np.negative, y) if g.chance() else y
    g.like_numpy("AddV2", np.add, x, y, bounds=(x.bounds + y.bounds).rounded(x.dtype))
