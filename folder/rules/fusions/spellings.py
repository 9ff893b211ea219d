"""Canonicalisation: one spelling for the parts of a layer. None of these adds a node."""

import numpy as np

from folder.rewriting.authoring import Builder, Operand, Result
from folder.rules.fusions.reading import fusion, operands_if, scalar
from folder.rules.fusions.statistics import Reduction, centered, reduction, squared


@fusion(
    "(x * (Reciprocal(root := Sqrt(_)) | (1 / (root := Sqrt(_))) | (root := Sqrt(_)) ** -1))"
    " | (x * v ** -0.5)"
)
def divide_by_deviation(
    b: Builder, x: Operand, root: Operand | None = None, v: Operand | None = None
) -> Result:
    """Multiplying by the inverse of a deviation is dividing by it."""
    if not _variance(b, v or b.operands(root or x)[0]):
        return None
    return b.op("Div", x, root or b.op("Sqrt", v))


@fusion("v ** 0.5")
def root_of_variance(b: Builder, v: Operand) -> Result:
    """A variance to the power of a half is its square root."""
    return b.op("Sqrt", v) if _variance(b, v) else None


@fusion(
    "x * ((gain * (Reciprocal(root := Sqrt(v)) | (1 / (root := Sqrt(v)))))"
    " | (gain / (root := Sqrt(v))))"
)
def apply_gain_last(b: Builder, x: Operand, gain: Operand, root: Operand, v: Operand) -> Result:
    """x (gain / deviation) = (x / deviation) gain"""
    if not _is_spread_of(b, v, x) or _is_spread_of(b, v, gain):
        return None
    return b.op("Mul", b.op("Div", x, root), gain)


@fusion("(x * gain) / (root := Sqrt(v))")
def divide_before_gain(b: Builder, x: Operand, gain: Operand, root: Operand, v: Operand) -> Result:
    """(x gain) / deviation = (x / deviation) gain"""
    if not _is_spread_of(b, v, x) or _is_spread_of(b, v, gain):
        return None
    return b.op("Mul", b.op("Div", x, root), gain)


@fusion("x * factor + ((bias - mean * factor) | (-mean * factor) | -(mean * factor))")
def center_before_scaling(
    b: Builder, x: Operand, factor: Operand, mean: Operand, bias: Operand | None = None
) -> Result:
    """x f + (bias - mean f) = (x - mean) f + bias, which is how TensorFlow normalises."""
    found = reduction(b, mean, "ReduceMean")
    if found is None or found.x != x:
        return None
    y = b.op("Mul", b.op("Sub", x, mean), factor)
    return b.op("Add", y, bias) if bias else y


@fusion("(square - mean * mean) | (square - mean ** 2)")
def variance_about_mean(b: Builder, square: Operand, mean: Operand) -> Result:
    """mean(x²) - mean(x)² = mean((x - mean(x))²), which is how Keras takes a variance."""
    first, second = (reduction(b, each, "ReduceMean") for each in (mean, square))
    if not first or not second or first.axes != second.axes or squared(b, second.x) != first.x:
        return None
    if (earlier := centered(b, first.x)) and earlier.axes == first.axes:
        return square  # The mean has been taken away, and only its rounding error is left.
    if not (b.has_single_use(square) and b.has_single_use(second.x)):
        return None
    d = b.op("Sub", first.x, mean)
    return b.op("ReduceMean", b.op("Mul", d, d), axes=first.axes)


@fusion("Max(v, 0) | Relu(v)")
def drop_floor_of_variance(b: Builder, v: Operand) -> Result:
    """A mean of squares is not negative."""
    mean = reduction(b, v, "ReduceMean")
    return v if mean and squared(b, mean.x) else None


@fusion("x + x * (gate := (Erf | Tanh)(_))")
def factor_out_of_gate(b: Builder, x: Operand, gate: Operand) -> Result:
    """x + x gate = x (gate + 1)"""
    return b.op("Mul", x, b.op("Add", gate, b.constant(np.ones((), x.dtype))))


@fusion("x / (Exp(-x) + 1)")
def multiply_by_sigmoid(b: Builder, x: Operand) -> Result:
    """x / (1 + exp(-x)) = x sigmoid(x)"""
    return b.op("Mul", x, b.op("Sigmoid", x))


@fusion("role.View(y := role.View(left) @ role.View(right))")
def unstack_product(b: Builder, y: Operand, left: Operand, right: Operand) -> Result:
    """MatMul takes several batch dims, which tf2onnx makes one."""
    (first, second), batch = b.operands(y), b.root.shape[:-2]
    pairs = (left, first), (right, second), (b.root, y)
    fits = all(
        x.shape == (*batch, *stack.shape[1:]) and len(stack.shape) == 3 for x, stack in pairs
    )
    return b.op("MatMul", left, right) if fits and batch else None


def _variance(b: Builder, v: Operand) -> Reduction | None:
    """The mean or the sum that `v` is, but for an epsilon or a floor."""
    operands = operands_if(b, v, "Add", "Max", "Clip")
    inner = [x for x in operands if x and scalar(x, v) is None] or [v]
    return reduction(b, inner[0], "ReduceMean", "ReduceSum") if len(inner) == 1 else None


def _is_spread_of(b: Builder, v: Operand, x: Operand) -> bool:
    """Whether `v` is taken from the squares of `x`. Each may have centred it for itself."""
    found = _variance(b, v)
    if found is None or (source := squared(b, found.x)) is None:
        return False
    first, second = centered(b, source), centered(b, x)
    return source == x or bool(first and second and first.x == second.x)
