"""Activations, normalisations and products with a neighbour fused in, and quantised ops."""

from typing import Any

from folder.dialects.onnx.ops.convolutions import conv_shape
from folder.ir.facts import UNKNOWN, Fact, tensor
from folder.ops import shapes
from folder.ops.axes import Axes
from folder.ops.op import Infer
from folder.ops.registry import Domain
from folder.ops.shapes import INT32, Partial

MICROSOFT = Domain("com.microsoft")

_SAME_TYPE = """BiasGelu FastGelu Gelu QLinearLeakyRelu QLinearSigmoid
QLinearSoftmax QuickGelu RotaryEmbedding"""
for _name in _SAME_TYPE.split():
    MICROSOFT.declare(_name, shapes.like, axes=Axes.any_size())


def with_last(x: Fact, size: Any) -> Partial | None:
    """The shape of `x` with another last dim."""
    return (*x.shape[:-1], size) if x.shape else None


def last(x: Fact | None) -> Any:
    return x.shape[-1] if x and x.shape else None


def _skip_normalization(x: Fact, *_: Any, **__: Any) -> list[Fact]:
    """ONNX Runtime's kernels differ on whether they write the mean and the deviation."""
    return [shapes.like(x), UNKNOWN, UNKNOWN, shapes.like(x)]


def _embedding(ids: Fact, _: Fact | None, words: Fact, *__: Any, **___: Any) -> list[Fact]:
    batch, length = ids.shape if ids.shape and ids.rank == 2 else (None, None)
    embedded = tensor(words.dtype, (batch, length, last(words)))
    return [embedded, tensor(INT32, [batch]), embedded]


def _factor(x: Fact, transposed: int, batch_is_inside: int) -> Any:
    shape = x.shape
    if shape is None or len(shape) < 2:
        return shape
    if batch_is_inside:
        shape = (*shape[1:-1], shape[0], shape[-1])
    return (*shape[:-2], shape[-1], shape[-2]) if transposed else shape


def _fused_product(a: Fact, b: Fact, *_: Any, **attrs: Any) -> Fact:
    left = _factor(a, attrs.get("transA", 0), attrs.get("transBatchA", 0))
    right = _factor(b, attrs.get("transB", 0), attrs.get("transBatchB", 0))
    return tensor(a.dtype, shapes.matrix_product(left, right))


def _fused_gemm(a: Fact, b: Fact, *_: Any, **attrs: Any) -> Fact:
    return _fused_product(a, b, **attrs) if a.rank == b.rank == 2 else tensor(a.dtype, None)


def _scaled_product(a: Fact, b: Fact, scale: Fact, *_: Any, **__: Any) -> Fact:
    return tensor(scale.dtype, shapes.matrix_product(a.shape, b.shape))


def _quantized_pair(a: Fact, _: Any, __: Any, b: Fact, *___: Any) -> Fact:
    return tensor(a.dtype, shapes.broadcast(a.shape, b.shape))


_INFERS: dict[str, Infer] = {
    "SkipLayerNormalization": _skip_normalization,
    "SkipSimplifiedLayerNormalization": _skip_normalization,
    "EmbedLayerNormalization": _embedding,
    "FusedConv": lambda x, w, *_, **attrs: tensor(x.dtype, conv_shape(x, w, **attrs)),
    "FusedGemm": _fused_gemm,
    "FusedMatMul": _fused_product,
    "MatMulNBits": lambda a, *_, N, **__: tensor(a.dtype, with_last(a, N)),
    "DynamicQuantizeMatMul": _scaled_product,
    "MatMulIntegerToFloat": _scaled_product,
    "QLinearAdd": _quantized_pair,
    "QLinearMul": _quantized_pair,
}
for _name, _infer in _INFERS.items():
    MICROSOFT.declare(_name, _infer, axes=Axes.any_size())
