"""Views and transposes of a quantised weight, which belong on the weight as it is stored."""

from collections.abc import Sequence
from typing import Any

from folder.ir import dims
from folder.ops import roles
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rules.layout import transposed_weight
from folder.rules.neighbors import keyword

_STORED = "(q := QuantizeLinear(w, *_, **_)) | w"


@rule(
    f"(role.View | role.Permutation)(dq := DequantizeLinear({_STORED}, *_, **_))",
    moves_quantizers=True,
)
def move_before_quantizers(b: Builder, dq: Operand, w: Operand, q: Operand | None = None) -> Result:
    """The stored weight is rearranged, so that its reader finds DequantizeLinear next to it."""
    y, shape = b.root, b.root.fact.static_shape
    if w.fact.constant is None or shape is None or y.fact.known:
        return None
    permutation = b.role(y, roles.Permutation)
    order = b.ask(y, permutation.order) if permutation else None
    x = transposed_weight(b, w, order) if order else b.weight(w.fact.constant.reshaped(shape), w)
    for quantizer in filter(None, (q, dq)):
        if (moved := _moved(b, quantizer, x, order)) is None:
            return None
        x = moved
    return x


def _moved(b: Builder, y: Operand, x: Operand, order: Sequence[int] | None) -> Operand | None:
    """The quantiser that makes `y`, applied to its rearranged operand `x`."""
    parameters: list[Any] = b.operands(y)[1:]
    if all(dims.product(each.shape) == 1 for each in parameters if each):
        return None if keyword(b, y, "block_size") else b.like(y, x, *parameters)
    if not -len(y.shape) <= (axis := keyword(b, y, "axis")) < len(y.shape):
        return None
    axis %= len(y.shape)
    if keyword(b, y, "block_size"):
        known = (
            each.fact.constant and each.fact.rank == x.fact.rank for each in parameters if each
        )
        if order is None or not all(known):
            return None
        parameters = [each and transposed_weight(b, each, order) for each in parameters]
    if order is not None:
        return b.like(y, x, *parameters, axis=order.index(axis))
    for at, dim in enumerate(x.shape):
        if dim == y.shape[axis] and dims.product(x.shape[:at]) == dims.product(y.shape[:axis]):
            return b.like(y, x, *parameters, axis=at)
    return None
