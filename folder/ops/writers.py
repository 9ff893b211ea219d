"""Writers build the nodes for a role from its terms, as in `build.op("Scale", x, by=2)`.

A writer is a function `(build, *data, **terms)`. It names ONNX's ops, which each dialect
translates. Those here serve every dialect; a dialect's own `writers.py` adds the rest.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from folder.ir.dims import Dim
from folder.ops import roles
from folder.ops.bounds import constant_bound
from folder.ops.dialect import Unspellable
from folder.ops.operand import Operand
from folder_kernels.dtypes import FLOATS, limits

Build: TypeAlias = Any
"""A `RuleBuilder`, which is defined in a higher layer."""
Writers: TypeAlias = dict[type[roles.Role], Callable[..., Any]]
OPEN_END = 2**63 - 1
"""How ONNX and ATen write the bound of a slice that runs to the end."""


def _term(build: Build, x: Operand, numbers: ArrayLike) -> Any:
    """A constant of the dtype of `x`."""
    wide = np.asarray(numbers, np.float64)
    narrow = wide.astype(x.dtype)
    if x.dtype in FLOATS:
        fits = np.abs(wide).max(initial=0) <= float(limits(x.dtype).max)
    else:
        fits = (narrow == wide).all() and np.abs(wide).max(initial=0) < 2**53
    if not fits:
        raise Unspellable(f"its constant does not fit {x.dtype}")
    return build.constant(narrow)


def _scale(build: Build, x: Operand, *, by: ArrayLike) -> Any:
    return build.op("Mul", x, _term(build, x, by))


def _shift(build: Build, x: Operand, *, by: ArrayLike, sign: int = 1) -> Any:
    addend = _term(build, x, by)
    return build.op("Add", x, addend) if sign > 0 else build.op("Sub", addend, x)


def _permutation(build: Build, x: Operand, *, order: Sequence[int]) -> Any:
    return build.op("Transpose", x, perm=order)


def _concatenation(build: Build, *parts: Operand, axis: int) -> Any:
    return build.op("Concat", *parts, axis=axis)


def _piece(build: Build, x: Operand, *, axis: int, start: Dim, end: Dim) -> Any:
    first, last = (constant_bound(x.shape[axis], position) for position in (start, end))
    if first is None or last is None:
        raise Unspellable("no constant bounds give its slice at every size")
    piece = build.op("Slicing", x, cuts={axis: roles.Cut(first, last)})
    return build.with_shape(piece, (*x.shape[:axis], end - start, *x.shape[axis + 1 :]))


def _lookup(build: Build, table: Operand, indices: Operand, *, axis: int) -> Any:
    return build.op("Gather", table, indices, axis=axis)


SHARED: Writers = {
    roles.Piece: _piece,
    roles.Lookup: _lookup,
    roles.Scale: _scale,
    roles.Shift: _shift,
    roles.Permutation: _permutation,
    roles.Concatenation: _concatenation,
}

IS_IDLE: dict[type[roles.Role], Callable[..., bool]] = {
    roles.View: lambda x, shape, **_: x.fact.shape == tuple(shape),
    roles.Permutation: lambda x, order: list(order) == sorted(order),
    roles.Concatenation: lambda *parts, axis: len(parts) == 1,
    roles.Piece: lambda x, axis, start, end: (start, end) == (0, x.shape[axis]),
    roles.Slicing: lambda x, cuts: not cuts,
    roles.Padding: lambda x, margins, value: not np.any(margins),
    roles.Conversion: lambda x, to: x.dtype == to,
}
"""Whether these terms leave the first operand as it is, so that no node is needed."""
