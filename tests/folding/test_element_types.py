"""A new node must exist for the type of its operand, in the model's opset and in runtimes."""

import numpy as np
import pytest
from onnx import TensorProto as T

from text_models import folded, model, ops


@pytest.mark.parametrize(("opset", "feeds"), [(19, []), (21, [(2, 4)])])
def test_views_of_float8_do_not_become_an_unsqueeze(opset, feeds):
    text = f"""(float[n,m] x) => (float[1,n,m] y) {{
        a = Cast<to={T.FLOAT8E4M3FN}>(x)
        s = Shape(x)
        t = Concat<axis=0>(one, s)
        b = Reshape<allowzero=1>(a, t)
        y = Cast<to=1>(b)
    }}"""
    result, _ = folded(model(text, opset=opset, ir=10, one=np.ones(1, np.int64)), *feeds)
    assert "Unsqueeze" not in ops(result)


def test_dims_are_not_read_from_a_type_that_shape_lacks():
    text = "(bfloat16[n,m] q, float[n,m] x) => (int64[2] y) { r = Relu(x)  y = Shape(r) }"
    result, _ = folded(model(text, opset=12))
    assert not any("q" in node.input for node in result.graph.node)


def test_no_identity_names_an_output_of_a_type_that_it_lacks():
    text = f"(float[2] x) => (float[2] y) {{ y = Cast<to={T.FLOAT6E2M3}>(x) }}"
    original = model(text, opset=28, ir=14)
    for port in (*original.graph.input, *original.graph.output):
        port.type.tensor_type.elem_type = T.FLOAT6E2M3
    assert ops(folded(original)[0]) == {"Cast": 1}
