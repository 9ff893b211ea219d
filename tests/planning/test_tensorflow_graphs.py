import json
import subprocess
import sys

import numpy as np
import pytest

import folder
from planning_support import assert_same, assert_sound, by_type

X = np.array([1, 2], np.float32)


def started():
    build = folder.GraphBuilder(dialect="tf")
    return build, build.input("x", np.float32, [2])


def wiring(graph):
    return [
        (n.name, n.op_type, [v.name for v in n.inputs], sorted(c.name for c in graph.controls(n)))
        for n in (*graph.nodes(), graph.sink)
    ]


def check_everything(graph, assign, *all_feeds):
    result = folded = folder.partition(graph, assign)
    assert wiring(result.merge()) == wiring(graph)
    for at, part in enumerate(result.parts):
        assert folder.verify(part.graph) == []
        folded = folded.replace(at, folder.fold(part.graph).graph)
    merged, plan = folded.merge(), folder.plan_memory(graph, alignment=4, in_place=True)
    assert folder.verify(merged) == []
    assert_sound(plan)
    for feeds in all_feeds:
        runs = (result.run, folded.run, plan.run, lambda given: folder.evaluate(merged, given))
        for run in runs:
            assert_same(run(feeds), folder.evaluate(graph, feeds))
    return folded


def guarded():
    build, x = started()
    build.op("Assert", build.input("ok", bool, []), x, name="guard", outputs=0)
    two = build.constant(np.float32(2))
    _, half = build.op("Split", build.constant(np.int32(0)), x, num_split=2, outputs=2, name="cut")
    doubled = build.op("Mul", two, two, after=["guard"])
    return build.build([build.op("Mul", half, doubled, name="y", after=["guard"])])


def test_a_control_edge_crosses_and_outlives_a_fold():
    result = check_everything(guarded(), by_type("Mul"), {"x": X, "ok": True})
    assert [(b.value, b.control) for b in result.boundaries] == [("guard", True), ("cut:1", False)]
    merged = result.merge()
    [guard] = (node for node in merged.nodes() if node.name == "guard")
    assert "y" in [node.name for node in merged.controlled(guard)]
    with pytest.raises(folder.FolderError, match="assertion"):
        result.run({"x": X, "ok": False})


def test_a_constant_that_waits_is_copied_with_its_control_edge():
    build, x = started()
    build.op("Assert", build.input("ok", bool, []), x, name="guard", outputs=0)
    two = build.constant(np.float32(2), name="two")
    y = build.op("Identity", build.op("Mul", build.op("Sub", x, two), two), name="y")
    graph = build.build([y])
    nodes = {node.name: node for node in graph.nodes()}
    graph.add_control(nodes["guard"], nodes["two"])
    result = check_everything(graph, by_type("Mul"), {"x": X, "ok": True})
    assert [b.value for b in result.parts[1].incoming] == ["guard", "Sub"]


def branches():
    """A conditional within another, between two ops that belong to neither."""
    build, x = started()
    p, q = (build.input(name, bool, []) for name in "pq")
    no, yes = build.op("Switch", build.op("Neg", x), p, outputs=2)
    _, inner_q = build.op("Switch", q, build.op("Identity", p), outputs=2)
    left, right = build.op("Switch", yes, inner_q, outputs=2)
    inner, _ = build.op("Merge", build.op("Square", left), build.op("Exp", right), outputs=2)
    outer, _ = build.op("Merge", no, build.op("Tanh", inner), outputs=2)
    return build.build([build.op("Neg", outer, name="y")])


def test_branches_stay_together():
    cases = [{"x": X, "p": p, "q": q} for p in (False, True) for q in (False, True)]
    result = check_everything(branches(), by_type("Neg"), *cases)
    assert [part.engine for part in result.parts] == ["device", "host", "device"]
    for inside in ("Square", "Tanh"):
        with pytest.raises(
            folder.FolderError, match=f"'{inside}' on 'device'.*a Switch's branches"
        ):
            folder.partition(branches(), by_type(inside))


def loop():
    """Doubles -x while its sum is over -50, beside a chain of other work."""
    build, x = started()
    start, beside = build.op("Neg", x), build.op("Abs", x)
    entered = build.op("Enter", start, frame_name="f")
    now, _ = build.op("Merge", entered, entered, outputs=2, name="now")
    axis, limit = (
        build.op("Enter", build.constant(value), frame_name="f", is_constant=True)
        for value in (np.int32(0), np.float32(-50))
    )
    go = build.op("LoopCond", build.op("Greater", build.op("Sum", now, axis), limit))
    done, again = build.op("Switch", now, go, outputs=2)
    result = build.op("Exit", done)
    for _ in range(3):
        beside = build.op("Square", beside)
    build.op("NextIteration", build.op("AddV2", again, again), name="next")
    graph = build.build([build.op("Neg", build.op("Sub", result, beside), name="y")])
    nodes = {node.name: node for node in graph.nodes()}
    graph.set_inputs(nodes["now"], [nodes["now"].inputs[0], nodes["next"].outputs[0]])
    return graph


def test_a_while_frame_stays_together():
    result = check_everything(loop(), by_type("Neg", "Abs", "Square"), {"x": X})
    assert [part.engine for part in result.parts] == ["device", "host", "device"]
    assert folder.plan_memory(loop()).outside["now"] == "it belongs to a while loop"
    with pytest.raises(folder.FolderError, match="while loop"):
        folder.partition(loop(), by_type("AddV2"))


def test_views():
    build, x = started()
    axis = build.constant(np.int32(-1))
    joined = build.op("ConcatV2", build.op("Neg", x, name="a"), x, axis, name="joined")
    halves = build.op("Split", axis, joined, num_split=2, outputs=2, name="cut")
    graph = build.build([build.op("Sub", *halves)])
    check_everything(graph, by_type("Sub"), {"x": X})
    views = folder.plan_memory(graph, alignment=4).views
    assert {name: (view.parent, *view.coordinates) for name, view in views.items()} == {
        "a": ("joined", 0),
        "cut": ("joined", 0),
        "cut:1": ("joined", 2),
    }


def test_the_command_writes_graphdefs(tmp_path):
    folder.save(guarded(), model := tmp_path / "model.pb")
    command = ["-m", "folder", "partition", model, tmp_path, "--supported", "Mul", "--json"]
    manifest = json.loads(subprocess.check_output([sys.executable, *command]))
    assert manifest["partitions"][0]["targets"] == ["guard"]
    values = {"x": X, "ok": True}
    for part in manifest["partitions"]:
        graph = folder.load(tmp_path / part["file"])
        graph = folder.fold(graph, outputs=[x["name"] for x in part["outputs"]]).graph
        results = folder.evaluate(graph, {x["name"]: values[x["value"]] for x in part["inputs"]})
        values.update((x["value"], results[x["name"]]) for x in part["outputs"])
    assert values["y"].tolist() == [8]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_list_keeps_its_items_while_a_loop_and_a_call_run_in_the_arena(in_place):
    b, x = started()
    scalar, zero = b.constant(np.int32([])), b.constant(np.int32(0))
    items = b.op("TensorListFromTensor", b.op("Neg", x), scalar, element_dtype=X.dtype)
    test, step, function = b.body(), b.body(), b.body()
    total = test.op("Sum", test.input("v", X.dtype, [2]), test.constant(np.int32(0)))
    loop = b.op(
        "While",
        b.op("Exp", b.op("Square", x)),
        cond=test.build([test.op("Less", total, test.constant(np.float32(500)))]),
        body=step.build([step.op("AddV2", step.input("w", X.dtype, [2]), "w")]),
    )
    root = function.build([function.op("Sqrt", function.input("a", X.dtype, [2]))])
    called = b.op("PartitionedCall", loop, f=root)
    first = b.op("TensorListGetItem", items, zero, scalar, element_dtype=X.dtype)
    graph = b.build([b.op("Mul", called, first, name="y")])

    plan = folder.plan_memory(graph, in_place=in_place)
    assert list(plan.outside) == [items]
    np.testing.assert_allclose(plan.run({"x": X})["y"], -np.sqrt(16 * np.exp(X * X)), rtol=1e-6)


def test_a_list_of_unknown_items_is_named_as_the_cause():
    b, _ = started()
    shape = b.constant(np.int32([-1]))
    empty = b.op("EmptyTensorList", shape, b.constant(np.int32(-1)), element_dtype=X.dtype)
    items = b.op("TensorListResize", empty, b.input("n", np.int32, []), name="items")
    stack = b.op("TensorListStack", items, shape, element_dtype=X.dtype)
    assert "the length of 'items'" in folder.plan_memory(b.build([stack])).outside[stack]
