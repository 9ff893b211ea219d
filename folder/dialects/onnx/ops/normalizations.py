"""Normalisations. They are computed in float64, and rounded once."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from folder.dialects.onnx.messages import dtype_of
from folder.dialects.onnx.ops.domain import ONNX
from folder.dialects.onnx.ops.operands import along
from folder.ir.constants import Array
from folder.ir.facts import UNKNOWN, Fact, tensor
from folder.ops import roles, shapes, windows
from folder.ops.axes import Axes, AxisMap, labels_of, rows
from folder.ops.axes import along as along_axes
from folder.ops.inspection import inspected
from folder.ops.op import Unsupported
from folder.ops.shapes import axis_in, like
from folder.ops.windows import Window
from folder_kernels import Kernels
from folder_kernels.dtypes import FLOAT32, FLOAT64, is_float

_EPSILON = float(np.float32(1e-5))
_STASHED = roles.Normalization(sums_in_float32=True)
_Axes = tuple[int, ...]


def _wide(x: Array) -> Array:
    if not is_float(x.dtype):
        raise Unsupported(f"no kernel for {x.dtype}")
    return x.astype(FLOAT64)


def _mean(k: Kernels, x: Array, axes: _Axes) -> Array:
    if not (count := math.prod(x.shape[axis] for axis in axes)):
        raise Unsupported("the mean of nothing is undefined")
    return k.reduce("add", x, axes, True) / count


def _mean_square(k: Kernels, x: Array, axes: _Axes, source: Array) -> Array:
    squares = k.unary("square", x)
    if source.dtype != FLOAT64 and np.isinf(k.reduce("add", squares, axes).astype(FLOAT32)).any():
        raise Unsupported("runtimes differ on a sum of squares that overflows")
    return _mean(k, squares, axes)


def _moments(k: Kernels, x: Array, axes: _Axes) -> tuple[Array, Array]:
    mean = _mean(k, wide := _wide(x), axes)
    return mean, _mean_square(k, wide - mean, axes, x)


def _standardized(k: Kernels, x: Array, axes: _Axes, epsilon: float) -> Array:
    mean, variance = _moments(k, x, axes)
    result: Array = (_wide(x) - mean) / np.sqrt(variance + epsilon)
    return result


def _scaled(k: Kernels, y: Array, scale: Array, bias: Array | None) -> Array:
    y = k.binary("multiply", y, k.fill(y.shape, _wide(scale)))
    return y if bias is None else k.binary("add", y, k.fill(y.shape, _wide(bias)))


def _per_channel(x: Array, *vectors: Array, spatial: int = 1) -> list[Array]:
    wanted = (x.shape[1:2] if spatial else x.shape[1:]) or (1,)
    if any(vector.shape != wanted for vector in vectors):
        raise Unsupported(f"a parameter's shape is not {list(wanted)}")
    return [along(_wide(vector), 1, x.ndim) for vector in vectors]


def _batch_type(x: Fact, *parameters: Fact, training_mode: int = 0, **_: Any) -> list[Fact]:
    return [like(x), *map(like, parameters[2:] if training_mode else ())]


def _batch_terms(
    x: Fact, *parameters: Fact, output_count: int, epsilon: float = _EPSILON, **attrs: Any
) -> roles.Terms | None:
    arrays: list[Any] = [inspected(parameter) for parameter in parameters]
    if attrs.get("training_mode") or output_count > 1 or any(array is None for array in arrays):
        return None
    wanted = x.shape and (x.shape[1:2] if attrs.get("spatial", 1) else x.shape[1:])
    if not wanted or {(a.ndim, a.shape) for a in arrays} != {(len(wanted), arrays[0].shape)}:
        return None
    scale, bias, mean, variance = (along(a.astype(FLOAT64), 1, x.rank or 0) for a in arrays)
    factor = scale / np.sqrt(variance + epsilon)
    return roles.Terms(0, factor, bias - mean * factor)


def _batch_weights(
    x: Fact, scale: Fact, *_: Fact, output_count: int, **attrs: Any
) -> roles.Weights | None:
    shape = scale.static_shape
    if attrs.get("training_mode") or output_count > 1 or not attrs.get("spatial", 1):
        return None
    if not shape or len(shape) != 1 or (x.rank or 0) < 2:
        return None
    return roles.Weights(1, 1 - (x.rank or 0), shape[0], lambda factors: factors, bias=2)


def _batch_axes(x: Fact, *_: Fact, training_mode: int = 0, spatial: int = 1, **__: Any) -> AxisMap:
    labels = labels_of(x)
    across = labels if training_mode else labels[1 : 2 if spatial else None]
    return AxisMap({0: labels}, [labels, ()], across)


@ONNX.op(
    "BatchNormalization",
    _batch_type,
    role=roles.Affine(_batch_terms, weights=_batch_weights),
    counts_outputs=True,
    since=7,
    axes=Axes(_batch_axes),
)
def batch_normalization(
    k: Kernels,
    x: Array,
    *parameters: Array,
    epsilon: float = _EPSILON,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    output_count: int,
) -> tuple[Array, ...]:
    if output_count > 1 and not training_mode:
        raise Unsupported("runtimes differ on the statistics of training before opset 14")
    scale, bias, *statistics = _per_channel(x, *parameters, spatial=spatial)
    running = []
    if training_mode:
        statistics = list(_moments(k, x, (0, *range(2, x.ndim))))
        for old, new in zip(parameters[2:], statistics):
            running.append(k.cast(_wide(old) * momentum + new.ravel() * (1 - momentum), old.dtype))
    mean, variance = statistics
    y = _scaled(k, _wide(x) - mean, scale / np.sqrt(variance + epsilon), bias)
    return k.cast(y, x.dtype), *running


def _trailing(axis: int, rank: int) -> _Axes:
    return tuple(range(axis_in(axis, rank), rank))


def _layer_type(x: Fact, *_: Any, axis: int = -1, stash_type: int = 1, **__: Any) -> list[Fact]:
    shape = x.shape and shapes.reduced(x.shape, _trailing(axis, len(x.shape)), True)
    return [like(x), *[tensor(dtype_of(stash_type), shape)] * 2]


def _require_precision(stash_type: int) -> None:
    if dtype_of(stash_type) not in (FLOAT32, FLOAT64):
        raise Unsupported("runtimes differ on whether they heed a narrow stash_type")


def _gain_and_bias(axis: int, gain: Fact, bias: Fact | None) -> roles.Weights | None:
    shape = gain.static_shape
    if not shape or len(shape) != 1 or (bias and bias.shape != shape):
        return None
    return roles.Weights(1, axis, shape[0], lambda factors: factors, bias=2)


def _layer_weights(
    x: Fact, gain: Fact, bias: Fact | None = None, *, axis: int = -1, **_: Any
) -> roles.Weights | None:
    is_last = x.shape and axis in (-1, len(x.shape) - 1) and gain.shape == x.shape[-1:]
    return _gain_and_bias(-1, gain, bias) if is_last else None


def _instance_weights(x: Fact, gain: Fact, bias: Fact, **_: Any) -> roles.Weights | None:
    fits = x.shape and len(x.shape) > 2 and gain.shape == x.shape[1:2]
    return _gain_and_bias(1 - (x.rank or 0), gain, bias) if fits else None


def _absorbing(weights: Callable[..., roles.Weights | None]) -> roles.Affine:
    """The role of a layer that ends in a gain and a bias, though it is not affine itself."""
    return roles.Affine(lambda *_, **__: None, weights=weights)


def _layer_axes(x: Fact, *parameters: Fact | None, axis: int = -1, **_: Any) -> AxisMap:
    labels, given = labels_of(x), [each.shape or () for each in parameters if each]
    used = _trailing(axis, len(labels))
    if len(used) == 1 and all(len(shape) == 1 for shape in given):
        return rows(x)
    # A gain or a bias of a higher rank may vary along further axes.
    varied = [at for shape in given for at, dim in zip(labels[::-1], shape[::-1]) if dim != 1]
    return along_axes(x, [*used, *varied])


@ONNX.op(
    "LayerNormalization",
    _layer_type,
    role=_absorbing(_layer_weights),
    roles=[_STASHED],
    axes=Axes(_layer_axes),
)
def layer_normalization(
    k: Kernels,
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    _require_precision(stash_type)
    mean, variance = _moments(k, x, _trailing(axis, x.ndim))
    inverse = 1 / np.sqrt(variance + epsilon)
    y = _scaled(k, (_wide(x) - mean) * inverse, scale, bias)
    return k.cast(y, x.dtype), *(k.cast(each, dtype_of(stash_type)) for each in (mean, inverse))


@ONNX.op(
    "RMSNormalization",
    lambda x, scale, **_: tensor(scale.dtype, x.shape),
    since=23,
    role=_STASHED,
    axes=Axes(_layer_axes),
)
def rms_normalization(
    k: Kernels,
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Array:
    _require_precision(stash_type)
    square = _mean_square(k, wide := _wide(x), _trailing(axis, x.ndim), x)
    return k.cast(_scaled(k, wide / np.sqrt(square + epsilon), scale, None), scale.dtype)


@ONNX.op(
    "InstanceNormalization",
    like,
    role=_absorbing(_instance_weights),
    roles=[roles.Normalization()],
    since=6,
    axes=Axes.images(mixes_channels=True),
)
def instance_normalization(
    k: Kernels, x: Array, scale: Array, bias: Array, *, epsilon: float = _EPSILON
) -> Array:
    y = _standardized(k, x, _trailing(2, x.ndim), epsilon)
    return k.cast(_scaled(k, y, *_per_channel(x, scale, bias)), x.dtype)


@ONNX.op(
    "MeanVarianceNormalization",
    like,
    since=9,
    role=roles.Normalization(),
    axes=Axes(lambda x, *, axes=(0, 2, 3), **_: along_axes(x, axes or None)),
)
def mean_variance_normalization(
    k: Kernels, x: Array, *, axes: _Axes = (0, 2, 3), epsilon: float = 1e-9
) -> Array:
    """Before opset 29 its function body takes `mean(x²) - mean(x)²`, which cancels."""
    distinct = sorted(set(shapes.axes_in(axes or range(x.ndim), x.ndim)))
    mean, variance = _moments(k, x, tuple(distinct))
    return k.cast((_wide(x) - mean) / (np.sqrt(variance) + epsilon), x.dtype)


def _group_normalization(
    per_group: bool,
    k: Kernels,
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> Array:
    _require_precision(stash_type)
    if num_groups < 1 or x.shape[1] % num_groups:
        raise Unsupported(f"{x.shape[1]} channels do not make {num_groups} groups")
    groups = k.copy(x).reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    y = _standardized(k, groups, (2,), epsilon)
    y = y if per_group else y.reshape(x.shape)
    return k.cast(_scaled(k, y, *_per_channel(y, scale, bias)), x.dtype).reshape(x.shape)


ONNX.declare(
    "GroupNormalization",
    like,
    partial(_group_normalization, True),
    since=18,
    axes=Axes.images(mixes_channels=True),
    roles=[roles.Normalization()],
)
ONNX.declare(
    "GroupNormalization",
    like,
    partial(_group_normalization, False),
    since=21,
    axes=Axes.images(mixes_channels=True),
    roles=[_STASHED],
)


@ONNX.op("LpNormalization", like, role=roles.Normalization(), axes=Axes.along("axis", -1))
def lp_normalization(k: Kernels, x: Array, *, axis: int = -1, p: int = 2) -> Array:
    if p not in (1, 2):
        raise Unsupported(f"p is {p}")
    total = k.reduce("add", np.abs(wide := _wide(x)) ** p, [axis], True)
    rounded = total.astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    if np.isinf(rounded).any() or ((total > 0) & (rounded < np.finfo(rounded.dtype).tiny)).any():
        raise Unsupported("runtimes differ on a norm that overflows or underflows")
    return k.cast(np.where(total == 0, 0, wide / total ** (1 / p)), x.dtype)


@ONNX.op(
    "LRN",
    like,
    role=roles.Normalization(),
    work=lambda result, x, *, size, **_: windows.pool_work(result, [size]),
    axes=Axes.images(mixes_channels=True),
)
def lrn(
    k: Kernels, x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    if size < 1 or x.ndim < 2:
        raise Unsupported("there are no channels to sum")
    region = [Window(size).padded(size - 1), *[Window(1)] * (x.ndim - 2)]
    sums = windows.sum_pool(k, np.square(wide := _wide(x))[:, None], region)[:, 0]
    return k.cast(wide / (bias + alpha / size * sums) ** beta, x.dtype)


def _simplified_normalization(x: Fact, gain: Fact, **_: Any) -> list[Fact]:
    return [tensor(gain.dtype, x.shape), UNKNOWN]


# This op is ONNX Runtime's, which puts it into ONNX's own domain.
ONNX.declare(
    "SimplifiedLayerNormalization",
    _simplified_normalization,
    axes=Axes.any_size(),
    role=_STASHED,
)
