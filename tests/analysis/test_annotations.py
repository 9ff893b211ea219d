"""What is believed of the annotation of an unknown op."""

import numpy as np
import pytest

import folder
from text_models import model, ops


def sized(given, annotated, before="g = Identity(x)"):
    """The output is the shape of `h`, which an unknown op makes."""
    text = f"""(float[{given}] x) => (int64[?] y) <{annotated}> {{
        {before}  h = acme.Plugin(g)  y = Shape(h) }}"""
    return model(text, domains=["acme"])


@pytest.mark.parametrize(
    ("given", "annotated"),
    [
        ("N,4", "float[1,4] h"),
        ("N,4", "float[8,4] h"),
        ("N,4", "float[32] h"),
        ("8,4", "float[1,4] h"),
        ("1,3,H,W", "float[1,8,224,224] h"),
        ("2,9", "float[2,4] g, float[2,8] h"),
    ],
)
def test_sizes_that_may_be_stale_are_not_believed(given, annotated):
    original = sized(given, annotated)
    assert "Shape" in ops(folder.simplify(original))
    found = folder.infer(folder.from_onnx(original)).value("h")
    assert found.dtype == np.float32 and not any(isinstance(dim, int) for dim in found.shape)


@pytest.mark.parametrize("pin", [{"dims": {"W": 9}}, {"input_shapes": {"x": [2, 9]}}])
def test_pinning_the_inputs_does_not_revive_them(pin):
    once = folder.simplify(sized("2,W", "float[2,4] h"), **pin)
    assert "Shape" in ops(once) and "Shape" in ops(folder.simplify(once))


def test_sizes_that_fit_the_operands_are_believed():
    assert "Shape" not in ops(folder.simplify(sized("2,4", "float[2,8] h")))
    assert folder.infer(folder.from_onnx(sized("N,4", "float[N,8] h"))).value("h").shape[1] == 8


@pytest.mark.parametrize(
    ("given", "annotated"),
    [("4,16", "8,16"), ("1,3,320,320", "1,3,640,640"), ("1,64", "1,128,768")],
)
def test_a_fold_does_not_keep_the_old_size_of_a_static_input(given, annotated):
    once = folder.simplify(sized(given, f"float[{annotated}] h"))
    assert "Shape" in ops(once) and "Shape" in ops(folder.simplify(once))


@pytest.mark.parametrize(
    ("annotated", "call"),
    [
        ("float[1,3,8,8] g, float[1,5,4,4] h", "acme.Plugin(g)"),
        ("float[1,5,8,8] h", "acme.Plugin(g, w)"),
        ("float[1,3,7,7] h", "acme.Plugin<size=[7,7]>(g)"),
    ],
)
def test_a_fold_believes_sizes_that_something_explains(annotated, call):
    text = f"""(float[1,3,8,8] x) => (int64[?] y) <{annotated}> {{
        g = Relu(x)  h = {call}  y = Shape(h) }}"""
    original = model(text, domains=["acme"], w=np.ones((5, 3), np.float32))
    assert "Shape" not in ops(folder.simplify(original))


def test_a_name_in_an_annotation_needs_trust():
    graph = folder.from_onnx(sized("N,4", "float[N,8] h"))
    assert folder.infer(graph).value("h").shape[0] != "N"
    assert folder.infer(graph, trust_dim_names=True).value("h").shape[0] == "N"
