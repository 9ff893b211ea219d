"""Bodies and local functions."""

import numpy as np
import onnx
import pytest

import folder
from text_models import folded, model, noise, ops, why_left


def flags(*shape):
    return [{"x": noise(*shape), "flag": np.array(flag)} for flag in (True, False)]


def test_an_if_on_a_provable_shape_is_inlined_with_unique_names():
    branch = """If(c) <then_branch = t () => (float[N] o) <float k = {2}> {
        h = Mul(SOURCE, k) o = Sin(h) },
        else_branch = e () => (float[N] o) { o = Abs(SOURCE) }>"""
    original = model(f"""(float[N] x) => (float[N] y) <int64 zero = {{0}}> {{
        n = Size(x)  c = GreaterOrEqual(n, zero)
        a = {branch.replace("SOURCE", "x")}  y = {branch.replace("SOURCE", "a")} }}""")
    assert ops(folded(original, (3,), (0,))[0]) == {"Mul": 2, "Sin": 2}


def test_an_inlined_branch_may_return_one_value_twice():
    original = model("""(float[N] x) => (float[N] a, float[N] b) <bool yes = {1}> {
        a, b = If(yes) <then_branch = t () => (float[N] p, float[N] q) {
        p = Neg(x) q = Identity(p) },
        else_branch = e () => (float[N] p, float[N] q) { p = Abs(x) q = Abs(x) }> }""")
    assert ops(folded(original, (2,))[0]) == {"Neg": 1, "Identity": 1}


def test_live_branches_see_outer_constants_and_free_outer_weights():
    original = model(
        """(float[N,100] x, bool flag) => (float[N,100] y) { y = If(flag) <
        then_branch = t () => (float[N,100] o) { v = Transpose(w)  o = MatMul(x, v) },
        else_branch = e () => (float[N,100] p) {
        s = Shape(x)  r = Reshape(x, s)  p = Neg(r) }> }""",
        w=noise(100, 100),
    )
    result, _ = folded(original, *flags(2, 100))
    assert ops(result) == {"If": 1, "MatMul": 1, "Neg": 1} and not result.graph.initializer


def test_a_branch_that_would_make_a_later_op_fail_is_ruled_out():
    original = model("""(float[N,4,T] x) => (float[?,?] y)
        <int64[1] one = {1}, int64[1] two = {2}> {
        s = Shape(x)  t = Gather(s, two)  c = Equal(t, one)
        h = If(c) <then_branch = a () => (float[] o) { o = Squeeze(x, two) },
                   else_branch = b () => (float[] p) { p = Identity(x) }>
        y = Transpose<perm=[1,0]>(h) }""")
    assert ops(folded(original, (3, 4, 1))[0]) == {"Squeeze": 1, "Transpose": 1}


LOOP = """(float[1] x) => (float[?] y, float[?] all)
    <int64 n = {3}, bool go = {1}, float[1] w = {2}> {
    y, all = Loop(n, go, START) <body = b (int64 i, bool c, float[?] a)
    => (bool d, float[?] e, float f) {
    d = Identity(c)  s = Size(a)  f = Cast<to=1>(s)  e = STEP }> }"""


def test_a_constant_loop_is_computed_with_its_scan_outputs():
    original = model(LOOP.replace("START", "w").replace("STEP", "Concat<axis=0>(a, w)"))
    assert not ops(folded(original, (1,))[0])


@pytest.mark.parametrize(
    ("step", "size_folds"), [("Mul(a, w)", True), ("Concat<axis=0>(a, w)", False)]
)
def test_a_carried_shape_is_known_only_if_the_body_keeps_it(step, size_folds):
    result, _ = folded(model(LOOP.replace("START", "x").replace("STEP", step)), (1,))
    assert ("Size" not in ops(result)) == size_folds


def test_a_loop_that_draws_is_not_computed():
    original = model(LOOP.replace("START", "w").replace("STEP", "RandomUniformLike(w)"))
    assert why_left(folded(original)[1], "Loop").reason == "impure"


def test_a_constant_scan_is_computed():
    original = model("""() => (float[2] last, float[2,3] all) <float[2] zero = {0, 0},
        float[3,2] rows = {1, 2, 3, 4, 5, 6}> { last, all = Scan(zero, rows) <num_scan_inputs = 1,
        scan_input_directions = [1], scan_output_axes = [1], body = b (float[2] a, float[2] row)
        => (float[2] sum, float[2] out) { sum = Add(a, row)  out = Neg(sum) }> }""")
    assert not ops(folded(original, {})[0])


def with_function(call, opset=18):
    return model(
        f"""(float[N] x) => (float[N] y) <float one = {{1}}> {{ {call} }}
        <domain: "lab", opset_import: ["": {opset}]>
        Wave (v, k) => (out) {{ r = Sqrt(k)  h = Mul(v, r)  out = Sin(h) }}""",
        domains=["lab"],
    )


def test_a_function_is_inlined_only_where_something_folds():
    result, report = folded(
        with_function("h = lab.Wave(x, one)  a = Abs(x)  y = lab.Wave(h, a)"), (3,)
    )
    assert ops(result) == {"Sin": 1, "Abs": 1, "Wave": 1} and len(result.functions) == 1
    assert "nothing in it folds" in why_left(report, "Wave").detail
    assert not folded(with_function("y = lab.Wave(x, one)"), (3,))[0].functions


def calling(depth, last):
    functions = "".join(
        f"""<domain: "lab", opset_import: ["": 18, "lab": 1]> F{i} (v) => (out) {{
        h = lab.F{i + 1}(v)  out = lab.F{i + 1}(h) }}"""
        for i in range(depth)
    )
    end = f"""<domain: "lab", opset_import: ["": 18, "lab": 1]> F{depth} (v) => (out) {{
        out = {last}(v) }}"""
    return model(f"(float x) => (float y) {{ y = lab.F0(x) }} {functions} {end}", domains=["lab"])


def test_functions_that_spell_a_million_nodes_are_left():
    assert ops(folder.simplify(calling(20, "Sin"))) == {"F0": 1}


def test_recursion_and_deep_nesting_are_refused():
    with pytest.raises(folder.FolderError, match="calls itself"):
        folder.simplify(calling(2, "lab.F0"))
    with pytest.raises(folder.FolderError, match="nested more than 24"):
        folder.simplify(calling(30, "Sin"))
    body = "o = Neg(x)"
    for _ in range(26):
        body = f"""o = If(flag) <then_branch = t () => (float o) {{ {body} }},
            else_branch = e () => (float o) {{ o = Abs(x) }}>"""
    with pytest.raises(folder.FolderError, match="nested more than 24"):
        folder.simplify(model(f"(float x, bool flag) => (float o) {{ {body} }}"))


def test_an_unknown_op_keeps_its_body_and_what_that_reads():
    original = model(
        """(float x) => (float y) <float w = {4}> { r = Sqrt(w)  i = Identity(x)
        y = lab.Run <body = b () => (float o) { o = Add(i, r) }> () }""",
        domains=["lab"],
    )
    result, _ = folded(original)
    [node] = result.graph.node
    assert node.attribute[0].g.node[0].input == ["x", "r"]
    assert onnx.numpy_helper.to_array(result.graph.initializer[0]) == 2


def test_a_draw_within_a_function_that_stays_keeps_its_loop():
    text = LOOP.replace("START", "w").replace("STEP", "lab.Noisy(w)")
    function = """<domain: "lab", opset_import: ["": 18]> Noisy (v) => (out) {
        k = Identity(v)  r = RandomUniformLike(k)  s = Sin(r)  t = Cos(s)  out = Add(t, r) }"""
    result = folder.simplify(model(text + function, domains=["lab"]), max_growth=0)
    assert ops(result)["Loop"] == 1


def test_a_branch_that_cannot_succeed_does_not_break_loading():
    original = model("""(float[3] x, bool flag) => (float[?] y) { y = If(flag) <
        then_branch = t () => (float[?] o) { s = Shape(x)  k = Neg(s)  o = ConstantOfShape(k) },
        else_branch = e () => (float[?] p) { p = Neg(x) }> }""")
    assert ops(folded(original, flags(3)[1])[0]) == {"Neg": 1}


@pytest.mark.parametrize("counter", ["int64", "int64[1]"])
def test_the_counter_has_the_rank_that_the_body_declares(counter):
    original = model(f"""() => (int64[?] y) <int64 n = {{2}}, bool go = {{1}}> {{
        y = Loop(n, go) <body = b ({counter} i, bool c) => (bool d, int64 rank) {{
        d = Identity(c)  s = Shape(i)  rank = Size(s) }}> }}""")
    assert not ops(folded(original, {})[0])


def test_a_kept_weight_keeps_its_loop():
    text = LOOP.replace("START", "w").replace(
        "e = STEP", "k = Constant<value_float=3.0>() e = Mul(a, k)"
    )
    assert ops(folded(model(text), (1,), keep=["k"])[0])["Loop"] == 1


def test_a_function_that_nothing_called_stays():
    assert len(folded(with_function("y = Neg(x)"))[0].functions) == 1


def test_an_inlined_function_may_hold_a_live_branch():
    original = model(
        """(float[N] x, bool flag) => (float[N] y) { y = lab.F(x, flag) }
        <domain: "lab", opset_import: ["": 18]> F (v, c) => (out) { i = Identity(v)  out = If(c) <
        then_branch = t () => (float[N] a) { a = Neg(i) },
        else_branch = e () => (float[N] b) { b = Abs(i) }> }""",
        domains=["lab"],
    )
    assert ops(folded(original, *flags(2))[0]) == {"If": 1, "Neg": 1, "Abs": 1}
