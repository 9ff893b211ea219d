"""Folds that would be right by the algebra, but that a runtime or ONNX's checker cannot take."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import folder
from text_models import folded, model, ops, why_left

ONES, ZEROS = np.ones(2, np.float32), np.zeros(2, np.float32)
TRAINING = "y, a, b = BatchNormalization<training_mode=1>(x, scale, bias, mean, variance)"
MEAN = "Constant<value_floats=[0.0, 0.0]>()"
LAB = '<domain: "lab", opset_import: ["": 18, "lab": 1]>'
FUNCTIONS = f"""
    {LAB} Train (x, scale, bias, mean, variance) => (y) {{ {TRAINING} }}
    {LAB} Outer (x, s, b, m, v) => (y) {{ y = lab.Train(x, s, b, m, v) }}
    {LAB} Pass (x) => (y) {{ y = Identity(x) }}
    {LAB} Own (x, scale, bias) => (y) {{
        mean = {MEAN}  variance = Cos(mean)  {TRAINING} }}"""


@pytest.mark.parametrize(
    "nodes",
    [
        f"mean = {MEAN}  {TRAINING}",
        f"mean = Neg(zero)  {TRAINING}",
        f"""mean = {MEAN}  total = ReduceSum<keepdims=0>(x)
        finite = Equal(total, total)
        y = If(finite) <else_branch = e () => (float[2,2,3] q) {{ q = Neg(x) }},
          then_branch = t () => (float[2,2,3] p) {{ {TRAINING.replace("y,", "p,")} }}>""",
        f"m = {MEAN}  same = Identity(m)  mean = Identity(same)  {TRAINING}",
        f"m = {MEAN}  mean = lab.Pass(m)  {TRAINING}",
        f"mean = {MEAN}  y = lab.Train(x, scale, bias, mean, variance)",
        f"mean = {MEAN}  y = lab.Outer(x, scale, bias, mean, variance)",
        "y = lab.Own(x, scale, bias)",
        f"""m = {MEAN}  n = Constant<value_int=2>()
        z, last = Loop(n, "", x, m) <body = b (int64 i, bool c, float[2,2,3] p, float[2] mean)
            => (bool d, float[2,2,3] q, float[2] r) {{
            d = Identity(c)  r = Neg(bias)  {TRAINING.replace("y,", "q,")} }}>  y = Neg(z)""",
    ],
    ids=["stored", "computed", "captured", "view", "returned", "call", "nested", "own", "carried"],
)
def test_running_statistics_share_no_memory(nodes):
    weights = {"scale": ONES, "variance": ONES, "bias": ZEROS, "zero": -ZEROS}
    text = f"(float[2,2,3] x) => (float[2,2,3] y) {{ {nodes} }} {FUNCTIONS}"
    folded(model(text, domains=["lab"], **weights), (2, 2, 3))


def test_a_type_newer_than_the_ir_version_is_neither_stored_nor_declared():
    text = """(float x) => (float[2] y, float[2] z) {
        a = Cast<to=17>(w)  y = DequantizeLinear(a, x)  z = Cast<to=1>(a) }"""
    old = model(text, opset=19, ir=8, w=ONES)
    onnx.checker.check_model(old, full_check=True)
    result, report = folded(old, {"x": np.array(2, np.float32)})
    assert ops(result) == {"Cast": 1, "DequantizeLinear": 1}
    assert "too old" in why_left(report, "Cast").detail
    assert ops(folder.simplify(model(text, opset=19, ir=9, w=ONES))) == {"DequantizeLinear": 1}


def test_a_model_that_already_stores_such_a_type_still_folds():
    text = "(float x) => (float[2,1] y) { t = Transpose(w)  y = DequantizeLinear(t, x) }"
    sloppy = model(text, opset=21, ir=8, w=np.ones((1, 2), ml_dtypes.float8_e4m3fn))
    assert ops(folder.simplify(sloppy)) == {"DequantizeLinear": 1}
