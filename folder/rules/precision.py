"""What an inexact rule must check, so that it changes rounding and no more. No rules are here."""

from itertools import islice
from typing import cast

import numpy as np

from folder.ir.constants import Array, DType
from folder.ops import roles
from folder.rewriting.authoring import Builder, Operand
from folder.rules.neighbors import is_a, readers
from folder_kernels import dtypes
from folder_kernels.dtypes import FLOATS, INTEGERS, widened

ROUNDS = "merging it would lose an addend, or rounding that looks intended"
OUT_OF_RANGE = "merging it would change where the result overflows or underflows"
DISCONTINUOUS = "its result is rounded or compared, where the last bit can matter"

_STEP_FUNCTIONS = (
    *("Floor", "Ceil", "Round", "Sign", "Mod", "Range", "Resize", "Upsample"),
    *("QuantizeLinear", "DynamicQuantizeLinear"),
    *("tf.Round", "tf.Rint", "tf.FloorDiv", "tf.FloorMod", "tf.Mod", "tf.Range"),
)
_LOOKAHEAD = 12


def reaches_step_function(b: Builder, y: Operand) -> bool:
    """Whether a node soon after `y` would make a whole unit of an error in its last bit."""
    queue = readers(b, y)
    for _, node in zip(range(_LOOKAHEAD), queue):
        op = b.scope.policy.pure.get(node)
        if is_a(b, node, *_STEP_FUNCTIONS):
            return True
        if op and (op.role(roles.Elementwise) or op.role(roles.Moves)):
            if node.outputs[0].fact.dtype not in FLOATS:
                return True
            queue += readers(b, b.operand(node.outputs[0]))
    return False


def is_truncated(b: Builder, y: Operand) -> bool:
    """Whether a reader drops the fraction of `y`, so that a whole quotient must stay whole.

    A layer rounds its sums anyway, so for a layer's result only this near case counts.
    """
    return any(
        is_a(b, node, "Floor", "Ceil")
        or (is_a(b, node, "Cast", "tf.Cast") and node.outputs[0].fact.dtype in INTEGERS)
        for node in islice(b.scope.graph.successors(y.ref.node), _LOOKAHEAD)
    )


def is_moderate(factors: Array, dtype: DType) -> bool:
    """Whether these factors use up little of the type's range: at most 16 in float16."""
    most, sizes = 2.0 ** (dtypes.limits(dtype).maxexp // 4), np.abs(factors)
    return bool(((sizes >= 1 / most) & (sizes <= most)).all())


def scales_merge(first: Array, second: Array, dtype: DType) -> bool:
    """Whether one factor does what two do in turn: their product is a normal number, and the value
    between them is not far beyond both the operand and the result."""
    limits, between, product = dtypes.limits(dtype), np.abs(first), np.abs(first * second)
    is_normal = (product >= float(limits.tiny)) & (product <= float(limits.max))
    excess = between / np.clip(between, np.minimum(product, 1), np.maximum(product, 1))
    is_zero = (first == 0) & np.isfinite(second)
    return bool((is_normal | is_zero).all()) and is_moderate(np.where(is_zero, 1, excess), dtype)


def fits(values: Array, dtype: DType) -> bool:
    """Whether the values neither overflow nor, as a whole, sink to where precision is lost."""
    limits, largest = dtypes.limits(dtype), float(np.abs(values).max(initial=0))
    return largest == 0 or float(limits.tiny) <= largest <= float(limits.max)


def keeps_addends(first: Array, scale: Array, second: Array, stored: DType, dtype: DType) -> bool:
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


def stays_in_range(weight: Operand, factors: Array) -> bool:
    """Each channel's largest weight must stay finite, and far enough above the subnormals that
    the smaller ones lose no more than rounding the largest does."""
    limits, array = dtypes.limits(weight.dtype), cast(Array, weight.value)
    sizes = (
        np.abs(factors)
        .astype(np.float64)
        .reshape((1,) * (array.ndim - factors.ndim) + factors.shape)
    )
    # Where nothing grows, any weight that stays normal is proof, and the rest need not be read.
    first = widened(array[tuple(slice(None) if n > 1 else slice(1) for n in sizes.shape)])
    if sizes.max() <= 1 and (np.abs(first) * sizes >= float(limits.tiny)).all():
        return True
    array, others = widened(array), tuple(axis for axis, n in enumerate(sizes.shape) if n == 1)
    before = np.maximum(array.max(others, keepdims=True), -array.min(others, keepdims=True))
    after = before.astype(np.float64) * sizes
    sinks = (after < float(limits.tiny)) & (after < before) & (sizes != 0)
    return bool((after <= float(limits.max)).all()) and not sinks.any()
