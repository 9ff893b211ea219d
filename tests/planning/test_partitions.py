import itertools

import ml_dtypes
import networkx as nx
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import folder
from planning_support import assert_same, by_type, ops_of, parsed

X = {"x": np.array([1, 2], np.float32)}
DIAMOND = """g (float[2] x) => (float[2] y) <float[2] w = {3, 4}> {
    a = Add(x, w) b = Mul(a, w) c = Mul(a, a) d = Add(b, c) y = Add(d, a)
}"""


def nodes_of(part, op_type):
    return [node for node in part.graph.nodes() if node.op_type == op_type]


def fewest_parts(edges, engines):
    """By trying every way to put the nodes into parts of one engine that form a DAG."""
    for count in itertools.count(1):
        for homes in itertools.product(range(count), repeat=len(engines)):
            if len(set(zip(homes, engines))) == len(set(homes)) and all(
                homes[a] <= homes[b] for a, b in edges
            ):
                return count
    raise AssertionError


@settings(max_examples=150)
@given(st.data(), st.sampled_from(["ab", "abc"]))
def test_two_engines_give_the_fewest_parts(data, choices):
    engines = data.draw(st.lists(st.sampled_from(choices), min_size=1, max_size=6))
    build, edges = folder.GraphBuilder(), []
    names = [build.input("x", np.float32, [2])]
    for at in range(len(engines)):
        sources = [data.draw(st.integers(0, at)) for _ in "ab"]
        edges += [(source - 1, at) for source in sources if source]
        names.append(build.op("Add", *(names[source] for source in sources)))
    graph, assign = build.build(names[1:]), dict(zip(names[1:], engines))
    result = folder.partition(graph, assign)
    assert len(set(engines)) > 2 or len(result.parts) == fewest_parts(edges, engines)
    assert all(boundary.producer < boundary.consumer for boundary in result.boundaries)
    for part in result.parts:
        assert {assign[node.name] for node in nodes_of(part, "Add")} == {part.engine}
    assert_same(result.run(X), folder.evaluate(graph, X))


def test_one_pair_for_each_value_and_consuming_part():
    result = folder.partition(parsed(DIAMOND), by_type("Mul"))
    assert [part.name for part in result.parts] == ["host_0", "device_1", "host_2"]
    crossings = [(b.peer_index, b.value, b.producer, b.consumer) for b in result.boundaries]
    assert crossings == [(0, "a", 0, 1), (1, "b", 1, 2), (2, "c", 1, 2), (3, "a", 0, 2)]
    first, second, _ = result.parts
    assert [dict(node.attrs) for node in nodes_of(first, "End")] == [
        {"peerIndex": 0, "parentOpType": "Mul"},
        {"peerIndex": 3, "parentOpType": "Add"},
    ]
    assert [dict(node.attrs) for node in nodes_of(second, "PlaceHolder")] == [
        {"peerIndex": 0, "parentId": "host_0:2", "parentOpType": "Add", "anchorIndex": 0}
    ]
    assert [len(nodes_of(part, "Constant")) for part in result.parts] == [1, 1, 0]
    assert all(nx.is_directed_acyclic_graph(part.graph.digraph) for part in result.parts)


def test_what_is_computed_from_weights_stays_beside_its_reader():
    graph = parsed("""g (float[2] x) => (y) <float[2] w = {3, 4}> {
        v = Mul(w, w) a = Mul(x, x) b = Add(a, a) y = Mul(b, v)
    }""")
    assert [b.value for b in folder.partition(graph, by_type("Mul")).boundaries] == ["a", "b"]


@pytest.mark.parametrize(
    "dtype", [bool, np.uint64, np.float16, np.complex64, ml_dtypes.bfloat16, ml_dtypes.int4, object]
)
def test_a_placeholder_passes_every_type_on_and_is_never_folded(dtype):
    build, array = folder.GraphBuilder(), np.array(["a"] if dtype is object else [1]).astype(dtype)
    source = build.op("Identity", build.constant(array), name="a")
    result = folder.partition(
        build.build([build.op("Identity", source, name="y")]), lambda n: n.name
    )
    for at, part in enumerate(result.parts):
        result = result.replace(at, folder.fold(part.graph).graph)
    assert "PlaceHolder" in ops_of(result.parts[1].graph)
    assert_same(result.run({}), {"y": array})
    assert_same(folder.evaluate(result.merge(), {}), {"y": array})


def test_a_placeholder_without_its_end():
    build = folder.GraphBuilder()
    graph = build.build([build.op("PlaceHolder", domain="ge", peerIndex=7)])
    result = folder.partition(folder.fold(graph).graph, by_type())
    for attempt in (result.merge, lambda: result.run({}), lambda: folder.evaluate(graph, {})):
        with pytest.raises(folder.FolderError, match=r"no End.* 7"):
            attempt()


def test_a_pair_of_the_users_own_is_left_alone():
    build = folder.GraphBuilder()
    end = build.op("End", build.input("x", np.float32, [2]), domain="ge")
    graph = build.build([build.op("PlaceHolder", end, domain="ge", name="y")])
    result = folder.partition(graph, by_type("End"))
    assert [boundary.peer_index for boundary in result.boundaries] == [1]
    assert_same(result.run(X), {"y": X["x"]})
    assert folder.to_onnx(result.merge()) == folder.to_onnx(graph)


def test_parts_that_were_saved_and_loaded_merge(tmp_path):
    graph = parsed(DIAMOND)
    result = folder.partition(graph, by_type("Mul"))
    for at, part in enumerate(result.parts):
        folder.save(part.graph, path := tmp_path / f"{at}.onnx")
        onnx.checker.check_model(path)
        result = result.replace(at, folder.load(path))
    assert folder.to_onnx(result.merge()) == folder.to_onnx(graph)


def replacement(end_of="t", peer=2, fed="u", opset=21):
    """For the middle of DIAMOND. It reuses names of the other parts for other things."""
    build = folder.GraphBuilder(opsets={"": opset})
    arrived = build.op("PlaceHolder", build.input("u", np.float32, [2]), domain="ge", peerIndex=0)
    if fed != "u":
        build.input(fed, np.float32, [2])
    weight = build.constant(np.array([10, 20], np.float32), name="w")
    build.op("Identity", build.op("Sub", arrived, weight, name="y"), name="t")
    build.constant(np.zeros(3, np.float32), name="long")
    ends = [("y", 1), (end_of, peer)]
    return build.build([build.op("End", x, domain="ge", peerIndex=at) for x, at in ends])


def test_a_replacement_is_run_and_merged():
    result = folder.partition(parsed(DIAMOND), by_type("Mul")).replace(1, replacement())
    expected = {"y": np.array([-8, -22], np.float32)}
    assert_same(result.run(X), expected)
    merged = result.merge()
    assert folder.verify(merged) == []
    onnx.checker.check_model(folder.to_onnx(merged), full_check=True)
    assert_same(folder.evaluate(folder.from_onnx(folder.to_onnx(merged)), X), expected)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"peer": 9}, "peerIndex 2 needs an End"),
        ({"peer": 1}, "two Ends"),
        ({"end_of": "long"}, r"gives float32\[3\], not float32\[2\]"),
        ({"fed": "other"}, "input 'other'"),
        ({"opset": 11}, "opset 11"),
    ],
)
def test_a_replacement_must_fit(fault, message):
    with pytest.raises(folder.FolderError, match=message):
        folder.partition(parsed(DIAMOND), by_type("Mul")).replace(1, replacement(**fault))


@pytest.mark.parametrize(
    ("assign", "message"),
    [({}, "no engine for the node 'a'"), (lambda node: None, "name an engine"), (3, "function")],
)
def test_bad_assignments(assign, message):
    with pytest.raises(folder.FolderError, match=message):
        folder.partition(parsed(DIAMOND), assign)


def test_a_replacement_must_take_every_size():
    result = folder.partition(parsed(DIAMOND.replace("[2] x", "[n] x")), by_type("Mul"))
    with pytest.raises(folder.FolderError, match=r"must take any float32\[n\]"):
        result.replace(0, folder.fold(result.parts[0].graph, dims={"n": 1}).graph)


def test_a_long_alternating_chain():
    build = folder.GraphBuilder()
    value = x = build.input("x", np.float32, [2])
    for at in range(1500):
        value = build.op("Sub" if at % 2 else "Add", value, x)
    result = folder.partition(build.build([value]), by_type("Add"))
    assert len(result.parts) == 1500
    assert_same(result.run(X), {value: X["x"]})
    assert len(ops_of(result.merge())) == 1500
