"""Arithmetic on dims as exporters write it, and the ops that take its results."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from folder.testing.draft import (
    BOOL,
    FLOATS,
    INT32,
    INT64,
    WIDE,
    Draft,
    Size,
    Tensor,
    broadcast,
    code,
    is_static,
    replaced,
)
from folder.testing.spreads import Spread, need
from folder.testing.steps.catalog import step
from folder.testing.steps.movement import TILED, reshaped, slice_length

_RANKED = range(1, 5)
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum},
    **{"Min": np.minimum, "Mod": np.mod, "Div": lambda a, b: np.trunc(a / b).astype(a.dtype)},
}
_COMPARISONS = {"Equal": np.equal, "Less": np.less, "Greater": np.greater}


def _known(d: Draft, name: str, results: Sequence[Any]) -> Tensor:
    arrays = list(map(np.asarray, results))
    spread, shapes = Spread.of(arrays), [array.shape for array in arrays]
    need(spread.bound <= 10_000)
    return d.offer(d.tensor(name, arrays[0].dtype, shapes, spread, arrays))


def _follow(d: Draft, op: str, function: Callable[..., Any], *xs: Tensor, **more: Any) -> Tensor:
    """A node whose contents are worked out for each feed."""
    [name] = d.node(op, *xs, **more)
    return _known(d, name, list(map(function, *(x.known or () for x in xs))))


def values(x: Tensor) -> Size:
    return tuple(int(array.item()) for array in x.known or ())


def _subject(d: Draft, among: Any = TILED) -> Tensor:
    """A tensor with a dynamic dim, if the model has any."""
    found = d.find(lambda x: x.dtype in among and x.rank < 5 and not all(map(is_static, x.dims)))
    return found or d.leaf(d.dtype(among), [d.dim(dynamic=0.6) for _ in range(d.between(1, 3))])


def shape_of(d: Draft, x: Tensor, start: int | None = None, end: int | None = None) -> Tensor:
    [name] = d.node("Shape", x, start=start, end=end)
    return _known(d, name, [np.array(shape[start:end], INT64) for shape in x.shapes])


def dim_of(d: Draft, x: Tensor, axis: int) -> Tensor:
    """Like all sizes here, a vector of one element."""
    way = d.between(0, 3)
    if way == 0 and d.opset >= 15:
        return shape_of(d, x, d.spelled(axis, x.rank), axis + 1)
    shape, index = shape_of(d, x), d.spelled(axis, x.rank)
    if way == 1:
        return _follow(d, "Slice", lambda s: s[[axis]], shape, starts=[index], ends=[axis + 1])
    if way == 2:
        return _follow(d, "Gather", np.take, shape, d.constant([index], INT64))
    scalar = _follow(d, "Gather", np.take, shape, d.constant(index, INT64))
    return _follow(d, "Unsqueeze", np.atleast_1d, scalar, axes=[0])


def _apply(d: Draft, op: str, a: Tensor, b: Tensor) -> Tensor:
    need(op not in ("Max", "Min") or d.opset >= 12)
    need(op not in ("Div", "Mod") or all(values(b)))
    if op == "Mod" and d.chance():
        return _follow(d, op, np.fmod, a, b, fmod=1)
    return _follow(d, op, _ARITHMETIC[op], a, b)


def _is_size(x: Tensor) -> bool:
    return x.dtype == INT64 and bool(x.known) and set(x.shapes) == {(1,)} and x.spread.bound < 50


def size(d: Draft, x: Tensor, depth: int = 2) -> Tensor:
    """An expression of dims, mostly those of `x`. It may be negative."""
    if not depth or d.chance(0.3):
        if d.chance(0.25) and (found := d.find(_is_size)):
            return found
        x = x if d.chance(0.8) else _subject(d)
        return dim_of(d, x, d.between(0, x.rank - 1))
    a = size(d, x, depth - 1)
    b = size(d, x, depth - 1) if d.chance(0.35) else d.constant([d.one_of(1, 2, 2, 3, -1, -2, 0)])
    way = d.between(0, 9)
    if way == 0:
        narrow = _follow(d, "Cast", lambda n: n.astype(INT32), a, to=code(INT32))
        return _follow(d, "Cast", lambda n: n.astype(INT64), narrow, to=code(INT64))
    if way == 1:
        return _follow(d, "Where", np.where, _compare(d, a, b), a, b)
    if way == 2:
        return _follow(d, *d.one_of(("Neg", np.negative), ("Abs", np.abs)), a)
    return _apply(d, d.one_of(*_ARITHMETIC), *((a, b) if d.chance(0.8) else (b, a)))


def _compare(d: Draft, a: Tensor, b: Tensor) -> Tensor:
    op = d.one_of(*_COMPARISONS) if d.opset >= 9 else "Equal"
    return _follow(d, op, _COMPARISONS[op], a, b)


def condition(d: Draft) -> Tensor:
    """A truth that is known for each feed: a constant, an input, or a test of sizes."""
    if d.chance(0.6):
        return d.leaf(BOOL, [], [False, True], constant=0.5)
    x = _subject(d)
    return _compare(
        d, size(d, x, 1), size(d, x, 0) if d.chance() else d.constant([d.between(0, 2)])
    )


def vector(d: Draft, parts: Sequence[Tensor | int]) -> Tensor:
    tensors = [d.constant([part], INT64) if isinstance(part, int) else part for part in parts]
    return _follow(d, "Concat", lambda *arrays: np.concatenate(arrays), *tensors, axis=0)


def _lists(x: Tensor) -> list[Any]:
    return [tuple(array.tolist()) for array in x.known or ()]


@step("Shape", 6)
def sizes(d: Draft, op: str) -> None:
    x, way = _subject(d), d.between(0, 5)
    if way == 0:
        _known(d, d.node("Size", x)[0], [np.int64(math.prod(shape)) for shape in x.shapes])
    elif way == 1:
        _follow(d, "ReduceProd", lambda s: s.prod(keepdims=True), shape_of(d, x))
    elif way == 2:
        shape_of(d, d.pick(), *(d.between(-5, 5) for _ in range(2 * (d.opset >= 15))))
    elif way == 3:
        _compare(d, size(d, x), size(d, x))
    else:
        size(d, x, 3)


@step("Reshape", 10)
def computed_reshape(d: Draft, op: str) -> None:
    original = x = _subject(d)
    order = d.shuffled(x.rank) if d.chance(0.3) else range(x.rank)
    parts: list[Tensor | int] = []
    for axis in order:
        static = is_static(x.dims[axis]) and d.chance(0.7)
        part = d.constant([x.dims[axis][0]], INT64) if static else dim_of(d, x, axis)
        if parts and isinstance(parts[-1], Tensor) and d.chance(0.3):
            parts[-1] = _apply(d, "Mul", parts[-1], part)
        elif all(n % 2 == 0 for n in x.dims[axis]) and d.chance(0.4):
            parts += [_apply(d, "Div", part, d.constant([2])), 2]
        else:
            parts.append(0 if axis == len(parts) and d.chance(0.15) else part)
    if d.chance(0.2):
        parts.insert(d.between(0, len(parts)), 1)
    if d.chance(0.3):
        parts[d.between(0, len(parts) - 1)] = -1
    if d.chance(0.3):
        x = d.like(d.dtype(), x.dims)
    targets = [vector(d, parts)]
    if d.chance(0.3):
        targets.append(shape_of(d, original))
    for target in targets:
        allowzero = d.opset >= 14 and d.chance(0.4)
        shapes = [reshaped(*pair, allowzero) for pair in zip(x.shapes, _lists(target))]
        x = d.op(op, x, target, shapes=shapes, allowzero=int(allowzero) or None)


@step("Expand", 6)
def computed_expand(d: Draft, op: str) -> None:
    source = _subject(d)
    x = d.like(d.dtype(TILED), d.narrowed(source.dims)) if d.chance(0.7) else source
    filler = d.one_of(1, -1)
    parts = [dim_of(d, source, at) if d.chance(0.7) else filler for at in range(source.rank)]
    target = vector(d, [d.between(1, 2)] * d.between(0, 1) + parts)
    if filler == -1:  # PyTorch's spelling of "as it is".
        ones = filled(d, shape_of(d, target), np.array([1], INT64))
        minus = _follow(d, "Mul", np.multiply, ones, d.constant(-1, INT64))
        target = _follow(
            d, "Where", np.where, _follow(d, "Equal", np.equal, target, minus), ones, target
        )
    d.op(op, x, target, shapes=broadcast(x, _lists(target)))


@step("Expand", 2)
def expand(d: Draft, op: str) -> None:
    x = d.pick(TILED)
    target = [d.between(1, 3) if set(n) == {1} else n[0] if is_static(n) else 1 for n in x.dims]
    target = d.one_of(target, target[1:], [d.between(1, 2), *target])
    d.op(op, x, shapes=broadcast(x, [tuple(target)] * d.model.feeds), shape=target)


def filled(d: Draft, shape: Tensor, value: Any) -> Tensor:
    need(all(min(each, default=0) >= 0 and math.prod(each) < 500 for each in _lists(shape)))
    proto = numpy_helper.from_array(value)
    return _follow(d, "ConstantOfShape", lambda s: np.full(s, value[0]), shape, value=proto)


@step("ConstantOfShape", 3)
def computed_fill(d: Draft, op: str) -> None:
    x = _subject(d)
    shape = shape_of(d, x) if d.chance() else vector(d, [size(d, x), d.between(0, 3)])
    filled(d, shape, np.array([d.between(0, 2)], d.dtype()))


@step("Tile", 2)
def computed_tile(d: Draft, op: str) -> None:
    x = d.pick(TILED, _RANKED)
    repeats = vector(d, [size(d, x, 1) if d.chance(0.4) else 1 for _ in range(x.rank)])
    need(min(map(min, _lists(repeats))) >= 0)
    shapes = [tuple(map(int, np.multiply(*pair))) for pair in zip(x.shapes, _lists(repeats))]
    d.op(op, x, repeats, shapes=shapes)


def scalar(d: Draft, x: Tensor) -> Tensor:
    return _follow(d, "Squeeze", np.squeeze, x, axes=[0])


@step("Range", 4)
def computed_range(d: Draft, op: str) -> None:
    x = _subject(d)
    start, limit = (
        scalar(d, size(d, x, 1)) if d.chance(odds) else d.constant(d.between(0, 4), INT64)
        for odds in (0.3, 0.8)
    )
    operands = [start, limit, d.constant(d.one_of(1, 1, 2, -1, -2), INT64)]
    if (dtype := d.one_of(INT64, d.dtype(WIDE))) != INT64:
        operands = [
            _follow(d, "Cast", lambda n: n.astype(dtype), n, to=code(dtype)) for n in operands
        ]
    _follow(d, op, lambda *numbers: np.arange(*numbers, dtype=dtype), *operands)


@step("Slice", 5)
def computed_slice(d: Draft, op: str) -> None:
    source = _subject(d)
    x = source if d.chance(0.6) else d.pick(ranks=_RANKED)
    axis, stride = d.between(0, x.rank - 1), d.one_of(1, 1, 1, 2, -1)
    start = size(d, source, 1) if d.chance(0.4) else d.constant([d.one_of(0, 0, 1, -1)], INT64)
    end = size(d, source) if d.chance(0.8) else d.constant([stride * 2**40], INT64)
    cuts = zip(x.dims[axis], values(start), values(end))
    dims = replaced(x.dims, axis, tuple(slice_length(*cut, stride) for cut in cuts))
    d.op(op, x, dims=dims, starts=start, ends=end, axes=[axis], steps=[stride])


@step("Pad", 2)
def computed_pad(d: Draft, op: str) -> None:
    x = _subject(d, FLOATS)
    axis, amount = d.between(0, x.rank - 1), size(d, x)
    need(min(values(amount)) >= 0)
    zeros: list[Tensor | int] = [0] * (2 * x.rank)
    pads = vector(d, replaced(zeros, axis + x.rank * d.between(0, 1), amount))
    padded = tuple(n + more for n, more in zip(x.dims[axis], values(amount)))
    d.op(op, x, dims=replaced(x.dims, axis, padded), pads=pads)
