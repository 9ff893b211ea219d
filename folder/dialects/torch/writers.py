"""How ATen builds each role from its terms. Only a view that may copy is outside Core ATen."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from folder.dialects.torch.attributes import arguments, ref, resolved
from folder.ir import dims
from folder.ir.constants import Array, DType
from folder.ir.dims import Dim
from folder.ops import roles, shapes
from folder.ops.dialect import Unspellable
from folder.ops.operand import Operand
from folder.ops.writers import OPEN_END, SHARED, Build, Writers

RESHAPE = "reshape.default"
"""The dialect writes `view` for this in a Core ATen program."""


def _op(build: Build, op_type: str, /, *operands: Any, **attrs: Any) -> Any:
    return build.op(op_type, *operands, domain="aten", **attrs)


def _view(
    build: Build,
    x: Operand,
    *,
    shape: Sequence[Dim],
    nonzero: Sequence[Dim] = (),
    like: Operand | None = None,
) -> Any:
    old = x.fact.shape
    if old is not None and len(axes := shapes.inserted_ones(old, shape) or []) == 1:
        view = _op(build, "unsqueeze.default", x, dim=axes[0])
    elif (target := shapes.constant_target(old, shape, zero_copies=False)) is not None:
        view = _op(build, RESHAPE, x, shape=target)
    elif old is not None and (axes := shapes.inserted_ones(shape, old) or []):
        view = _op(build, "squeeze.dims", x, dim=axes)
    elif found := build.match(like, "(aten.view | aten.reshape)(_, *sizes, **attrs)"):
        [stated] = arguments(found.attrs).values()
        view = _op(build, RESHAPE, x, *found.sizes, shape=stated)
    else:
        view = _view_with_sizes(build, x, shape)
    return build.with_shape(view, shape)


def _view_with_sizes(build: Build, x: Operand, shape: Sequence[Dim]) -> Any:
    """Only for dims of the program's inputs, since it has nodes for those already."""
    sizes, target = [], list[Any]()
    for dim in shape:
        if dims.name_of(dim) and dim in x.shape:
            sizes.append(_op(build, "sym_size.int", x, dim=x.shape.index(dim)))
            target.append(ref(len(sizes)))
        else:
            target.append(dim if isinstance(dim, int) else -1)
    others = resolved(tuple(each for each in target if each != -1), [x, *(n.fact for n in sizes)])
    if -1 in target and (target.count(-1) > 1 or not all(map(dims.is_positive, others))):
        raise Unspellable("no view gives its shape at every size without new arithmetic")
    return _op(build, RESHAPE, x, *sizes, shape=target)


def _slicing(build: Build, x: Operand, *, cuts: Mapping[int, roles.Cut]) -> Any:
    [(axis, (start, end, step)), *others] = cuts.items()
    if others or not (isinstance(start, int) and isinstance(end, int)):
        raise Unspellable("a slice has one axis, and here constant bounds")
    end = OPEN_END if end == shapes.TO_THE_END else end
    return _op(build, "slice.Tensor", x, dim=axis, start=start, end=end, step=step)


def _lookup(build: Build, table: Operand, indices: Operand, *, axis: int) -> Any:
    at = indices.small_value
    if at is not None and at.ndim == 0:
        return _op(build, "select.int", table, dim=axis, index=at.item())
    if at is None or at.ndim != 1 or (at < 0).any():
        raise Unspellable("index_select takes a vector of indices, none of them negative")
    return _op(build, "index_select.default", table, indices, dim=axis)


def _padding(build: Build, x: Operand, *, margins: Sequence[Sequence[int]], value: Array) -> Any:
    pad = np.array(margins)[::-1].ravel().tolist()
    return _op(build, "constant_pad_nd.default", x, pad=pad, value=np.asarray(value).item())


def _clamp(build: Build, x: Operand, *, low: float, high: float) -> Any:
    if (low, high) == (0, math.inf):
        return _op(build, "relu.default", x)
    least, most = (None if math.isinf(bound) else bound for bound in (low, high))
    return _op(build, "clamp.default", x, min=least, max=most)


def _conversion(build: Build, x: Operand, *, to: DType) -> Any:
    return _op(build, "_to_copy.default", x, dtype=np.dtype(to))


def _joining(op_type: str, build: Build, *parts: Operand, axis: int) -> Any:
    return _op(build, op_type, *parts, dim=axis)


WRITERS: Writers = SHARED | {
    roles.View: _view,
    roles.Permutation: lambda build, x, order: _op(build, "permute.default", x, dims=order),
    roles.Concatenation: partial(_joining, "cat.default"),
    roles.Stacking: partial(_joining, "stack.default"),
    roles.Slicing: _slicing,
    roles.Lookup: _lookup,
    roles.Padding: _padding,
    roles.Clamp: _clamp,
    roles.Conversion: _conversion,
}
