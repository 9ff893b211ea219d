"""How ONNX builds each role from its terms."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from folder.ir import dims
from folder.ir.constants import Array, DType
from folder.ir.dims import Dim
from folder.ops import roles, shapes
from folder.ops.dialect import Unspellable
from folder.ops.operand import Operand
from folder.ops.writers import OPEN_END, SHARED, Build, Writers
from folder_kernels.dtypes import FLOATS, NARROW_FLOATS, NARROW_INTEGERS

_NARROW = NARROW_FLOATS | NARROW_INTEGERS


def _view(
    build: Build,
    x: Operand,
    *,
    shape: Sequence[Dim],
    nonzero: Sequence[Dim] = (),
    like: Operand | None = None,
) -> Any:
    view = _constant_view(build, x, shape, nonzero) if x.fact.dtype not in _NARROW else None
    return build.with_shape(view or _view_with_target_of(build, x, like), shape)


def _constant_view(build: Build, x: Operand, shape: Sequence[Dim], nonzero: Sequence[Dim]) -> Any:
    old = x.fact.shape
    if not shape and old and set(old) == {1}:
        # ONNX Runtime's symbolic shape inference fails on a Reshape to a scalar.
        return build.op("Squeeze", x, axes=list(range(len(old))))
    target = shapes.constant_target(old, shape, zero_copies=True, filled=nonzero)
    if target is not None and build.opset >= 5:
        return build.op("Reshape", x, shape=_with_rest(target, shape, nonzero))
    if old is not None and (axes := shapes.inserted_ones(old, shape)):
        return build.op("Unsqueeze", x, axes=axes)
    if old is not None and (axes := shapes.inserted_ones(shape, old)):
        return build.op("Squeeze", x, axes=axes)
    target = shapes.constant_target(old, shape, zero_copies=False, filled=nonzero)
    if target is not None and build.opset >= 14:
        return build.op("Reshape", x, shape=target, allowzero=1)
    return None


def _with_rest(target: list[int], shape: Sequence[Dim], nonzero: Sequence[Dim]) -> list[int]:
    """Writes the last of several copied dims as -1, if the others are known not to be 0.

    From [0, 0, 384], ONNX Runtime infers every dim, which it could not from a computed target. It
    then picks fused kernels that the model did not get before, and some of those are slower.
    """
    copied = [axis for axis, size in enumerate(target) if size == 0]
    if len(copied) < 2 or -1 in target:
        return target
    if not all(shape[axis] in nonzero or dims.is_positive(shape[axis]) for axis in copied[:-1]):
        return target
    return [-1 if axis == copied[-1] else size for axis, size in enumerate(target)]


def _view_with_target_of(build: Build, x: Operand, like: Operand | None) -> Any:
    """The Reshape that makes `like`, applied to `x`, which has as many elements."""
    old = build.match(like, "Reshape(x, target, allowzero=allows_zero)")
    if old and (elements := shapes.vector(old.target.fact)) is not None:
        is_plain = [e is not None and (e == -1 or dims.is_positive(e)) for e in elements]
        if old.allows_zero:  # Runtimes work a -1 beside a 0 out from the old dims.
            fits = all(is_plain) or all(e is not None and dims.at_most(0, e) for e in elements)
        else:  # A 0 would now copy a dim of `x`, which must make no difference.
            same = [a == b for a, b in zip(old.x.fact.shape or (), x.fact.shape or ())]
            fits = all(plain or same[at : at + 1] == [True] for at, plain in enumerate(is_plain))
        if fits:
            return build.like(like, x, old.target)
        if like and not old.allows_zero and elements == like.shape and build.opset >= 14:
            return build.like(like, x, old.target, allowzero=1)
    raise Unspellable("no view with a constant target gives its shape at every size")


def _slicing(build: Build, x: Operand, *, cuts: Mapping[int, roles.Cut]) -> Any:
    axes = sorted(cuts)
    starts, ends, steps = zip(*(cuts[axis] for axis in axes))
    if not all(isinstance(bound, int) for bound in starts + ends):
        raise Unspellable("a bound of its slice is not constant")
    ends = tuple(OPEN_END if end == shapes.TO_THE_END else end for end in ends)
    strides = steps if max(steps) > 1 else None
    return build.op("Slice", x, starts=starts, ends=ends, axes=axes, steps=strides)


def _splitting(build: Build, x: Operand, *, axis: int, sizes: Sequence[Dim]) -> Any:
    count = len(sizes)
    if x.fact.dtype in _NARROW:
        raise Unspellable(f"runtimes have no Split of {x.dtype}")
    if all(isinstance(size, int) for size in sizes):
        return build.op("Split", x, axis=axis, split=sizes, outputs=count)
    if len(set(sizes)) > 1:
        raise Unspellable("its parts have different sizes that are not constant")
    parts = count if build.opset >= 18 else None
    return build.op("Split", x, axis=axis, num_outputs=parts, outputs=count)


def _padding(build: Build, x: Operand, *, margins: Sequence[Sequence[int]], value: Array) -> Any:
    pads = np.array(margins).T.ravel().tolist()
    is_zero = not np.asarray(value).tobytes().strip(b"\0")
    return build.op("Pad", x, pads=pads, value=None if is_zero else np.asarray(value).item())


def _clamp(build: Build, x: Operand, *, low: float, high: float) -> Any:
    if x.dtype in FLOATS:
        low, high = float(low), float(high)
        if (low, high) == (0, math.inf):
            return build.op("Relu", x)
    if math.isinf(low) or math.isinf(high):
        op_type, bound = ("Max", low) if math.isinf(high) else ("Min", high)
        return build.op(op_type, x, build.constant(np.array(bound, x.dtype)))
    if build.opset < 11 and any(float(np.float32(bound)) != bound for bound in (low, high)):
        raise Unspellable("Clip's attributes hold only float32", 11)
    return build.op("Clip", x, min=low, max=high)


def _conversion(build: Build, x: Operand, *, to: DType) -> Any:
    return build.op("Cast", x, to=np.dtype(to))


def _shape_of(build: Build, x: Operand, *, axes: range, dtype: DType) -> Any:
    if dtype != shapes.INT64 or x.fact.dtype in _NARROW:
        raise Unspellable("Shape does not have these types")
    if len(axes) == len(x.shape):
        return build.op("Shape", x)
    if build.opset < 15:
        raise Unspellable("Shape gives all dims", 15)
    return build.op("Shape", x, start=axes.start, end=axes.stop)


WRITERS: Writers = SHARED | {
    roles.ShapeOf: _shape_of,
    roles.View: _view,
    roles.Slicing: _slicing,
    roles.Splitting: _splitting,
    roles.Padding: _padding,
    roles.Clamp: _clamp,
    roles.Conversion: _conversion,
}
