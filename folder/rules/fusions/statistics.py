"""Reading means, variances and norms."""

from typing import NamedTuple

from folder.ir import dims
from folder.ops import shapes
from folder.rewriting.authoring import Builder, Operand
from folder.rules.fusions.formulas import affine
from folder.rules.fusions.reading import (
    attribute,
    integers,
    is_near,
    op_type,
    operands_if,
    scalar,
    viewed,
)


class Reduction(NamedTuple):
    """A reduction of `x` that keeps its dims, by the nodes `inner`."""

    x: Operand
    axes: tuple[int, ...]
    """Sorted, and counted from the front."""
    op_type: str
    inner: list[Operand]


def reduction(b: Builder, y: Operand, *op_types: str) -> Reduction | None:
    """The dims may be put back by a view, and tf2onnx writes some means as a pool."""
    if "ReduceMean" in op_types and operands_if(b, y, "Mul", "Div"):
        total, scale, _, inner = affine(b, y, shifts=0)
        found = reduction(b, total, "ReduceSum")
        if found is None or not averages(found, scale):
            return None
        return found._replace(op_type="ReduceMean", inner=[*inner, *found.inner])
    reduced = viewed(b, y) or y
    pools = ["GlobalAveragePool"] * ("ReduceMean" in op_types)
    if not (operands := operands_if(b, reduced, *op_types, *pools)):
        return None
    x, kind = operands[0], op_type(reduced)
    rank = len(x.shape)
    if kind in pools:
        axes, kind = tuple(range(2, rank)), "ReduceMean"
    elif (
        (given := integers(b, reduced, "axes")) is None
        or (not given and attribute(b, reduced, "noop_with_empty_axes"))
        or not rank
    ):
        return None
    else:
        axes = tuple(sorted({axis % rank for axis in given or range(rank)}))
    if y.shape != shapes.reduced(x.shape, axes, True):
        return None
    return Reduction(x, axes, kind, [y, reduced])


def averages(found: Reduction, scale: float) -> bool:
    """Whether the reduction times `scale` is a mean."""
    count = dims.product(found.x.shape[a] for a in found.axes if found.op_type != "ReduceMean")
    return isinstance(count, int) and is_near(scale * count, 1, found.x.dtype)


def squared(b: Builder, y: Operand) -> Operand | None:
    """The `x` of `x * x` or `x ** 2`."""
    if len(operands := operands_if(b, y, "Mul", "Pow")) != 2:
        return None
    x, other = operands
    return x if (other == x if op_type(y) == "Mul" else scalar(other, x) == 2) else None


def with_floor(b: Builder, y: Operand) -> tuple[Operand, float]:
    """`y` as the larger of a value and a number, which may be 0."""
    operands, attrs = operands_if(b, y, "Clip", "Max"), y.ref.node.attrs
    if operands and op_type(y) == "Max" and operands[0].fact.known:
        operands.reverse()
    if not operands or any(operands[2:]) or "max" in attrs:
        return y, 0.0
    floor = scalar(operands[1], operands[0]) if operands[1:] else attrs.get("min")
    return (operands[0], floor) if floor is not None and floor >= 0 else (y, 0.0)


def centered(b: Builder, y: Operand) -> Reduction | None:
    """The mean in `y = x - mean(x)`."""
    operands = operands_if(b, y, "Sub")
    mean = reduction(b, operands[1], "ReduceMean") if operands else None
    return mean._replace(inner=[y, *mean.inner]) if mean and mean.x == operands[0] else None


def with_epsilon(b: Builder, y: Operand) -> tuple[Operand, float]:
    """`y` as a value plus a number, which may be 0."""
    operands = operands_if(b, y, "Add")
    for x, c in (operands, operands[::-1]) if operands else ():
        if (epsilon := scalar(c, x)) is not None:
            return x, epsilon
    return y, 0.0
