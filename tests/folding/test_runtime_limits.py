"""Folds that would be right by the algebra, but that a runtime or ONNX's checker cannot take."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import folder
from text_models import folded, model, noise, ops, why_left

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


NO_INTEGERS = np.zeros(0, np.int64)


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize(
    "divisor", ["Expand(s, s)", "Expand(zero, s)", "ConstantOfShape<value=int64[1]{0}>(s)"]
)
def test_an_empty_divisor_gains_no_zero(op, divisor):
    text = f"(int64[N] x) => (int64[N] y) {{ s = Shape(x)  d = {divisor}  y = {op}(x, d) }}"
    folded(model(text, zero=np.zeros(1, np.int64)), {"x": NO_INTEGERS})


def test_a_divisor_without_zeros_is_still_left_to_broadcasting():
    text = "(int64[N] x) => (int64[N] y) { s = Shape(x)  d = Expand(two, s)  y = Div(x, d) }"
    result, _ = folded(model(text, two=np.array([2])), {"x": NO_INTEGERS}, {"x": np.arange(5)})
    assert ops(result) == {"Div": 1}


def test_a_loop_of_no_trips_may_divide_by_their_number():
    text = """(int64[N] x, float[0] z) => (int64[N] y) { n = Size(z)  y = Loop(n, "", x) <
        body = b (int64 i, bool c, int64[N] p) => (bool d, int64[N] q) {
        d = Identity(c)  q = Div(p, n) }> }"""
    folded(model(text), {"x": np.arange(2), "z": ONES[:0]})


def test_a_string_that_is_repeated_no_times_is_not_parsed():
    text = """(string[1] word, float[N] x) => (float[N] y) {
        s = Shape(x)  e = Expand(word, s)  c = Cast<to=1>(e)  y = Add(x, c) }"""
    folded(model(text), {"word": np.array(["no number"], object), "x": ONES[:0]})


def test_views_stay_around_an_op_that_does_not_broadcast_yet():
    text = """(float[1,2] x) => (float[1,2] y) {
        p = Squeeze<axes=[0]>(x)  m = Max(p, w)  y = Unsqueeze<axes=[0]>(m) }"""
    folded(model(text, opset=7, w=ZEROS), (1, 2))


def test_a_bound_of_a_clip_keeps_its_view():
    text = """(float[1,1] x, float[1,1] low) => (float[1,1] y) <int64[1] s = {1},
        int64[2] t = {1, 1}> { p = Reshape(x, s)  q = Reshape(low, s)  c = Clip(p, q)
        y = Reshape(c, t) }"""
    folded(model(text), {"x": noise(1, 1), "low": ONES[:1, None]})


def test_a_bound_of_a_clip_is_not_transposed():
    text = """(float[8,9] x, float[8,9] z, float[K] low) => (float[8,9] y) {
        p = Transpose(x)  q = Transpose(z)  s = Add(p, q)  c = Clip(s, low)  y = Transpose(c) }"""
    folded(model(text), {"x": noise(8, 9), "z": noise(8, 9), "low": ZEROS[:1]})


@pytest.mark.parametrize("opset", [11, 12])
@pytest.mark.parametrize(
    "nodes", ["Clip(x, zero)  y = Clip(p, zero, most)", "Clip(x, zero)  y = Relu(p)"]
)
def test_an_absent_bound_in_float16_does_to_infinity_what_it_did(opset, nodes):
    bounds = {"zero": np.array(0, np.float16), "most": np.array(65504, np.float16)}
    original = model(f"(float16[1] x) => (float16[1] y) {{ p = {nodes} }}", opset=opset, **bounds)
    folded(original, {"x": np.array([np.inf], np.float16)})
