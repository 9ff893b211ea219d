"""A result loads in ONNX Runtime, at its default level, if the original does."""

import numpy as np
import onnx
import pytest

import folder
from text_models import folded, loading_error, model, noise, ops, why_left
from tf_reference import assert_folds_alike, tensorflow

NO = np.array(False)
INT8_WEIGHT = np.arange(24, dtype=np.int8).reshape(6, 4)
QUANTIZED = "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)"
INT8 = {"s": np.float32(0.1), "z": np.int8(0)}
CEIL_POOL = "MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>"


def ints(*values):
    return np.array(values, np.int64)


def still_loads(original, *feeds, **options):
    assert loading_error(original) is None
    result, report = folded(original, *feeds, **options)
    assert loading_error(result) is None
    return result, report


def in_a_branch(nodes, dtype="float", **weights):
    """`nodes` make `a` in the branch that the flag `c` takes. `width` is 4."""
    text = f"""({dtype}[N,4] x, bool c) => ({dtype}[?,?] y) {{
        shape = Shape(x)  width = Gather(shape, one)
        y = If<then_branch = yes () => ({dtype}[?,?] a) {{ {nodes} }},
               else_branch = no () => ({dtype}[?,?] b) {{ b = Neg(x) }}>(c) }}"""
    return model(text, one=ints(1), **weights)


def test_a_ceil_mode_pool_stays_hidden_and_the_rest_is_folded():
    text = f"""(float[N,1,5,5] x) => (float[N,2] y) {{
        same = Identity(x)  e = Exp(same)  shape = Shape(x)  f = Flatten(e)  s = Softmax(f)
        image = Reshape(s, shape)  p = {CEIL_POOL}(image)
        rows = Flatten(p)  t = Transpose(w)  y = MatMul(rows, t) }}"""
    result, report = still_loads(model(text, w=noise(2, 9)), (2, 1, 5, 5))
    assert not {"Identity", "Transpose"} & set(ops(result))
    assert "would expose the MaxPool 'p'" in why_left(report, "Shape").detail
    assert not report.warnings


def test_a_wrong_size_that_was_visible_meets_no_right_one():
    text = f"""(float[N,1,5,5] x, float[N,1,3,3] z) => (float[?,?,?,?] y) {{
        p = {CEIL_POOL}(x)  shape = Shape(z)  f = Flatten(z)  s = Softmax(f)
        image = Reshape(s, shape)  y = Add(p, image) }}"""
    still_loads(model(text), {"x": noise(2, 1, 5, 5), "z": noise(2, 1, 3, 3)})


def test_a_dispute_that_nothing_hides_costs_no_fold():
    text = f"(float[N,1,5,5] x) => (float[?,?,?,?] y) {{ i = Identity(x)  y = {CEIL_POOL}(i) }}"
    result, report = still_loads(model(text), (2, 1, 5, 5))
    assert ops(result) == {"MaxPool": 1}
    assert not report.warnings


@pytest.mark.parametrize(("size", "is_disputed"), [(19, True), (20, False)])
def test_a_resize_by_a_computed_ratio(size, is_disputed):
    text = f"""(float[N,1,10,10] x, float[N,1,{size},{size}] z) => (float[?,?,?,?] y) {{
        sx = Shape(x)  a = Gather(sx, hw)  b = Shape<start=2>(z)
        old = Cast<to=1>(a)  new = Cast<to=1>(b)
        ratio = Div(new, old)  scales = Concat<axis=0>(ones, ratio)
        r = Resize(x, , scales)  y = Concat<axis=1>(r, z) }}"""
    original = model(text, ones=np.ones(2, np.float32), hw=ints(2, 3))
    result, _ = still_loads(original, {"x": noise(2, 1, 10, 10), "z": noise(2, 1, size, size)})
    assert ("Div" in ops(result)) == is_disputed


def test_an_empty_part_that_does_not_fit():
    text = """(float[N,3] x) => (float[?,?] y) {
        shape = Shape(x)  width = Gather(shape, one)  less = Sub(width, one)
        dims = Concat<axis=0>(zero, less)  nothing = ConstantOfShape(dims)
        y = Concat<axis=0>(nothing, x) }"""
    still_loads(model(text, zero=ints(0), one=ints(1)), (2, 3))


def test_a_backward_slice_to_the_largest_integer():
    text = """(float[N,4] x) => (float[?,?] y) {
        shape = Shape(x)  width = Gather(shape, one)  last = Sub(width, one)
        r = Slice(x, last, end, one, back)  y = MatMul(r, w) }"""
    weights = {"one": ints(1), "end": ints(2**63 - 1), "back": ints(-1), "w": noise(4, 2)}
    still_loads(model(text, **weights), (2, 4))


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_a_zero_divisor_in_a_branch_that_never_runs(op):
    original = in_a_branch(f"d = Sub(width, four)  a = {op}(x, d)", "int64", four=ints(4))
    still_loads(original, {"x": ints(1, 2, 3, 4)[None], "c": NO})


def test_shapes_that_clash_in_a_loop_that_never_steps():
    text = """(float[N,4] x, int64 n) => (float[?,?] y) {
        shape = Shape(x)  flat = Reshape(x, rest)  e = Softmax(flat)  hidden = Reshape(e, shape)
        y = Loop<body = step (int64 i, bool go, float[?,?] v) => (bool on, float[?,?] next) {
            on = Identity(go)  next = MatMul(hidden, w) }>(n, , x) }"""
    original = model(text, rest=ints(-1), w=noise(3, 4))
    still_loads(original, {"x": noise(2, 4), "n": np.array(0)})


@pytest.mark.parametrize("between", ["t = Transpose(d)", "u = Transpose(d)  t = Mul(u, unit)"])
def test_a_quantised_weight_in_a_branch(between):
    nodes = f"d = DequantizeLinear<axis=0>(w, s)  {between}  a = MatMul(x, t)"
    weights = {"w": INT8_WEIGHT, "s": np.arange(1, 7, dtype=np.float32), "unit": np.float32(1)}
    still_loads(in_a_branch(nodes, **weights), {"x": noise(2, 4), "c": np.array(True)})


@pytest.mark.parametrize("between", ["f = Flatten(d)", "f = Max(d, d)"])
def test_a_view_does_not_come_to_follow_an_int8_activation(between):
    text = f"(float[N,2,4] x) => (float[] y) {{ {QUANTIZED}  {between}  y = Unsqueeze(f, axis) }}"
    rank = 3 if "Flatten" in between else 4
    text = text.replace("float[] y", f"float[{','.join('?' * rank)}] y")
    still_loads(model(text, opset=21, ir=10, axis=ints(1), **INT8), (3, 2, 4))


def test_a_float16_product_does_not_come_to_follow_a_transpose_of_batch_axes():
    text = """(float16[2,2,2] x) => (float16[2,2] y) {
        t = Transpose<perm=[1,2,0]>(x)  f = Flatten(t)  r = Reshape(f, cube)  y = MatMul(r, w) }"""
    result, _ = folded(model(text, w=np.ones(2, np.float16), cube=ints(2, 2, 2)))
    assert "Reshape" in ops(result)  # Without it, loading would crash this process.
    assert loading_error(result) is None


def test_a_reshape_of_an_empty_tensor():
    text = """(float[0,N] x) => (float[?,?,?] y) {
        shape = Shape(x)  rows = Gather(shape, zero)  half = Div(rows, two)
        columns = Gather(shape, one)  to = Concat<axis=0>(half, two, columns)
        y = Reshape(x, to) }"""
    still_loads(model(text, opset=13, zero=ints(0), one=ints(1), two=ints(2)), (0, 3))


def test_an_expand_to_nothing():
    text = """(float[N,1] x, float[N,0] z) => (float[?,?] y) {
        shape = Shape(z)  width = Gather(shape, one)  e = Expand(x, width)
        y = Concat<axis=0>(e, z) }"""
    still_loads(model(text, one=ints(1)), {"x": noise(2, 1), "z": noise(2, 0)})


def test_a_dispute_within_a_function():
    text = f"""(float[N,1,5,5] x) => (float[N,2] y) {{
        p = local.pool(x)  rows = Flatten(p)  y = MatMul(rows, w) }}
        <domain: "local", opset_import: ["": 18]> pool (a) => (b) {{
        shape = Shape(a)  f = Flatten(a)  s = Softmax(f)  image = Reshape(s, shape)
        b = {CEIL_POOL}(image) }}"""
    still_loads(model(text, domains=["local"], w=noise(9, 2)), (2, 1, 5, 5))


def test_a_pool_that_pinned_shapes_expose_gets_explicit_pads():
    text = f"""(float[N,1,H,W] x) => (float[N,2] y) {{
        p = {CEIL_POOL}(x)  rows = Flatten(p)  y = MatMul(rows, w) }}"""
    original, pin = model(text, w=noise(9, 2)), {"x": [1, 1, 5, 5]}
    _, report = still_loads(original, (1, 1, 5, 5), input_shapes=pin)
    assert not report.warnings
    report = folder.fold(folder.from_onnx(original), input_shapes=pin, skip=["disputes"]).report
    assert "may not load with the MaxPool 'p'" in report.warnings[0]


@pytest.mark.parametrize("batch", [{"N": 2}, {}])
def test_a_resize_that_pinned_shapes_expose_gets_sizes(batch):
    text = """(float[N,1,H,H] x, float[N,1,S,S] z) => (float[?,?,?,?] y) {
        a = Shape<start=2>(x)  b = Shape<start=2>(z)  old = Cast<to=1>(a)  new = Cast<to=1>(b)
        ratio = Div(new, old)  scales = Concat<axis=0>(ones, ratio)
        r = Resize<mode="linear">(x, , scales)  y = Concat<axis=1>(r, z) }"""
    original = model(text, ones=np.ones(2, np.float32))
    feed = {"x": noise(2, 1, 10, 10), "z": noise(2, 1, 19, 19)}
    result, report = still_loads(original, feed, dims={"H": 10, "S": 19, **batch})
    assert "Div" not in ops(result) and not report.warnings


def test_pinned_shapes_that_a_runtime_folds_by_itself_are_warned_of():
    original = in_a_branch("d = Sub(width, four)  a = Mod(x, d)", "int64", four=ints(4))
    _, report = folded(original, dims={"N": 2})
    assert "may not load with the Mod 'a'" in report.warnings[0]


@pytest.mark.parametrize(
    ("nodes", "opset", "last"),
    [("y = Relu(d)", 28, 27), ("t = Transpose<perm=[0,2,1]>(d)  y = Relu(t)", 23, 20)],
)
def test_an_opset_in_which_the_quantisers_do_not_load(nodes, opset, last):
    text = f"(float[N,4,4] x) => (float[N,4,4] y) {{ {QUANTIZED}  {nodes} }}"
    original = model(text, opset=13, **INT8)
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip("the installed onnx is too old")
    _, report = folded(original, opset=opset)
    assert f"from opset {last + 1} on" in report.warnings[0]
    result, report = still_loads(original, (2, 4, 4), opset=opset, fuse=True)
    assert result.opset_import[0].version == last
    assert f"so the opset is {last}, not {opset}" in report.warnings[0]


def test_a_view_between_int8_quantisers_is_still_simplified():
    text = f"""(float[N,2,4] x) => (int8[N,8] y) {{ {QUANTIZED}
        shape = Shape<end=1>(x)  to = Concat<axis=0>(shape, eight)  r = Reshape(d, to)
        y = QuantizeLinear(r, s, z) }}"""
    result, _ = still_loads(model(text, opset=21, ir=10, eight=ints(8), **INT8), (3, 2, 4))
    assert "Concat" not in ops(result)


@pytest.mark.tensorflow
def test_a_split_along_a_fed_axis_keeps_its_sizes_hidden():
    tf = tensorflow()
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [3, 5], "x")
        axis = tf.compat.v1.placeholder(tf.int32, [], "axis")
        z = tf.compat.v1.placeholder(tf.float32, [None, 1, 2], "z")
        sizes = tf.gather(tf.shape(z), [1, 2])
        parts = tf.raw_ops.SplitV(value=x, size_splits=sizes, axis=axis, num_split=2)
        tf.matmul(parts[1], tf.ones([5, 2]), name="y")
    feed = {"x": noise(3, 5), "z": noise(1, 1, 2), "axis": np.int32(0)}
    assert_folds_alike(graph.as_graph_def(), [feed], ["y"])


def test_a_node_that_changes_nothing_stays_if_an_identity_would_not_load():
    text = "(int4[2,2] x) => (int4[2,2] y) { y = Transpose<perm=[0,1]>(x) }"
    still_loads(model(text, opset=21, ir=10))
