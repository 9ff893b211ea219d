"""Ops that rearrange elements, with constant parameters. Many are no-ops, or nearly."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from folder.testing.bounds import Bounds, Rejected, require
from folder.testing.generator import INT32, WIDE, Tensor, is_static, replaced
from folder.testing.steps.near_misses import exported
from folder.testing.tf.generator import TfGenerator, output_names, step

_RANKED = range(1, 5)
_UNIQUE = ("Placeholder", "Exit")
"""A copy of one of these would need a feed, or a Switch, of its own."""


@step("Identity", 3)
@step("Snapshot StopGradient PreventGradient")
def copy(g: TfGenerator, op: str) -> None:
    g.like_numpy(op, lambda x: x, g.pick())


@step("IdentityN")
def copies(g: TfGenerator, op: str) -> None:
    xs = [g.pick() for _ in range(g.between(1, 3))]
    node = g.add(op, [x.name for x in xs], T=tuple(x.dtype for x in xs))
    for name, x in zip(output_names(node, len(xs)), xs):
        g.result(name, x.dtype, x.shapes, x.bounds)


def _transpose(g: TfGenerator, x: Tensor) -> Tensor:
    return g.like_numpy("Transpose", np.transpose, x, g.parameter(g.shuffled(x.rank)))


def _expand_dims(g: TfGenerator, x: Tensor) -> Tensor:
    axis = g.parameter(g.between(-x.rank - 1, x.rank))
    return g.like_numpy("ExpandDims", lambda a, at: np.expand_dims(a, int(at)), x, axis)


def _squeeze(g: TfGenerator, x: Tensor) -> Tensor:
    ones = [g.axis(axis, x.rank) for axis, size in enumerate(x.dims) if set(size) == {1}]
    axes = tuple(g.random.sample(ones, g.between(0, len(ones))))
    return g.like_numpy("Squeeze", lambda a: np.squeeze(a, axes or None), x, squeeze_dims=axes)


def _reshape(g: TfGenerator, x: Tensor) -> Tensor:
    target = [size[0] if is_static(size) else -1 for size in x.dims] + [1] * g.between(0, 1)
    if g.chance(0.7):
        g.random.shuffle(target)
    if len(target) > 1 and g.chance():
        target[:2] = [-1 if -1 in target[:2] or g.chance(0.3) else math.prod(target[:2])]
    return g.like_numpy("Reshape", np.reshape, x, g.parameter(target))


_VIEWS = {"Transpose": _transpose, "Reshape": _reshape}
_VIEWS |= {"ExpandDims": _expand_dims, "Squeeze": _squeeze}


@step(" ".join(_VIEWS), 4)
def views(g: TfGenerator, op: str) -> None:
    x = _VIEWS[op](g, g.pick())
    for _ in range(g.one_of(0, 0, 1, 2, 3)):
        with g.attempt():
            x = _VIEWS[g.one_of(op, g.one_of(*_VIEWS))](g, x)


def _union(xs: Sequence[Tensor]) -> Bounds:
    return reduce(or_, (x.bounds for x in xs))


@step("ConcatV2", 4)
def concat(g: TfGenerator, op: str) -> None:
    x = g.pick(ranks=_RANKED)
    axis, parts = g.between(0, x.rank - 1), [x]
    for _ in range(g.between(1, 3)):
        size = g.one_of(x.dims[axis], g.dim(), g.dim(), *g.fixed(0))
        parts.insert(g.between(0, 1), g.like(x.dtype, replaced(x.dims, axis, size)))
    at = g.parameter(g.axis(axis, x.rank))
    g.like_numpy(op, lambda *xs: np.concatenate(xs[:-1], axis), *parts, at, bounds=_union(parts))


@step("Pack", 3)
def pack(g: TfGenerator, op: str) -> None:
    x = g.pick()
    parts = [x, *(g.like(x.dtype, x.dims) for _ in range(g.between(0, 2)))]
    axis = g.between(-x.rank - 1, x.rank)
    g.like_numpy(op, lambda *xs: np.stack(xs, axis), *parts, bounds=_union(parts), axis=axis)


@step("Unpack Split SplitV", 2)
def split(g: TfGenerator, op: str) -> None:
    x = g.pick(ranks=_RANKED)
    axis, count = g.between(-x.rank, x.rank - 1), g.between(1, 3)
    size = x.dims[axis]
    if op == "Unpack":
        require(is_static(size) and 0 < size[0] <= 4)
        g.like_numpy(op, lambda a: list(np.moveaxis(a, axis, 0)), x, axis=axis, num=size[0])
    elif op == "Split":
        operands = g.parameter(axis, INT32), x
        g.like_numpy(
            op, lambda _, a: np.split(a, count, axis), *operands, bounds=x.bounds, num_split=count
        )
    else:
        cuts = sorted(g.between(0, min(size)) for _ in range(count - 1))
        sizes = np.diff([0, *cuts, size[0]])
        sizes[-1] = sizes[-1] if is_static(size) and g.chance() else -1
        require(count > 1 or sizes[0] >= 0)  # TensorFlow refuses a -1 that stands alone.
        # TensorFlow's shape inference takes an axis that is fed for the last one.
        others = g.parameter(sizes), g.constant(np.array(axis, INT32))
        g.like_numpy(op, lambda a, *_: np.split(a, cuts, axis), x, *others, num_split=count)


def window(a: Any, begin: Any, size: Any) -> Any:
    """TensorFlow's Slice, which does not clamp."""
    ends = np.where(size == -1, a.shape, begin + size)
    require(((begin >= 0) & (begin <= ends) & (ends <= a.shape)).all())
    return a[tuple(map(slice, begin, ends))]


@step("Slice", 3)
def plain_slice(g: TfGenerator, op: str) -> None:
    x, dtype = g.pick(ranks=_RANKED), g.index_type()
    begin = [g.one_of(0, g.between(0, min(size))) for size in x.dims]
    rests = [min(size) - at for size, at in zip(x.dims, begin)]
    sizes = [g.one_of(-1, rest, g.between(0, rest)) for rest in rests]
    g.like_numpy(op, window, x, g.parameter(begin, dtype), g.parameter(sizes, dtype))


def subscript(g: TfGenerator, x: Tensor, index: Sequence[Any]) -> Tensor:
    """x[index], as `tf.Tensor.__getitem__` spells it."""
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    rows = []
    for at, item in enumerate(index):
        if isinstance(item, slice):
            rows.append((item.start or 0, item.stop or 0, item.step or 1))
            masks["begin"] |= (item.start is None) << at
            masks["end"] |= (item.stop is None) << at
        elif isinstance(item, int):
            rows.append((item, item + 1, 1))
            masks["shrink_axis"] |= 1 << at
        else:
            rows.append((0, 0, 1))
            masks["new_axis" if item is None else "ellipsis"] |= 1 << at
    dtype = g.index_type()
    operands = [g.parameter(column, dtype) for column in zip(*rows)]
    attrs: Any = {f"{name}_mask": mask for name, mask in masks.items()}
    return g.like_numpy("StridedSlice", lambda a, *_: a[tuple(index)], x, *operands, **attrs)


@step("StridedSlice", 7)
def strided_slice(g: TfGenerator, op: str) -> None:
    def item() -> Any:
        start, stop = (g.one_of(None, None, g.between(-4, 4)) for _ in range(2))
        cut = slice(start, stop, g.one_of(1, 1, 1, 2, -1, -2))
        return g.one_of(cut, cut, slice(None), g.between(-2, 1), None)

    x = g.pick(ranks=_RANKED)
    for _ in range(g.one_of(1, 1, 2)):
        index = [item() for _ in range(g.between(1, x.rank))]
        if g.chance(0.3):
            index.insert(g.between(0, len(index)), ...)
        x = subscript(g, x, index)


@step("Pad PadV2 MirrorPad")
def pad(g: TfGenerator, op: str) -> None:
    x = g.pick(WIDE, _RANKED, nonempty=op == "MirrorPad")
    amounts = g.array(INT32, (x.rank, 2), g.one_of([0], [0, 0, 1, 2], [0, 1]))
    widths, bounds = g.parameter(amounts), x.bounds | Bounds(2)
    if op == "MirrorPad":
        mode: Any = g.one_of("reflect", "symmetric")
        require(all(max(pair) + (mode == "reflect") <= min(n) for pair, n in zip(amounts, x.dims)))
        g.like_numpy(op, lambda a, by: np.pad(a, by, mode), x, widths, mode=mode.upper())
    else:
        value = g.one_of(0, 2) if op == "PadV2" else 0
        operands = [x, widths, *([g.constant(value, x.dtype)] if op == "PadV2" else [])]
        g.like_numpy(
            op, lambda a, by, *_: np.pad(a, by, constant_values=value), *operands, bounds=bounds
        )


@step("Tile", 2)
def tile(g: TfGenerator, op: str) -> None:
    x = g.pick(WIDE, _RANKED)
    g.like_numpy(op, np.tile, x, g.parameter([g.one_of(1, 1, 1, 1, 2, 3, 0) for _ in x.dims]))


@step("ReverseV2")
def reverse(g: TfGenerator, op: str) -> None:
    x = g.pick(WIDE, _RANKED)
    axes = [g.axis(axis, x.rank) for axis in g.shuffled(x.rank)[: g.between(0, 2)]]
    g.like_numpy(op, lambda a, _: np.flip(a, tuple(axes)), x, g.parameter(axes))


@step("GatherV2", 3)
def gather(g: TfGenerator, op: str) -> None:
    x = g.pick(ranks=_RANKED)
    axis = g.between(-x.rank, x.rank - 1)
    require(least := min(x.dims[axis]))
    indices = g.leaf(g.index_type(), [g.dim() for _ in range(g.between(0, 2))], range(least))
    g.like_numpy(op, lambda a, at, _: np.take(a, at, axis), x, indices, g.parameter(axis))


@step("OneHot")
def one_hot(g: TfGenerator, op: str) -> None:
    depth, dtype = g.between(1, 4), g.dtype(WIDE)
    indices = g.leaf(g.index_type(), [g.dim() for _ in range(g.between(0, 2))], range(-1, 5))
    axis = g.one_of(-1, g.between(0, indices.rank))
    dims = indices.dims
    dims.insert(indices.rank if axis < 0 else axis, *g.fixed(depth))
    others = g.parameter(depth, INT32), g.constant(3, dtype), g.constant(1, dtype)
    g.op(op, indices, *others, gives=dtype, dims=dims, bounds=Bounds(3), axis=axis)


@step("Identity", 4)
def duplicate(g: TfGenerator, op: str) -> None:
    """A node or a constant for the second time."""
    copyable = {node.name: node for node in g.nodes if not node.op.startswith(_UNIQUE)}
    x = g.find(lambda x: x.name in copyable)
    if x is None:
        raise Rejected
    node = type(copyable[x.name])()
    node.CopyFrom(copyable[x.name])
    node.name = g.name(node.op)
    g.nodes.append(node)
    g.add_to_pool(replace(x, name=node.name, tag=x.tag + 1))


step("Identity", 3)(exported)


@step("Identity", 2)
def unused_input(g: TfGenerator, op: str) -> None:
    require(g.model.hazards.interface_quirks)
    g.pool.remove(g.leaf(g.dtype(), [g.dim()], constant=0))
