"""Absorbing a constant scale and shift into the weights of a convolution or a matrix product."""

from typing import Any, NamedTuple, cast

import numpy as np

from folder.ir.constants import Array, DType, InMemory
from folder.ir.facts import Fact
from folder.ops import roles
from folder.ops.families import inspected
from folder.ops.op import Op
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder_kernels import Kernels, dtypes
from folder_kernels.dtypes import FLOATS, HALVES, widened

_SHARED = "the weight that could absorb it is shared"
_ROUNDS = "absorbing it would lose an addend, or rounding that looks intended"
_OUT_OF_RANGE = "absorbing it would overflow or underflow the weight's type"


def _scaled(k: Kernels, weight: Array, factors: Array) -> Array:
    return k.cast(k.binary("multiply", k.cast(weight, factors.dtype), factors), weight.dtype)


_SCALE = Op("", "Mul", lambda *_: [], _scaled, kernel="multiply", roles=(roles.Chained(),))


class _Layer(NamedTuple):
    """`x = linear(...)`, perhaps followed by a node that adds a constant."""

    linear: Operand
    weights: roles.Weights
    adder: Operand | None
    bias: Operand | None
    takes_vector: bool = True
    """The bias is one number for each channel, rather than an operand that is broadcast."""


_LAYER = "(role.Linear | role.Affine)()"


@rule(f"role.Affine(x := {_LAYER}) | role.Affine(_, x := {_LAYER})", exact=False)
def absorb_into_weights(b: Builder, x: Operand) -> Result:
    """(x w + b) s + t = x (w s) + (b s + t)"""
    y = b.root
    if (layer := _layer(b, x)) is None or any(each.name for each in y.ref.node.outputs[1:]):
        return None
    terms: roles.Terms | None = b.ask(y, b.role(y, roles.Affine).terms)
    if terms is None or b.operands(y)[terms.operand] != x:
        return None
    if y.dtype not in FLOATS or x.dtype != y.dtype:
        return None
    scale = _per_channel(1.0 if terms.scale is None else terms.scale, layer.weights, x.fact)
    shift = _per_channel(0.0 if terms.shift is None else terms.shift, layer.weights, x.fact)
    has_bias_slot = layer.adder is not None or layer.weights.bias is not None
    if scale is None or shift is None or (terms.scale is None and not has_bias_slot):
        return None

    before: Array | None = np.zeros(1)
    if layer.bias is not None:
        old = inspected(layer.bias.fact)
        before = None if old is None else _bias_vector(old.astype(np.float64), layer, x.fact)
    if before is None:
        return None
    # A normalisation's parameters may have another type than its data.
    bias, dtype = before * scale + shift, (layer.bias or x).dtype
    if not _keeps_addends(before, scale, shift, dtype, x.dtype):
        return _ROUNDS
    if not _fits(bias, dtype):
        return _OUT_OF_RANGE
    operands = b.operands(layer.linear)
    if terms.scale is not None:
        scaled = _scaled_weight(b, layer, operands[layer.weights.weight], scale)
        if not isinstance(scaled, Operand):
            return scaled
        operands[layer.weights.weight] = scaled
    has_bias = layer.bias is not None or terms.shift is not None
    return _rebuilt(b, layer, operands, bias.astype(dtype) if has_bias else None)


def _rebuilt(b: Builder, layer: _Layer, operands: list[Any], bias: Array | None) -> Result:
    slot = None if layer.adder else layer.weights.bias
    is_vector = slot is not None or (layer.adder is not None and layer.takes_vector)
    trailing = [1] * (0 if is_vector else -layer.weights.axis - 1)
    addend = None if bias is None else b.weight(bias.reshape(-1, *trailing), layer.bias)
    if addend and slot is not None:
        operands[slot : slot + 1], addend = [addend], None
    y = layer.linear if operands == b.operands(layer.linear) else b.like(layer.linear, *operands)
    if addend is None:
        return y
    if layer.adder is None:
        return b.op("Add", y, addend)
    if not layer.takes_vector:
        b.op("Add", y, addend)  # It raises in an opset whose addition would not broadcast.
    return b.like(layer.adder, *(addend if x == layer.bias else y for x in b.operands(layer.adder)))


def _layer(b: Builder, x: Operand, *, through_adder: bool = True) -> _Layer | None:
    role = b.role(x, roles.Linear) or b.role(x, roles.Affine)
    if role is None or not b.has_single_use(x) or x.fact.content is not None:
        return None
    operands = b.operands(x)
    if role.weights is not None:
        weights: roles.Weights | None = b.ask(x, role.weights)
        if weights is None:
            return None
        bias = next(iter(operands[weights.bias :]), None) if weights.bias is not None else None
        return _Layer(x, weights, None, bias)
    if not (isinstance(role, roles.Affine) and role.adds and through_adder and len(operands) == 2):
        return None
    for data, bias in (operands, operands[::-1]):
        inner = bias.fact.known and _layer(b, data, through_adder=False)
        if inner and inner.weights.bias is None and data.fact.shape == x.fact.shape:
            if role.bias_axis and b.ask(x, role.bias_axis) != inner.weights.axis:
                return None
            return inner._replace(adder=x, bias=bias, takes_vector=bool(role.bias_axis))
    return None


def _per_channel(term: Any, weights: roles.Weights, x: Fact) -> Array | None:
    """`term` as one number for each channel, if it varies along no other axis of `x`."""
    array = np.asarray(term, np.float64)
    if array.ndim > (x.rank or 0) or not np.isfinite(array).all():
        return None
    along = array.shape[weights.axis] if array.ndim >= -weights.axis else 1
    if array.size != along or along not in (1, weights.channels):
        return None
    return np.broadcast_to(array.reshape(-1), weights.channels)


def _bias_vector(bias: Array, layer: _Layer, x: Fact) -> Array | None:
    is_vector = layer.takes_vector and bias.shape == (layer.weights.channels,)
    return bias if is_vector else _per_channel(bias, layer.weights, x)


def _scaled_weight(b: Builder, layer: _Layer, weight: Operand, scale: Array) -> Result:
    constant = weight.fact.constant
    if constant is None or weight.ref.node.is_op or not constant.size:
        return None
    if weight.dtype != layer.linear.dtype:
        return None
    if not b.owns(weight):
        return _SHARED
    factors = layer.weights.spread(scale).astype(
        np.float32 if constant.dtype in HALVES else constant.dtype
    )
    if not _fits(scale, factors.dtype) or not _stays_in_range(weight, factors):
        return _OUT_OF_RANGE
    computer = b.scope.analyzer.computer
    return b.weight(computer.derive(_SCALE, [constant, InMemory(factors)], like=constant), weight)


def _fits(values: Array, dtype: DType) -> bool:
    """Whether the values neither overflow nor, as a whole, sink to where precision is lost."""
    limits, largest = dtypes.limits(dtype), float(np.abs(values).max(initial=0))
    return largest == 0 or float(limits.tiny) <= largest <= float(limits.max)


def _keeps_addends(first: Array, scale: Array, second: Array, stored: DType, dtype: DType) -> bool:
    """Whether `first * scale + second`, rounded once, does what adding the two in turn does."""
    eps, limits = float(dtypes.limits(dtype).eps), dtypes.limits(stored)
    fine, coarse = eps ** (2 / 3), eps ** (1 / 3)
    total, size = first * scale + second, np.abs(second)
    if max(np.abs(first).max(), size.max()) * fine > 1:
        return False  # Such an addend leaves few bits of the fraction: that is how one rounds.
    error = np.abs(total.astype(stored).astype(np.float64) - first * scale - second)
    error = np.where(error > float(limits.smallest_subnormal), error, 0) * (size > 0)
    survives = error.max() <= fine * size.max() and (error <= coarse * size).all()
    cancels = size.max() > 1 and np.abs(total).max() * 256 < size.max()
    return bool(survives and not cancels)


def _stays_in_range(weight: Operand, factors: Array) -> bool:
    """Each channel's largest weight must stay finite, and far enough above the subnormals that
    the smaller ones lose no more than rounding the largest does."""
    limits, array = dtypes.limits(weight.dtype), widened(cast(Array, weight.value))
    shape = (1,) * (array.ndim - factors.ndim) + factors.shape
    others = tuple(axis for axis, size in enumerate(shape) if size == 1)
    before = np.maximum(array.max(others, keepdims=True), -array.min(others, keepdims=True))
    after = before.astype(np.float64) * np.abs(factors).astype(np.float64)
    sinks = (after < float(limits.tiny)) & (after < before) & (factors != 0)
    return bool((after <= float(limits.max)).all()) and not sinks.any()
