"""The elementwise functions and reductions, by name."""

import numpy as np

UNARY: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("absolute", "negative", "sign", "square", "reciprocal", "sqrt", "floor", "ceil", "rint"),
        *("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "arcsin", "arccos", "arctan"),
        *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
        *("invert", "logical_not", "isnan", "isinf", "isfinite"),
    )
}
BINARY: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "power"),
        *("maximum", "minimum", "equal", "not_equal", "less", "less_equal"),
        *("greater", "greater_equal", "logical_and", "logical_or", "logical_xor"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"),
    )
}
PREDICATES = frozenset(
    {"isnan", "isinf", "isfinite", "logical_not", "logical_and", "logical_or", "logical_xor"}
    | {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
)
# What a reduction, scan or scatter may combine with.
COMBINERS = ("add", "multiply", "maximum", "minimum")
LANES = 256
"""A reduction's independent partial results along a row, which let its loop be vectorised."""
PIECE = 1 << 16
"""A long row is reduced in pieces of this length, whatever the number of threads."""
