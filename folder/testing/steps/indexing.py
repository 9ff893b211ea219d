"""Ops that take positions, or give them."""

from typing import Any

import numpy as np

from folder.testing.draft import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    SINGLE,
    WIDE,
    Draft,
    Size,
    Tensor,
    dtypes,
    is_static,
    replaced,
)
from folder.testing.spreads import Spread, need
from folder.testing.steps.catalog import step

_RANKED = range(1, 5)


def _positions(d: Draft, size: Size, dims: list[Size], *, wide: bool = False) -> Tensor:
    need(min(size))
    lowest = -min(size) if d.opset >= 11 else 0
    return d.leaf(INT64 if wide else d.one_of(INT64, INT32), dims, range(lowest, min(size)))


@step("Gather", 3)
def gather(d: Draft, op: str) -> None:
    x = d.pick(ranks=_RANKED)
    axis = d.between(0, x.rank - 1)
    indices = _positions(d, x.dims[axis], [d.dim() for _ in range(d.between(0, 2))])
    d.op(op, x, indices, dims=replaced(x.dims, axis, *indices.dims), axis=d.spelled(axis, x.rank))


@step("GatherElements")
def gather_elements(d: Draft, op: str) -> None:
    x = d.pick(ranks=_RANKED, filled=True)
    axis = d.between(0, x.rank - 1)
    indices = _positions(d, x.dims[axis], replaced(x.dims, axis, d.dim()))
    d.op(op, x, indices, shapes=indices.shapes, axis=d.spelled(axis, x.rank))


@step("GatherND")
def gather_nd(d: Draft, op: str) -> None:
    x = d.pick(ranks=_RANKED, filled=True)
    depth, count = d.between(1, x.rank), d.dim(filled=True)
    indices = _positions(d, min(x.dims[:depth], key=min), [count, *d.fixed(depth)], wide=True)
    d.op(op, x, indices, dims=[count, *x.dims[depth:]])


@step("ScatterElements ScatterND")
def scatter(d: Draft, op: str) -> None:
    """No place is written twice, since the order of writes is not defined."""
    x = d.pick(WIDE, _RANKED, tame=True, filled=True)
    axis = d.between(0, x.rank - 1) if op == "ScatterElements" else 0
    if op == "ScatterND":
        rows = d.shuffled(min(x.dims[0]))[: d.between(1, 3)]
        indices, dims = d.constant([[row] for row in rows], INT64), d.fixed(len(rows))
    else:
        indices = _positions(d, x.dims[axis], replaced(x.dims, axis, *d.fixed(1)))
        dims = d.fixed(1)
    updates = d.like(x.dtype, replaced(x.dims, axis, *dims), tame=True)
    reduction = d.one_of(None, "add", "max" if d.opset >= 18 else None) if d.opset >= 16 else None
    spread = (x.spread + updates.spread).rounded(x.dtype)
    d.op(op, x, indices, updates, spread=spread, axis=axis or None, reduction=reduction)


@step("TopK")
def top(d: Draft, op: str) -> None:
    x = d.pick(WIDE if d.opset >= 11 else SINGLE, _RANKED, exact=True, tame=True, filled=True)
    axis = d.between(0, x.rank - 1)
    count = d.between(1, min(x.dims[axis]))
    more = {"K": [count]} if d.opset >= 10 else {"k": count}
    largest = d.between(0, 1) if d.opset >= 11 else None
    values, indices = d.node(op, x, count=2, axis=axis, largest=largest, **more)
    shapes = d.shapes(replaced(x.dims, axis, *d.fixed(count)))
    d.result(values, x.dtype, shapes, x.spread)
    d.result(indices, INT64, shapes, Spread(x.size))


@step("OneHot")
def one_hot(d: Draft, op: str) -> None:
    depth = d.between(1, 4)
    [size] = d.fixed(depth)
    indices = _positions(d, size, [d.dim(filled=True) for _ in range(d.between(1, 2))], wide=True)
    axis, dtype = d.between(0, indices.rank), d.dtype((FLOAT32, INT64))
    dims = [*indices.dims[:axis], size, *indices.dims[axis:]]
    operands = d.constant(depth, INT64), d.constant([1, 3], dtype)
    d.op(op, indices, *operands, gives=dtype, dims=dims, spread=Spread(3), axis=axis)


@step("NonZero")
def non_zero(d: Draft, op: str) -> None:
    x = d.pick(dtypes("? f4 i4 i8 u1"), _RANKED, fits=lambda x: x.known)
    counts = tuple(int(np.count_nonzero(array)) for array in x.known or ())
    d.op(op, x, gives=INT64, dims=[*d.fixed(x.rank), counts], spread=Spread(x.size))


@step("Compress")
def compress(d: Draft, op: str) -> None:
    x = d.pick(ranks=_RANKED)
    axis = d.between(0, x.rank - 1)
    mask = d.leaf(BOOL, [x.dims[axis]])
    counts = tuple(int(array.sum()) for array in mask.known or ())
    d.op(op, x, mask, dims=replaced(x.dims, axis, counts), axis=d.spelled(axis, x.rank))


@step("Unique")
def unique(d: Draft, op: str) -> None:
    def fits(x: Any) -> bool:  # The spec does not say which of 0.0 and -0.0 stands for both.
        return bool(x.known) and all(len(set(np.signbit(a[a == 0]))) < 2 for a in x.known)

    x = d.pick(dtypes("f4 i8 i1"), _RANKED, tame=True, filled=True, fits=fits)
    d.op(op, x, dims=[tuple(len(np.unique(array)) for array in x.known or ())])


@step("ReverseSequence")
def reverse(d: Draft, op: str) -> None:
    x = d.pick(WIDE, range(2, 5), filled=True)
    time = d.between(0, 1)
    lengths = d.leaf(INT64, [x.dims[1 - time]], range(1, min(x.dims[time]) + 1))
    d.op(op, x, lengths, time_axis=time, batch_axis=1 - time)


def _split_into_sequence(d: Draft, x: Tensor) -> tuple[str, list[Tensor]]:
    axis = d.between(0, x.rank - 1)
    size, keep = x.dims[axis], d.between(0, 1)
    need(is_static(size) and size[0])
    chunk = d.one_of(None, 1, 2)
    sizes = [min(chunk or 1, size[0] - at) for at in range(0, size[0], chunk or 1)]
    keep = 1 if chunk else keep
    split = d.one_of(chunk, sizes) if chunk else None
    [name] = d.node("SplitToSequence", x, axis=axis, split=split, keepdims=keep)
    dims = (replaced(x.dims, axis, *d.fixed(n) * keep) for n in sizes)
    return name, [d.tensor("", x.dtype, d.shapes(each), x.spread) for each in dims]


@step("SequenceConstruct SplitToSequence SequenceEmpty", 2)
def sequence(d: Draft, op: str) -> None:
    x = d.pick(WIDE, _RANKED)
    if op == "SplitToSequence":
        name, items = _split_into_sequence(d, x)
    elif op == "SequenceConstruct":
        items = [x, *(d.like(x.dtype, x.dims) for _ in range(d.between(0, 2)))]
        [name] = d.node(op, *items)
    else:
        [name], items = d.node(op, dtype=x.info().type.tensor_type.elem_type), []
    for _ in range(d.one_of(0, 0, 1, 2) + (not items)):
        at = d.one_of(None, d.between(-len(items), max(len(items) - 1, 0)))
        if len(items) > 1 and d.chance(0.4):
            [name] = d.node("SequenceErase", name, position=at)
            items.pop(-1 if at is None else at)
        else:
            item = d.like(x.dtype, (items or [x])[0].dims)
            [name] = d.node("SequenceInsert", name, item, position=at)
            items.insert(len(items) if at is None else at, item)
    for _ in range(d.between(1, 3)):
        _read_sequence(d, name, items)


def _read_sequence(d: Draft, name: str, items: list[Tensor]) -> None:
    op = d.one_of("SequenceAt", "SequenceAt", "SequenceLength", "ConcatFromSequence")
    if op == "SequenceLength":
        d.result(d.node(op, name)[0], INT64, d.shapes([]), Spread(len(items)))
        return
    item = items[at := d.between(-len(items), len(items) - 1)]
    if op == "SequenceAt":
        d.result(d.node(op, name, position=at)[0], item.dtype, item.shapes, item.spread)
        return
    spread, stacks = item.spread, d.between(0, 1)
    for other in items:
        need(other.shapes == item.shapes)
        spread |= other.spread
    axis, dims = d.between(0, item.rank - 1 + stacks), item.dims
    dims[axis:axis] = d.fixed(1) * stacks
    dims[axis] = tuple(n * len(items) for n in dims[axis])
    d.result(d.node(op, name, axis=axis, new_axis=stacks)[0], item.dtype, d.shapes(dims), spread)
