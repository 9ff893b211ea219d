"""Canonicalisation: one spelling for the parts of a normalisation. None of these adds a node."""

from folder.rewriting.authoring import Builder, Operand, Result
from folder.rules.fusions.reading import fusion, made_by, scalar
from folder.rules.fusions.statistics import reduction


@fusion("(x * (Reciprocal(root := Sqrt(_)) | (1 / (root := Sqrt(_))))) | (x * v ** -0.5)")
def divide_by_deviation(
    b: Builder, x: Operand, root: Operand | None = None, v: Operand | None = None
) -> Result:
    """Multiplying by the inverse of a deviation is dividing by it."""
    if not _is_variance(b, v or b.operands(root or x)[0]):
        return None
    return b.op("Div", x, root or b.op("Sqrt", v))


@fusion("v ** 0.5")
def root_of_variance(b: Builder, v: Operand) -> Result:
    """A variance to the power of a half is its square root."""
    return b.op("Sqrt", v) if _is_variance(b, v) else None


@fusion(
    "x * ((gain * (Reciprocal(root := Sqrt(v)) | (1 / (root := Sqrt(v)))))"
    " | (gain / (root := Sqrt(v))))"
)
def apply_gain_last(b: Builder, x: Operand, gain: Operand, root: Operand, v: Operand) -> Result:
    """x (gain / deviation) = (x / deviation) gain"""
    if x.shape != b.root.shape or not _is_variance(b, v):
        return None
    return b.op("Mul", b.op("Div", x, root), gain)


@fusion("(x * gain) / (root := Sqrt(v))")
def divide_before_gain(b: Builder, x: Operand, gain: Operand, root: Operand, v: Operand) -> Result:
    """(x gain) / deviation = (x / deviation) gain"""
    if not gain.fact.known or x.shape != b.root.shape or not _is_variance(b, v):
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


def _is_variance(b: Builder, v: Operand) -> bool:
    """Whether it is a mean or a sum, perhaps with an epsilon or a floor."""
    operands = made_by(b, v, "Add", "Max", "Clip")
    inner = [x for x in operands if x and scalar(x, v) is None] or [v]
    return len(inner) == 1 and reduction(b, inner[0], "ReduceMean", "ReduceSum") is not None
