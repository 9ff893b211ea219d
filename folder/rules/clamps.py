"""Relu, Clip, Min and Max, which keep a value between constant bounds."""

import math
from typing import NamedTuple

import numpy as np

from folder.ops.families import inspected
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rules.neighbors import keyword, made_by
from folder_kernels import dtypes
from folder_kernels.dtypes import FLOAT16, FLOAT32, FLOATS

_CLAMP = "(Relu | Clip | Min | Max | tf.Relu6)"


class _Clamp(NamedTuple):
    x: Operand
    bounds: tuple[float, float]
    """Python's numbers, so that large integers stay exact."""


def _bound(x: Operand) -> float | None:
    array = inspected(x.fact)
    if array is None or array.size != 1:
        return None
    number: float = dtypes.widened(array).item()
    return None if math.isnan(number) else number


def _clamp_of(b: Builder, y: Operand) -> _Clamp | None:
    x, *others = b.operands(y)
    if made_by(b, y, "Relu", "tf.Relu6"):
        return _Clamp(x, (0, math.inf if made_by(b, y, "Relu") else 6))
    if made_by(b, y, "Clip"):
        low, high = (_clip_bound(b, y, side) for side in ("min", "max"))
        return None if low is None or high is None or not low <= high else _Clamp(x, (low, high))
    for data, constant in ((x, others[0]), (others[0], x)) if len(others) == 1 else ():
        is_widened = constant.shape != () and data.shape != y.shape
        if (bound := _bound(constant)) is not None and not is_widened:
            return _Clamp(data, (bound, math.inf) if made_by(b, y, "Max") else (-math.inf, bound))
    return None


def _clip_bound(b: Builder, y: Operand, side: str) -> float | None:
    """One that is absent is the largest finite number, which still clips infinity."""
    if given := [*b.operands(y), None, None][1 if side == "min" else 2]:
        return _bound(given)
    number = getattr(dtypes.limits(y.dtype), side)
    if y.dtype not in FLOATS:
        return int(number)
    if y.dtype == FLOAT16 and y.ref.node.version == 11:
        return None  # ONNX Runtime then clips in float32, and lets infinity through.
    attribute = keyword(b, y, side)
    return float(number if attribute is None else y.dtype.type(attribute))


@rule(f"{_CLAMP}(inner := {_CLAMP}(*_, **_), *_, **_)")
def merge_clamps(b: Builder, inner: Operand) -> Result:
    """Two pairs of bounds are one."""
    y = b.root
    if not ((first := _clamp_of(b, inner)) and (second := _clamp_of(b, y))) or second.x != inner:
        return None
    low, high = (min(max(bound, second.bounds[0]), second.bounds[1]) for bound in first.bounds)
    if (low, high) == first.bounds:
        return inner
    if (low, high) == second.bounds:
        return b.like(y, *(first.x if each == inner else each for each in b.operands(y)))
    if not b.dialect.translations("Clip"):
        return b.op("Relu6", first.x, domain="tf") if (low, high) == (0, 6) else None
    # Runtimes have Clip for fewer types than the standard, and an attribute has 32 bits.
    has_clip = y.dtype == FLOAT32 or made_by(b, y, "Clip") or made_by(b, inner, "Clip")
    fits = y.dtype not in FLOATS or all(float(np.float32(x)) == x for x in (low, high))
    if y.dtype in FLOATS:
        low, high = float(low), float(high)
    return b.op("Clip", first.x, min=low, max=high) if has_clip and fits else None
