"""Casts."""

from typing import Any

import numpy as np

from folder.ir.constants import DType
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder_kernels.dtypes import COMPILED, FLOATS, INTEGERS


@rule("(Cast | tf.Cast)(wide := (Cast | tf.Cast)(x, **_), **_)")
def cancel_casts(b: Builder, x: Operand, wide: Operand) -> Result:
    """It undoes a cast that loses nothing.

    ONNX Runtime drops such a pair even if a body reads it, and then fails. So the pair must not be
    left when what stood between it and the body is folded away.
    """
    return x if x.dtype == b.root.dtype and _holds_all(wide.dtype, x.dtype) else None


@rule("(Cast | tf.Cast)(wide := (Cast | tf.Cast)(x, **_))")
def cast_once(b: Builder, x: Operand, wide: Operand) -> Result:
    """The cast before it loses nothing."""
    if not _holds_all(wide.dtype, x.dtype) or b.root.dtype not in COMPILED:
        return None
    # An integer that does not fit wraps round, and a float does not.
    wraps = x.dtype in INTEGERS and wide.dtype in FLOATS and b.root.dtype in INTEGERS
    return None if wraps or wide.fact.known else b.like(b.root, x)


@rule("CastLike(x, _, **attrs)")
def cast_to_known_type(b: Builder, x: Operand, attrs: dict[str, Any]) -> Result:
    """The type to cast to is known."""
    return None if b.root.fact.known else b.op("Cast", x, to=b.root.dtype, **attrs)


def _holds_all(wide: DType, narrow: DType) -> bool:
    if wide not in COMPILED or narrow not in COMPILED:
        return False
    if narrow in INTEGERS and wide in FLOATS and wide.itemsize <= narrow.itemsize:
        return False  # NumPy calls int64 to float64 safe.
    return np.can_cast(narrow, wide)
