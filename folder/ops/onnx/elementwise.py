"""Elementwise arithmetic, comparisons and logic."""

from folder.ops.families import ANY, FLOAT, INTEGER, LOGIC, NUMBER, binary, selection, unary
from folder.ops.onnx.domain import ONNX

for op_type, kernel in {
    **{"Sqrt": "sqrt", "Reciprocal": "reciprocal", "Exp": "exp", "Log": "log", "Erf": "erf"},
    **{"Floor": "floor", "Ceil": "ceil", "Round": "rint", "IsNaN": "isnan"},
    **{"Sin": "sin", "Cos": "cos", "Tan": "tan", "Sinh": "sinh", "Cosh": "cosh", "Tanh": "tanh"},
    **{"Asin": "arcsin", "Acos": "arccos", "Atan": "arctan", "Expm1": "expm1", "Log1p": "log1p"},
    **{"Asinh": "arcsinh", "Acosh": "arccosh", "Atanh": "arctanh"},
}.items():
    unary(ONNX, op_type, kernel, FLOAT)
unary(ONNX, "Abs", "absolute", NUMBER)
unary(ONNX, "Neg", "negative", NUMBER)
unary(ONNX, "Sign", "sign", NUMBER)
unary(ONNX, "Not", "logical_not", LOGIC)
unary(ONNX, "BitwiseNot", "invert", INTEGER)

# Before opset 7 these broadcast by the attributes `broadcast` and `axis`, which we do not know.
binary(ONNX, "Add", "add")
binary(ONNX, "Sub", "subtract")
binary(ONNX, "Mul", "multiply")
binary(ONNX, "Div", "divide")
binary(ONNX, "Equal", "equal", ANY)
binary(ONNX, "Less", "less")
binary(ONNX, "Greater", "greater")
binary(ONNX, "LessOrEqual", "less_equal")
binary(ONNX, "GreaterOrEqual", "greater_equal")
binary(ONNX, "And", "logical_and", LOGIC)
binary(ONNX, "Or", "logical_or", LOGIC)
binary(ONNX, "Xor", "logical_xor", LOGIC)
binary(ONNX, "BitwiseAnd", "bitwise_and", INTEGER)
binary(ONNX, "BitwiseOr", "bitwise_or", INTEGER)
binary(ONNX, "BitwiseXor", "bitwise_xor", INTEGER)
selection(ONNX, "Where")
