"""Knowing is free, writing costs, and work has a limit."""

import numpy as np
import pytest

import folder
from folder.folding import driver
from folder.folding.options import Options
from folder.folding.shared import Controls
from text_models import folded, model, noise, ops, why_left

BIG = """<int64[2] dims = {512, 512}, int64[1] zero = {0}, int64[1] two = {2}> {
    c = ConstantOfShape<value = float[1] {3}>(dims)"""


def test_a_large_constant_is_known_but_not_written():
    original = model(f"(float[N,1,1] x) => (float[N,512,512] y) {BIG} y = Mul(x, c) }}")
    result, report = folded(original, (1, 1, 1))
    assert result.ByteSize() < 16_384 and why_left(report, "ConstantOfShape").reason == "budget"
    assert ops(folded(original, (1, 1, 1), max_growth=None)[0]) == {"Mul": 1}
    assert ops(folded(original, max_growth=1_050_000)[0]) == {"Mul": 1}


@pytest.mark.parametrize("small", ["ReduceSum(c)", "Slice(c, zero, two)"])
def test_small_results_of_a_large_constant_fold(small):
    original = model(f"(float[N,1,1] x) => (float[N,?,?] y) {BIG} s = {small} y = Mul(x, s) }}")
    assert ops(folded(original, (2, 1, 1))[0]) == {"Mul": 1}


def test_all_readers_of_a_weight_are_priced_together():
    original = model(
        """(float[N,100] x) => (float[N,100] y) <int64[1] a = {0}, int64[1] b = {100},
        int64[1] c = {200}> { top = Slice(w, a, b)  bottom = Slice(w, b, c)
        h = MatMul(x, top)  y = MatMul(h, bottom) }""",
        w=noise(200, 100) / 10,
    )
    result, _ = folded(original, (2, 100))
    assert ops(result) == {"MatMul": 2}
    assert sorted(t.name for t in result.graph.initializer) == ["w_folded", "w_folded_1"]


def test_the_budget_goes_to_the_most_nodes_per_byte():
    original = model("""(float x) => (float[3000] a, float[3000] b) <int64[1] n = {3000}> {
        one = ConstantOfShape<value = float[1] {2}>(n)  a = Mul(x, one)
        c = ConstantOfShape<value = float[1] {3}>(n)  d = Sqrt(c)  e = Exp(d)  b = Mul(x, e) }""")
    assert ops(folded(original, ())[0]) == {"ConstantOfShape": 1, "Mul": 2}


def test_long_names_count_as_growth():
    long = "n" * 4000
    sums = " ".join(f"s{i + 1} = Add(s{i}, a)" for i in range(50))
    original = model(f"(float {long}, float s0) => (float s50) {{ a = Identity({long}) {sums} }}")
    result, report = folded(original)
    assert result.ByteSize() <= original.ByteSize() + 16_384
    assert why_left(report, "Identity").reason == "budget"


def test_annotations_fill_only_the_room_that_is_left():
    chain = " ".join(f"x{i + 1} = Sin(x{i})" for i in range(3000))
    original = model(f"(float[N,3,4] x0) => (float[N,3,4] x3000) {{ {chain} }}")
    result, _ = folded(original)
    assert 100 < len(result.graph.value_info) < 2999
    assert result.ByteSize() <= original.ByteSize() + 16_384


@pytest.mark.parametrize(
    "text",
    [
        """() => (float y) <int64[2] n = {1000000, 1000000}> {
            c = ConstantOfShape(n)  y = ReduceSum<keepdims=0>(c) }""",
        """() => (float[?] y) <bool go = {1}, float[1] seed = {1}> {
            y = Loop("", go, seed) <body = b (int64 i, bool c, float[?] a) => (bool d, float[?] e) {
            d = Identity(c)  e = Concat<axis=0>(a, a) }> }""",
        """() => (float y) <bool go = {1}, float seed = {1}> {
            y = Loop("", go, seed) <body = b (int64 i, bool c, float a) => (bool d, float e) {
            d = Identity(c)  e = Neg(a) }> }""",
    ],
    ids=["huge tensor", "doubling loop", "endless loop"],
)
def test_too_much_work_is_left_undone(text):
    _, report = folded(model(text), max_growth=None)
    assert any(decision.reason == "work" for decision in report.decisions)


def test_a_ladder_of_deferred_constants_is_computed_once():
    rungs = " ".join(f"h{i} = Mul(w{i}, half)  w{i + 1} = Add(h{i}, h{i})" for i in range(60))
    text = f"""(float[300,300] x) => (float[300,300] y) <float half = {{0.5}}> {{
        {rungs} y = Add(x, w60) }}"""
    result, report = folded(model(text, w0=noise(300, 300)), (300, 300))
    assert ops(result) == {"Add": 1}
    assert sum(report.computed_bytes["numpy"].values()) <= 120 * 360_000


def test_a_failing_kernel_leaves_its_node_with_the_reason():
    original = model("""(int64 x) => (int64 y) <int64 a = {1}, int64 b = {0}> {
        q = Div(a, b)  y = Add(x, q) }""")
    decision = why_left(folded(original)[1], "Div")
    assert (decision.reason, decision.detail) == ("error", "integer division by zero")


@pytest.mark.parametrize("shape", ["readers", "concat", "chain"])
def test_a_node_is_visited_only_a_few_times(shape):
    count, b = 2000, folder.GraphBuilder()
    x, one = b.input("x", np.float32, (1,)), b.constant(np.float32([1]))
    parts = [one]
    for i in range(count):
        source = parts[-1] if shape == "chain" else b.constant(np.float32([i + 2]))
        parts.append(b.op("Add", source, x if shape == "readers" else one))
    y = b.op("Concat", x, *parts[-1 if shape == "chain" else 0 :], axis=0)
    visits, graph = [], b.build([y])
    driver.fold(graph, Options(), Controls(progress=lambda: visits.append(1)))
    assert len(visits) < 3 * len(graph.digraph)


@pytest.mark.parametrize("place", ["operands", "body", "function"])
def test_each_mention_of_a_long_name_counts(place):
    long, sums = "n" * 120, " ".join(f"s{i + 1} = Add(s{i}, a)" for i in range(400))
    branch = f"() => (float[1] s400) {{ s0 = Neg(a) {sums} }}"
    nodes = {
        "operands": f"a = Identity({long})  y = Concat<axis=0>({', '.join('a' * 400)}) }}",
        "body": f"""a = Identity({long})  y = If(c) <then_branch = t {branch},
            else_branch = e () => (float[1] o) {{ o = Abs(a) }}> }}""",
        "function": f"""y = lab.F({long}) }} <domain: "lab", opset_import: ["": 18]>
            F (a) => (s400) {{ s0 = Identity(a) {sums} }}""",
    }
    text = f"(float[1] {long}, bool c) => (float[?] y) {{ {nodes[place]}"
    original = model(text, domains=["lab"])
    assert folded(original)[0].ByteSize() <= original.ByteSize() + 16_384


@pytest.mark.parametrize("step", ["Identity", "Flatten"])
def test_exploding_ranks_and_sizes_are_not_followed(step):
    steps = " ".join(f"g{i} = Gather(v{i}, v{i})  v{i + 1} = {step}(g{i})" for i in range(40))
    result = folder.simplify(model(f"(int64[2,2] v0) => (int64[] v40) {{ {steps} }}"))
    assert ops(result)["Gather"] == 40
