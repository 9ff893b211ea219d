"""Ops that rearrange elements, with constant parameters. Many are no-ops, or nearly."""

import math
from collections.abc import Sequence

import numpy as np

from folder.testing.draft import (
    FLOATS,
    INT64,
    SINGLE,
    WIDE,
    Draft,
    Shape,
    Tensor,
    dtypes,
    is_static,
    replaced,
    sizewise,
)
from folder.testing.spreads import Spread, need
from folder.testing.steps.catalog import step

TILED = dtypes("f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 ?")
_RANKED = range(1, 5)
_LAST = 2**63 - 1


@step("Identity Dropout", 2)
def copy(d: Draft, op: str) -> None:
    d.op(op, d.pick() if op == "Identity" else d.pick(SINGLE))


def permute(d: Draft, x: Tensor) -> Tensor:
    order = d.shuffled(x.rank) if x.rank and d.chance(0.85) else None
    dims = [x.dims[axis] for axis in order] if order else x.dims[::-1]
    return d.op("Transpose", x, dims=dims, perm=order)


def _unsqueeze(d: Draft, x: Tensor) -> Tensor:
    rank = x.rank + d.between(1, 2)
    axes, rest = d.shuffled(rank)[x.rank :], iter(x.dims)
    dims = [d.fixed(1)[0] if axis in axes else next(rest) for axis in range(rank)]
    return d.op("Unsqueeze", x, dims=dims, axes=[d.spelled(axis, rank) for axis in axes])


def _squeeze(d: Draft, x: Tensor) -> Tensor:
    ones = [axis for axis, size in enumerate(x.dims) if set(size) == {1}]
    if d.chance(0.2) and all(is_static(size) for size in x.dims):
        return d.op("Squeeze", x, dims=[size for size in x.dims if set(size) != {1}])
    axes = d.random.sample(ones, d.between(1, len(ones)))
    axes = axes if d.opset >= 11 else sorted(axes)  # Or ONNX's own inference goes wrong.
    dims = [size for axis, size in enumerate(x.dims) if axis not in axes]
    return d.op("Squeeze", x, dims=dims, axes=[d.spelled(axis, x.rank) for axis in axes])


def _flatten(d: Draft, x: Tensor) -> Tensor:
    need(x.rank and (d.opset >= 9 or x.dtype.kind == "f"))
    axis = d.between(0, x.rank)
    shapes: list[Shape] = [(math.prod(s[:axis]), math.prod(s[axis:])) for s in x.shapes]
    return d.op(
        "Flatten", x, shapes=shapes, axis=axis if axis == x.rank else d.spelled(axis, x.rank)
    )


def reshaped(shape: Shape, target: Sequence[int], allowzero: bool) -> Shape:
    need(allowzero or 0 not in target[len(shape) :])
    sizes = [shape[at] if n == 0 and not allowzero else n for at, n in enumerate(target)]
    if -1 in sizes:
        need(sizes.count(-1) == 1 and all(sizes))
        sizes[sizes.index(-1)] = math.prod(shape) // -math.prod(sizes)
    need(math.prod(sizes) == math.prod(shape))
    return tuple(sizes)


def _reshape(d: Draft, x: Tensor) -> Tensor:
    copied = d.between(0, x.rank)
    rest = [size[0] if is_static(size) else -1 for size in x.dims[copied:]]
    rest += [1] * d.between(0, 1)
    d.random.shuffle(rest)
    if len(rest) > 1 and d.chance():
        rest[:2] = [-1 if -1 in rest[:2] or d.chance(0.3) else rest[0] * rest[1]]
    target = [0] * copied + rest
    allowzero = d.opset >= 14 and (not copied or not any(map(all, x.shapes))) and d.chance()
    shapes = [reshaped(shape, target, allowzero) for shape in x.shapes]
    return d.op("Reshape", x, shapes=shapes, shape=target, allowzero=int(allowzero) or None)


_VIEWS = {"Transpose": permute, "Reshape": _reshape, "Unsqueeze": _unsqueeze}
_VIEWS |= {"Squeeze": _squeeze, "Flatten": _flatten}


@step(" ".join(_VIEWS), 3)
def views(d: Draft, op: str) -> None:
    x = _VIEWS[op](d, d.pick())
    for _ in range(d.one_of(0, 0, 1, 2, 3)):
        with d.attempt():
            x = _VIEWS[d.one_of(op, d.one_of(*_VIEWS))](d, x)


@step("Reshape", 2)
def empty_reshape(d: Draft, op: str) -> None:
    """With allowzero, a 0 is a size. Without, it copies one."""
    sizes = [d.between(1, 3), 0, d.between(0, 3)]
    x = d.leaf(d.dtype(), d.fixed(*d.random.sample(sizes, 3)))
    for _ in range(d.between(1, 2)):
        target, allowzero = d.random.sample(sizes, 3), d.opset >= 14 and d.chance(0.7)
        shapes = [reshaped(shape, target, allowzero) for shape in x.shapes]
        x = d.op(op, x, shapes=shapes, shape=target, allowzero=int(allowzero) or None)


@step("Concat", 3)
def concat(d: Draft, op: str) -> None:
    x = d.pick(ranks=_RANKED)
    axis, parts, spread = d.between(0, x.rank - 1), [x], x.spread
    for _ in range(d.between(0, 2)):
        size = d.one_of(x.dims[axis], d.dim(), *d.fixed(0))
        parts.insert(d.between(0, 1), y := d.like(x.dtype, replaced(x.dims, axis, size)))
        spread |= y.spread
    total = sizewise(lambda *sizes: sum(sizes), *(part.dims[axis] for part in parts))
    d.op(
        op, *parts, dims=replaced(x.dims, axis, total), spread=spread, axis=d.spelled(axis, x.rank)
    )


@step("Split", 2)
def split(d: Draft, op: str) -> None:
    x = d.pick(ranks=_RANKED)
    axis, count = d.between(0, x.rank - 1), d.between(1, 3)
    size, given, number = x.dims[axis], None, None
    if is_static(size) and d.chance():
        cuts = sorted(d.between(0, size[0]) for _ in range(count - 1))
        given = [end - start for start, end in zip([0, *cuts], [*cuts, size[0]])]
        parts = d.fixed(*given)
    else:
        most = sizewise(lambda n: -(-n // count), size)
        parts = [most] * (count - 1) + [sizewise(lambda n, m: n - m * (count - 1), size, most)]
        number = count if d.opset >= 18 else None
        need(min(parts[-1]) > 0 and (number or parts[-1] == most))
    names = d.node(op, x, count=count, axis=axis, split=given, num_outputs=number)
    for name, part in zip(names, parts):
        d.result(name, x.dtype, d.shapes(replaced(x.dims, axis, part)), x.spread)


def slice_length(size: int, start: int, end: int, stride: int) -> int:
    start, end = (n + size if n < 0 else n for n in (start, end))
    if stride > 0:
        return len(range(min(max(start, 0), size), min(max(end, 0), size), stride))
    return len(range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), stride))


@step("Slice", 5)
def window(d: Draft, op: str) -> None:
    x = d.pick(ranks=_RANKED)
    axes, dims, cuts = d.shuffled(x.rank)[: d.between(1, 2)], x.dims, []
    for axis in axes:
        stride = d.one_of(1, 1, 2, -1, -1, -2) if d.opset >= 10 else 1
        whole = (0, d.one_of(_LAST, 2**31 - 1, 3)) if stride > 0 else (-1, -_LAST - 1)
        cut = (*(n if d.chance(0.6) else d.between(-5, 5) for n in whole), stride)
        dims[axis] = tuple(slice_length(n, *cut) for n in dims[axis])
        cuts.append(cut)
    starts, ends, steps = map(list, zip(*cuts))
    d.op(
        op,
        x,
        dims=dims,
        starts=starts,
        ends=ends,
        axes=None if axes == [*range(len(axes))] else [d.spelled(a, x.rank) for a in axes],
        steps=None if set(steps) == {1} else steps,
    )


@step("Pad", 2)
def pad(d: Draft, op: str) -> None:
    mode = d.one_of("constant", "constant", "edge", "reflect", "wrap" if d.opset >= 19 else "edge")
    x = d.pick(WIDE if d.opset >= 11 else FLOATS, _RANKED, filled=mode != "constant")
    amounts = d.one_of([0], [0, 0, 1, 2], [0, 1, -1] if mode == "constant" else [0, 1])
    pads = d.random.choices(amounts, k=2 * x.rank)
    dims = []
    for size, before, after in zip(x.dims, pads, pads[x.rank :]):
        need(mode in ("constant", "edge") or max(before, after) < min(size))
        need(min(before, after) >= 0 or min(size) + min(before, 0) + min(after, 0) > 0)
        dims.append(tuple(n + before + after for n in size))
    value = np.array(2, x.dtype) if mode == "constant" and d.chance() else None
    filler = {"constant_value" if d.opset >= 11 else "value": value}
    d.op(op, x, dims=dims, spread=x.spread | Spread(2), pads=pads, mode=mode, **filler)  # type: ignore[arg-type]


@step("Tile", 2)
def tile(d: Draft, op: str) -> None:
    x = d.pick(TILED, _RANKED)
    repeats = [d.one_of(1, 1, 1, 1, 2, 2, 3, 0) for _ in range(x.rank)]
    dims = [tuple(n * times for n in size) for size, times in zip(x.dims, repeats)]
    d.op(op, x, d.constant(repeats, INT64), dims=dims)


@step("Trilu")
def triangle(d: Draft, op: str) -> None:
    x = d.pick(WIDE, range(2, 5))
    d.op(op, x, k=d.one_of(None, -1, 0, 1, 5), upper=d.between(0, 1))


@step("EyeLike")
def eye(d: Draft, op: str) -> None:
    d.op(op, d.pick(WIDE, [2]), spread=Spread(1), k=d.between(-1, 1))


@step("DepthToSpace SpaceToDepth")
def blocks(d: Draft, op: str) -> None:
    batch, channels, side = d.dim(filled=True), d.between(1, 2), d.between(1, 2)
    deep, wide = d.fixed(4 * channels, side, 1), d.fixed(channels, 2 * side, 2)
    before, after = (deep, wide) if op == "DepthToSpace" else (wide, deep)
    mode = d.one_of("DCR", "CRD") if op == "DepthToSpace" and d.opset >= 11 else None
    x = d.like(d.dtype(SINGLE), [batch, *before])
    d.op(op, x, dims=[batch, *after], blocksize=2, mode=mode)


@step("Resize")
def resize(d: Draft, op: str) -> None:
    need(d.opset >= 13)
    x = d.pick(SINGLE, [2, 4], filled=True)
    scales = [1] * (x.rank - 2) + [d.between(1, 2), d.between(1, 2)]
    dims = [tuple(n * scale for n in size) for size, scale in zip(x.dims, scales)]
    d.op(op, x, dims=dims, scales=np.array(scales, np.float32), mode="nearest")
