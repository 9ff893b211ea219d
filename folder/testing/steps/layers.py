"""Layers with weights, and the scales and shifts that can be absorbed into them."""

import math
from typing import Any

import numpy as np

from folder.testing.draft import (
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT32,
    SINGLE,
    WIDE,
    Draft,
    Size,
    Tensor,
    dtypes,
    is_static,
)
from folder.testing.spreads import UNIT, Spread, need
from folder.testing.steps.arithmetic import combine
from folder.testing.steps.catalog import step

_BYTES = dtypes("u1 i1")


def _weight(d: Draft, dtype: Any, dims: list[Size]) -> Tensor:
    """Mostly a constant of its own, else one that may be shared, computed or fed."""
    if d.chance(0.3):
        return d.like(dtype, dims, tame=True)
    return d.leaf(dtype, dims, tame=True, constant=0.95)


def _normalize(d: Draft, x: Tensor) -> Tensor:
    need(x.dtype in FLOATS and x.rank >= 2 and is_static(x.dims[1]) and x.filled)
    scale, bias, mean = (_weight(d, x.dtype, [x.dims[1]]) for _ in range(3))
    variance = d.leaf(x.dtype, [x.dims[1]], [0.25, 1, 2, 4], constant=0.95)
    spread = (x.spread + mean.spread) * scale.spread * Spread(2, 0) + bias.spread
    need(not spread.special)
    epsilon, operands = d.one_of(None, 0.5), (x, scale, bias, mean, variance)
    return d.op("BatchNormalization", *operands, spread=spread.rounded(x.dtype, 8), epsilon=epsilon)


def _scale_and_shift(d: Draft, x: Tensor, channel: int) -> None:
    for _ in range(d.one_of(0, 1, 1, 2, 3)):
        with d.attempt():
            op = d.one_of("Mul", "Mul", "Add", "Add", "Sub", "BatchNormalization")
            if op == "BatchNormalization":
                x = _normalize(d, x)
                continue
            along = x.dims[channel:][:1] + d.fixed(1) * len(x.dims[channel:][1:])
            dims = d.one_of([], along, along, d.narrowed(x.dims), d.fixed(1) * (x.rank + 1))
            y = d.leaf(x.dtype, dims, tame=d.chance(0.8), constant=0.95)
            x = combine(d, op, *((x, y) if d.chance(0.7) else (y, x)))


def _affine(x: Tensor, weight: Tensor, count: int, bias: Tensor | None) -> Spread:
    spread = (x.spread * weight.spread).summed(count, x.dtype)
    return (spread + bias.spread).rounded(x.dtype) if bias else spread


@step("MatMul", 5)
def matmul(d: Draft, op: str) -> None:
    x = d.pick((*WIDE, FLOAT16) if d.opset >= 9 else FLOATS, range(1, 5), tame=True)
    inner, columns = x.dims[-1], [d.dim(filled=True, dynamic=0.1)] * d.chance(0.9)
    need(all(inner) and (x.filled or columns))
    batch = d.narrowed(x.dims[:-2]) if columns and x.filled and d.chance(0.3) else []
    weight = _weight(d, x.dtype, [*batch, inner, *columns])
    spread = _affine(x, weight, max(inner), None)
    _scale_and_shift(d, d.op(op, x, weight, dims=x.dims[:-1] + columns, spread=spread), -1)


@step("Gemm", 5)
def gemm(d: Draft, op: str) -> None:
    x = d.pick(FLOATS, [2], tame=True, filled=True)
    flip_a, flip_b, columns = d.chance(0.3), d.chance(), d.dim(filled=True, dynamic=0.1)
    rows, inner = x.dims[::-1] if flip_a else x.dims
    weight = _weight(d, x.dtype, [columns, inner] if flip_b else [inner, columns])
    has_bias = d.opset < 11 or d.chance(0.7)
    bias = _weight(d, x.dtype, d.narrowed([rows, columns])) if has_bias else None
    y = d.op(
        op,
        x,
        weight,
        *[bias] * has_bias,
        dims=[rows, columns],
        spread=(_affine(x, weight, max(inner), bias) * Spread(2, 0.5)).rounded(x.dtype),
        alpha=d.one_of(None, None, 0.5, -2.0),
        beta=d.one_of(None, None, 0.0, 2.0),
        transA=int(flip_a),
        transB=int(flip_b),
    )
    _scale_and_shift(d, y, 1)


def _image(d: Draft) -> Tensor:
    def fits(x: Tensor) -> bool:
        return x.dtype == FLOAT32 and x.rank in (3, 4) and is_static(x.dims[1]) and x.filled

    found = d.find(lambda x: fits(x) and not x.spread.special)
    channels, *sides = (d.dim(filled=True, dynamic=odds) for odds in (0, 0.2, 0.2))
    dims = [d.dim(filled=True), channels, *sides[: d.between(1, 2)]]
    return found or d.leaf(d.dtype(SINGLE), dims, tame=True)


def _sliding(d: Draft, x: Tensor, transposed: bool = False) -> tuple[list[Size], dict[str, Any]]:
    """The output's spatial dims, and the attributes that give them."""
    sides = x.dims[2:]
    kernel = [d.between(1, min(*side, 3)) for side in sides]
    strides = [d.between(1, 2) for _ in sides]
    pads = [d.between(0, (width - 1) // (1 + transposed)) for width in kernel * 2]
    dims = []
    for side, width, stride, *margins in zip(sides, kernel, strides, pads, pads[len(sides) :]):
        reach = width - sum(margins)
        dims.append(
            tuple(
                (n - 1) * stride + reach if transposed else (n - reach) // stride + 1 for n in side
            )
        )
    return dims, {"kernel_shape": kernel, "strides": strides, "pads": pads}


def _padded(d: Draft, x: Tensor) -> Tensor:
    """Mostly by zeros around the image, which a Conv can add by itself."""
    pads = [d.between(0, 2) * (at % x.rank > 1 or d.chance(0.1)) for at in range(2 * x.rank)]
    dims = [tuple(n + a + b for n in size) for size, a, b in zip(x.dims, pads, pads[x.rank :])]
    value = d.one_of(None, None, np.array(0, x.dtype), np.array(2, x.dtype))
    more: Any = {"constant_value" if d.opset >= 11 else "value": value}
    mode = d.one_of(None, None, None, "edge")
    return d.op("Pad", x, dims=dims, spread=x.spread | Spread(2), pads=pads, mode=mode, **more)


@step("Conv ConvTranspose", 5)
def convolution(d: Draft, op: str) -> None:
    x, transposed = _image(d), op == "ConvTranspose"
    if d.allows("Pad") and d.chance(0.3):
        x = _padded(d, x)
    channels, each = x.dims[1][0], d.between(1, 3)
    groups = d.one_of(*(n for n in (1, 2, channels) if channels % n == 0))
    sides, attrs = _sliding(d, x, transposed)
    leading = (channels, each) if transposed else (each * groups, channels // groups)
    weight = _weight(d, x.dtype, d.fixed(*leading, *attrs["kernel_shape"]))
    bias = [_weight(d, x.dtype, d.fixed(each * groups)) for _ in range(d.between(0, 1))]
    spread = _affine(x, weight, channels * math.prod(attrs["kernel_shape"]), next(iter(bias), None))
    dims = [x.dims[0], *d.fixed(each * groups), *sides]
    _scale_and_shift(
        d, d.op(op, x, weight, *bias, dims=dims, spread=spread, group=groups, **attrs), 1
    )


@step("BatchNormalization")
def batch_normalization(d: Draft, op: str) -> None:
    _scale_and_shift(d, _normalize(d, _image(d)), 1)


@step("MaxPool AveragePool GlobalMaxPool GlobalAveragePool")
def pool(d: Draft, op: str) -> None:
    x = _image(d)
    sides, attrs = (d.fixed(1) * (x.rank - 2), {}) if "Global" in op else _sliding(d, x)
    spread = x.spread if "Max" in op else x.spread.through(1, x.spread.bound * (1 + x.size / 16))
    if op == "AveragePool":
        attrs["count_include_pad"] = d.between(0, 1)
    d.op(op, x, dims=x.dims[:2] + sides, spread=spread, **attrs)


@step("Softmax LogSoftmax Hardmax", 2)
def softmax(d: Draft, op: str) -> None:
    x = d.pick(SINGLE, range(1, 5), exact=op == "Hardmax", tame=True)
    axis = d.spelled(d.between(0, x.rank - 1), x.rank)
    spread = UNIT if op == "Hardmax" else x.spread.through(2, 2 * x.spread.bound + 9 + x.size / 16)
    d.op(op, x, spread=spread, axis=axis if x.rank < 2 or d.chance(0.8) else None)


@step("LayerNormalization InstanceNormalization")
def normalization(d: Draft, op: str) -> None:
    """An epsilon of 1 keeps the division well conditioned where the variance is small."""
    x = _image(d)
    need(x.spread.bound <= 4 and x.size <= 100)
    dims = [x.dims[-1 if op == "LayerNormalization" else 1]]
    scale, bias = (_weight(d, x.dtype, dims) for _ in range(2))
    spread = x.spread.through(10, 10) * scale.spread + bias.spread
    d.op(op, x, scale, bias, spread=spread.rounded(x.dtype), epsilon=1.0)


@step("Einsum")
def einsum(d: Draft, op: str) -> None:
    x = d.pick(WIDE, [2], tame=True, filled=True)
    y = _weight(d, x.dtype, [x.dims[1], d.dim(filled=True)])
    sizes, output = dict(zip("ijk", [*x.dims, y.dims[1]])), d.one_of("ik", "ki", "ijk", "j", "")
    spread = _affine(x, y, x.size * max(y.dims[1]), None)
    d.op(op, x, y, dims=[sizes[n] for n in output], spread=spread, equation=f"ij,jk->{output}")


@step("MatMulInteger")
def integer_matmul(d: Draft, op: str) -> None:
    x = d.pick(dtypes("u1"), [2], filled=True)
    y = d.like(x.dtype, [x.dims[1], d.dim(filled=True)])
    zero, spread = d.one_of(None, np.array(3, x.dtype)), Spread(2**16 * x.size)
    d.op(op, x, y, gives=INT32, dims=[x.dims[0], y.dims[1]], spread=spread, a_zero_point=zero)


@step("QuantizeLinear DequantizeLinear", 2)
def quantization(d: Draft, op: str) -> None:
    """Scales are powers of two, so that a tie is a tie everywhere."""
    quantizes = op == "QuantizeLinear"
    x = d.pick(
        SINGLE if quantizes else _BYTES, range(1, 5), exact=True, tame=quantizes, filled=True
    )
    dtype = d.one_of(*_BYTES) if quantizes else x.dtype
    axis = d.between(0, x.rank - 1) if d.opset >= 13 and d.chance(0.4) else None
    dims = [] if axis is None else [x.dims[axis]]
    scale, zero = d.leaf(FLOAT32, dims, [0.5, 1, 2]), d.leaf(dtype, dims, [0, 3])
    if quantizes:
        x = d.op(op, x, scale, zero, gives=dtype, spread=Spread(256), axis=axis)
    if not quantizes or d.chance(0.7):
        spread = (x.spread + zero.spread) * scale.spread
        d.op("DequantizeLinear", x, scale, zero, gives=FLOAT32, spread=spread, axis=axis)
