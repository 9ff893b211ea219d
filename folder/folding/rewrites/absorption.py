"""Absorbing a constant scale and shift into the weights of a convolution or a matrix product."""

from typing import Any, NamedTuple

import numpy as np

from folder.folding.report import Stay
from folder.folding.rewrites.engine import Change, Site, rule, with_role
from folder.ir.constants import Array, Constant, DType, InMemory
from folder.ir.facts import Fact
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.dialect import Ingredient, Recipe
from folder.ops.families import inspected
from folder.ops.op import Op
from folder_kernels import Kernels, dtypes
from folder_kernels.dtypes import FLOATS, HALVES, widened

_OFF = Stay("policy", "it could be absorbed into a weight", "--absorb")
_SHARED = Stay("policy", "the weight that could absorb it is shared")
_ROUNDS = Stay("policy", "absorbing it would lose an addend, or rounding that looks intended")
_OUT_OF_RANGE = Stay("policy", "absorbing it would overflow or underflow the weight's type")


def _scaled(k: Kernels, weight: Array, factors: Array) -> Array:
    return k.cast(k.binary("multiply", k.cast(weight, factors.dtype), factors), weight.dtype)


_SCALE = Op("", "Mul", lambda *_: [], _scaled, kernel="multiply", roles=(roles.Chained(),))


class _Layer(NamedTuple):
    """`x = linear(...)`, perhaps followed by a node that adds a constant."""

    linear: Node
    weights: roles.Weights
    adder: Node | None
    bias: Value | None
    takes_vector: bool = True
    """The bias is one number for each channel, rather than an operand that is broadcast."""


@rule(with_role(roles.Affine))
def absorb(site: Site, node: Node, op: Op) -> Change | Stay | None:
    """(x w + b) s + t = x (w s) + (b s + t). A node goes, or an affine one becomes an Add."""
    layers = {at: layer for at, x in enumerate(node.inputs[:2]) if x and (layer := _layer(site, x))}
    if not layers or any(value.name for value in node.outputs[1:]):
        return None
    terms: roles.Terms | None = site.ask(site.role(node).terms, node)
    if terms is None or terms.operand not in layers:
        return None
    layer, result = layers[terms.operand], node.outputs[0].fact
    x: Any = node.inputs[terms.operand]
    if result.dtype not in FLOATS or not x.fact.has_dtype(result.dtype):
        return None
    scale = _per_channel(1.0 if terms.scale is None else terms.scale, layer.weights, x.fact)
    shift = _per_channel(0.0 if terms.shift is None else terms.shift, layer.weights, x.fact)
    has_bias_slot = layer.adder is not None or layer.weights.bias is not None
    if scale is None or shift is None or (terms.scale is None and not has_bias_slot):
        return None
    if site.editor.dependencies and site.editor.dependencies.inherited(node, [x]):
        return None  # Its control edges would be lost with it.
    if not site.run.options.absorb:
        return _OFF
    operands: list[Ingredient] = [*layer.linear.inputs]
    origins: dict[Constant, Value] = {}

    bias = shift
    # A normalisation's parameters may have another type than its data.
    dtype: Any = (layer.bias or x).fact.dtype
    if layer.bias is not None:
        old = inspected(site.fact(layer.bias))
        before = None if old is None else _bias_vector(old.astype(np.float64), layer, x.fact)
        if before is None:
            return None
        bias = before * scale + shift
    else:
        before = np.zeros(1)
    if not _keeps_addends(before, scale, shift, dtype, x.fact.dtype):
        return _ROUNDS
    if not _fits(bias, dtype):
        return _OUT_OF_RANGE
    if terms.scale is not None:
        weight: Any = layer.linear.inputs[layer.weights.weight]
        scaled = _scaled_weight(site, layer, weight, scale)
        if not isinstance(scaled, Constant):
            return scaled
        operands[layer.weights.weight], origins[scaled] = scaled, weight

    recipes, why = {}, f"it is absorbed into {layer.linear.label!r}"
    if layer.bias is not None or terms.shift is not None:
        in_slot = layer.adder is None and layer.weights.bias is not None
        is_vector = in_slot or (layer.adder is not None and layer.takes_vector)
        trailing = 0 if is_vector else -layer.weights.axis - 1
        constant = InMemory(bias.astype(dtype).reshape(-1, *[1] * trailing))
        if layer.bias is not None:
            origins[constant] = layer.bias
        if layer.adder:
            if not layer.takes_vector and not site.dialect.add(x, constant):
                return None  # This opset's addition would not broadcast the new bias.
            inputs = [constant if value is layer.bias else value for value in layer.adder.inputs]
            recipes[layer.adder] = Recipe(layer.adder.op_type, inputs, layer.adder.attrs)
        elif layer.weights.bias is not None:
            operands[layer.weights.bias : layer.weights.bias + 1] = [constant]
        elif add := site.dialect.add(x, constant):
            recipes[node] = add
        else:
            return None
    if operands != layer.linear.inputs:
        recipes[layer.linear] = Recipe(layer.linear.op_type, operands, layer.linear.attrs)
    return Change(why, recipes, None if node in recipes else x, absorbs=True, origins=origins)


def _layer(site: Site, x: Value, *, through_adder: bool = True) -> _Layer | None:
    node = x.node
    role = site.role(node)
    if not isinstance(role, roles.Linear | roles.Affine) or not site.is_private(x):
        return None
    if x.fact.content is not None or not site.is_free(node):
        return None
    if role.weights is not None:
        weights: roles.Weights | None = site.ask(role.weights, node)
        if weights is None:
            return None
        bias = next(iter(node.inputs[weights.bias :]), None) if weights.bias is not None else None
        return _Layer(node, weights, None, bias)
    if not (
        isinstance(role, roles.Affine) and role.adds and through_adder and len(node.inputs) == 2
    ):
        return None
    for data, bias in (node.inputs, node.inputs[::-1]):
        inner = data and bias and bias.fact.known and _layer(site, data, through_adder=False)
        if inner and inner.weights.bias is None and data and data.fact.shape == x.fact.shape:
            fits = not role.bias_axis or site.ask(role.bias_axis, node) == inner.weights.axis
            return (
                inner._replace(adder=node, bias=bias, takes_vector=bool(role.bias_axis))
                if fits
                else None
            )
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


def _scaled_weight(
    site: Site, layer: _Layer, weight: Value, scale: Array
) -> Constant | Stay | None:
    constant = site.fact(weight).constant
    if (
        constant is None
        or weight.node.is_op
        or not constant.size
        or not weight.fact.has_dtype(layer.linear.outputs[0].fact.dtype)
    ):
        return None
    if not site.owns(layer.linear, weight):
        return _SHARED
    factors = layer.weights.spread(scale).astype(
        np.float32 if constant.dtype in HALVES else constant.dtype
    )
    if not _fits(scale, factors.dtype) or not _stays_in_range(site, constant, factors):
        return _OUT_OF_RANGE
    return site.run.computer.derive(_SCALE, [constant, InMemory(factors)], like=constant)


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


def _stays_in_range(site: Site, weight: Constant, factors: Array) -> bool:
    """Each channel's largest weight must stay finite, and far enough above the subnormals that
    the smaller ones lose no more than rounding the largest does."""
    limits, array = dtypes.limits(weight.dtype), widened(site.run.computer.read(weight))
    shape = (1,) * (array.ndim - factors.ndim) + factors.shape
    others = tuple(axis for axis, size in enumerate(shape) if size == 1)
    before = np.maximum(array.max(others, keepdims=True), -array.min(others, keepdims=True))
    after = before.astype(np.float64) * np.abs(factors).astype(np.float64)
    sinks = (after < float(limits.tiny)) & (after < before) & (factors != 0)
    return bool((after <= float(limits.max)).all()) and not sinks.any()
