"""Division of vectors by their L1 or L2 norm."""

from typing import NamedTuple

from folder.rewriting.authoring import Builder, Operand, Result
from folder.rules.fusions.reading import fusion, operands_if, other_reader, too_precise
from folder.rules.fusions.statistics import reduction, squared, with_epsilon, with_floor

_LAYER = "LpNormalization"
_LARGEST_FLOOR = 1.001e-12
"""PyTorch's and Keras's. A larger floor under a norm changes the results for vectors that occur."""


class _Norm(NamedTuple):
    """The `p`-norm of `x`, but at least `floor`, by the nodes `inner`."""

    x: Operand
    p: int
    axes: tuple[int, ...]
    floor: float
    has_epsilon: bool
    inner: list[Operand]


def _norm(b: Builder, y: Operand) -> _Norm | None:
    shifted, epsilon = with_epsilon(b, y)
    norm, floor = with_floor(b, shifted)
    inner = [y, norm]
    if operands := operands_if(b, norm, "Sqrt"):
        shifted, inside = with_epsilon(b, operands[0])
        total, square_floor = with_floor(b, shifted)
        found = reduction(b, total, "ReduceSum", "ReduceSumSquare")
        x = found and (squared(b, found.x) if found.op_type == "ReduceSum" else found.x)
        p, floor, epsilon = 2, max(floor, square_floor**0.5), epsilon or inside
        inner.append(operands[0])
    else:
        found = reduction(b, norm, "ReduceL1", "ReduceL2", "ReduceSum")
        is_signed = found and found.op_type == "ReduceSum" and not operands_if(b, found.x, "Abs")
        x = found.x if found and not is_signed else None
        p = 2 if found and found.op_type == "ReduceL2" else 1
    if found is None or x is None:
        return None
    return _Norm(x, p, found.axes, floor, bool(epsilon), [*inner, *found.inner, found.x, x])


@fusion(
    "x / (divisor := (ReduceL1 | ReduceL2 | ReduceSum | Sqrt | Clip | Max | Add | Expand"
    " | Unsqueeze | Reshape)(*_, **_))",
    assumes="no norm of a fused LpNormalization lies between 0 and 1e-12, or is infinite",
)
def fuse_lp_normalization(b: Builder, x: Operand, divisor: Operand) -> Result:
    """x / max(‖x‖, 1e-12) is LpNormalization."""
    norm = _norm(b, (operands_if(b, divisor, "Expand") or [divisor])[0])
    if norm is None or x not in (norm.x, *operands_if(b, norm.x, "Abs")) or b.root.shape != x.shape:
        return None
    if len(norm.axes) != 1:
        return f"it is like {_LAYER}, but has several axes"
    if norm.has_epsilon:
        return f"it is like {_LAYER}, but adds an epsilon"
    if not norm.floor:
        return f"it is like {_LAYER}, but gives NaN for a vector of zeros: its norm has no floor"
    if norm.floor > _LARGEST_FLOOR:
        return f"it is like {_LAYER}, but does not divide by less than {norm.floor:.3g}"
    inner = [divisor, *(each for each in norm.inner if each != x)]
    reason = too_precise(_LAYER, x.dtype) or other_reader(b, _LAYER, inner)
    return reason or b.op(_LAYER, x, axis=norm.axes[0], p=norm.p)
