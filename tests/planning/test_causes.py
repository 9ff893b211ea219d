"""A result that has no place in the arena is given its real cause."""

import pytest

import folder
from planning_support import parsed

HEADER = '<ir_version: 10, opset_import: ["" : 21, "acme" : 1]>'
UNKNOWN_OP = "folder does not know this Mystery, at 'm'"
BY_DATA = "its size depends on data"
BRANCHES = "<then_branch = p () => (u) {{ {} }}, else_branch = q () => (v) {{ v = Neg(x) }}>"
DOUBLING = BRANCHES.format("u = Concat<axis=0>(x, x)")


def plan_of(body, notes="", inputs="float[2,3] x", after="", **options):
    graph = parsed(f"g ({inputs}) => (y) {notes} {{ {body} }} {after}", HEADER)
    return folder.plan_memory(graph, **options)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("m = acme.Mystery(x) y = Relu(m)", UNKNOWN_OP),
        ("m = acme.Mystery(x) y = Cast<to=1>(m)", UNKNOWN_OP),
        ("n = NonZero(x) m = acme.Mystery(n) y = Relu(m)", UNKNOWN_OP),
        (
            "m = acme.Mystery(x) f = Flatten(m) s = Shape(f) t = Abs(s) y = Reshape(x, t)",
            UNKNOWN_OP,
        ),
        (f"y = If{BRANCHES.format('m = acme.Mystery(x) u = Cast<to=1>(m)')}(c)", UNKNOWN_OP),
        (
            "m = Relu<odd=1>(x) y = Cast<to=1>(m)",
            "not know the attribute 'odd' of this Relu, at 'm'",
        ),
        ("m = MatMul(x, x) y = Cast<to=1>(m)", "folder cannot infer MatMul at 'm': "),
        (
            """n = Constant<value_ints=[900, 900]>() big = ConstantOfShape<value=int64[1] {2}>(n)
               axis = Constant<value_ints=[0]>() row = ReduceMax<keepdims=0>(big, axis)
               size = ReduceMax(row) y = ConstantOfShape(size)""",
            "fold first",
        ),
        (f"y = If{DOUBLING}(c)", BY_DATA),
        ("n = NonZero(x) s = Shape(n) y = ConstantOfShape(s)", BY_DATA),
        ("y = Reshape(x, target)", BY_DATA),
    ],
)
def test_the_cause(body, cause):
    assert cause in plan_of(body, inputs="float[2,3] x, bool c, int64[2] target").outside["y"]


def test_an_unknown_op_in_a_function():
    function = '<domain: "acme", opset_import: ["acme" : 1]> F (a) => (b) { b = acme.Mystery(a) }'
    assert "not know this Mystery" in plan_of("y = acme.F(x)", after=function).outside["y"]


def test_a_shape_that_can_be_fed():
    plan = plan_of("y = Reshape(x, target)", inputs="float[2,3] x, int64[2] target = {3, 2}")
    assert "--freeze-initializers" in plan.outside["y"]


def test_an_annotation_takes_the_pinned_dims():
    arguments = "m = acme.Mystery(x) y = Relu(m)", "<float[n,3] m>", "float[n,3] x"
    with pytest.raises(folder.FolderError, match="--dim n=SIZE"):
        plan_of(*arguments)
    assert plan_of(*arguments, dims={"n": 5}).tensors["y"].shape == (5, 3)
    plan = plan_of(arguments[0], "<float[other,3] m>")
    assert plan.outside == dict.fromkeys("my", UNKNOWN_OP)
