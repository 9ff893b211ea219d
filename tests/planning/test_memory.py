import dataclasses
import json
import pickle
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import folder
from planning_support import assert_same, assert_sound, graphs_of_views, parsed, plan_options

X = {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}


def planned(body, outputs="y", feeds=X, **options):
    """A plan for ops that follow `a` and `b`, which has been checked and run."""
    graph = parsed(f"g (float[2,3] x) => ({outputs}) {{ a = Add(x, x) b = Mul(x, x) {body} }}")
    plan = folder.plan_memory(graph, **options)
    assert_sound(plan)
    assert_same(plan.run(feeds), folder.evaluate(graph, feeds))
    return plan


def places(plan):
    return {name: (view.parent, view.coordinates) for name, view in plan.views.items()}


def reasons(plan):
    return {copy.value: copy.reason for copy in plan.copies}


@settings(max_examples=250)
@given(graphs_of_views(), plan_options(), st.sampled_from([1, 4, 24, 64]))
def test_plans_are_sound_and_sharing_never_costs_memory(example, options, alignment):
    graph, feeds = example
    plan = folder.plan_memory(graph, alignment=alignment, **options)
    assert_sound(plan)
    assert_same(plan.run(feeds), folder.evaluate(graph, feeds))
    assert plan.size <= folder.plan_memory(graph, alignment=alignment, views=False).size
    if options["in_place"]:
        options = options | {"in_place": False}
        assert plan.size <= folder.plan_memory(graph, alignment=alignment, **options).size
    else:
        assert not plan.overwrites
    assert options["views"] or not (plan.views or plan.skipped)
    if options["align_views"]:
        assert all(offset % alignment == 0 for offset in plan.offsets.values())
    for name, view in plan.views.items():
        assert options["strided"] or plan.tensors[name].is_dense(view.strides)


@pytest.mark.parametrize("body", ["y = Sub(a, b)", "y = Concat<axis=0>(a, b)"])
def test_a_corrupted_plan_fails_both_checks(body):
    plan = planned(body)
    corrupted = dataclasses.replace(plan, offsets={**plan.offsets, "b": plan.offsets["a"]})
    with pytest.raises(AssertionError):
        assert_sound(corrupted)
    with pytest.raises(AssertionError):
        assert_same(corrupted.run(X), plan.run(X))
    with pytest.raises(folder.FolderError, match="outside its arena"):
        dataclasses.replace(plan, size=plan.size - 1).run(X)


def test_concats_nest_and_are_skipped():
    plan = planned("c = Concat<axis=-2>(a, b) d = Sub(x, x) y = Concat<axis=0>(d, c)")
    assert places(plan) == {
        "a": ("c", (0, 0)),
        "b": ("c", (2, 0)),
        "c": ("y", (2, 0)),
        "d": ("y", (0, 0)),
    }
    assert [plan.steps[at] for at in plan.skipped] == ["c", "y"]
    assert (plan.size, plan.lower_bound, plan.copies_saved, plan.bytes_saved) == (72, 72, 4, 120)


def test_only_the_awkward_inputs_are_copied():
    plan = planned(
        """k = Constant<value=float[1,3] {1,2,3}>()
           z = Concat<axis=0>(b) y = Concat<axis=0>(x, a, k, a, b)""",
        "y, z",
    )
    assert places(plan) == {"b": ("z", (0, 0)), "a": ("y", (2, 0))}
    assert reasons(plan) == {
        "x": "it is an input of the graph",
        "k": "it is a constant",
        "a": "it appears twice",
        "b": "it has another parent",
    }


def test_an_inner_axis_needs_strides():
    body = "y = Concat<axis=1>(a, b)"
    assert reasons(planned(body)) == dict.fromkeys("ab", "it would not be contiguous")
    plan = planned(body, strided=True)
    assert places(plan) == {"a": ("y", (0, 0)), "b": ("y", (0, 3))}
    assert plan.views["b"].strides == (24, 4)


def test_the_operand_of_a_reshape_is_computed_into_the_concat():
    plan = planned("f = Flatten<axis=0>(a) g = Flatten<axis=0>(b) y = Concat<axis=1>(f, g)")
    assert [plan.offsets[name] for name in "afbg"] == [0, 0, 24, 24]
    assert len(plan.skipped) == 3


def test_splits_and_slices_are_views():
    plan = planned(
        """p, q = Split<axis=0, num_outputs=2>(a)
           m = Constant<value_ints=[-1]>() e = Constant<value_ints=[-9]>()
           r = Slice(q, m, e, m, m) y = Sub(p, r)""",
        strided=True,
    )
    assert places(plan) == {"p": ("a", (0, 0)), "q": ("a", (1, 0)), "r": ("q", (0, 2))}
    assert plan.views["r"].strides[1] == -4


def test_an_alias_that_would_grow_the_arena_is_given_up():
    """The small view would sit in the middle of the bytes that `y` needs."""
    graph = parsed("""g (float[3,16] x) => (q, y) {
        a = Add(x, x) p, q, r = Split<axis=0, num_outputs=3>(a) y = Concat<axis=0>(x, x)
    }""")
    plan = folder.plan_memory(graph)
    assert_sound(plan)
    assert plan.size == plan.lower_bound == 7 * 64
    assert reasons(plan)["q"] == "the arena would grow"
    assert "p" in plan.views


def test_views_can_be_held_to_the_alignment_or_turned_off():
    body = "c = Sub(x, x) y = Concat<axis=0>(a, b, c)"
    assert set(planned(body, alignment=16).views) == {"a", "b", "c"}
    aligned = planned(body, alignment=16, align_views=True)
    assert (set(aligned.views), reasons(aligned)) == ({"a", "c"}, {"b": "it would not be aligned"})
    assert reasons(planned(body, views=False)) == dict.fromkeys("abc", "views are turned off")


def test_a_view_in_a_strided_view_is_aligned_by_its_real_offset():
    body = """c = Concat<axis=0>(a, b) d = Concat<axis=0>(x, x) e = ReduceSum(d, one)
              y = Concat<axis=1>(c, e)"""
    one = "one = Constant<value_ints=[1]>() "
    plan = planned(one + body, alignment=24, align_views=True, strided=True)
    assert reasons(plan)["b"] == "it would not be aligned"


@pytest.mark.parametrize(
    ("body", "outputs", "expected"),
    [
        ("c = Sub(a, b) y = Relu(c)", "y", {"c": "a", "y": "c"}),
        ("c = Mul(a, a) y = Sub(b, c)", "y", {"c": "a", "y": "b"}),
        ("c = Relu(a) y = Sub(a, c)", "y", {"y": "a"}),
        ("y = Sub(a, b)", "a, y", {"y": "b"}),
        ("c = Flatten<axis=0>(a) d = Relu(a) y = Neg(c)", "d, y", {"y": "c"}),
        ("c = Relu(a) d = Relu(b) y = Concat<axis=0>(c, d)", "y", {"c": "a", "d": "b"}),
        ("c = Concat<axis=0>(a, b) d = Relu(c) y = Neg(a)", "d, y", {"y": "a"}),
        ("p, q = Split<axis=0, num_outputs=2>(a) y = Sub(a, p)", "y", {}),
        ("c = ReduceSum(a) y = Sub(c, x)", "y", {}),
        ("y = Cast<to=11>(a)", "y", {}),
        ("y = Softmax(a)", "y", {}),
    ],
)
def test_what_runs_in_place(body, outputs, expected):
    assert planned(body, outputs, alignment=4, in_place=True).overwrites == expected


def test_a_chain_in_place_takes_one_tensor():
    graph = parsed("g (float[2,3] x) => (y) { a = Neg(x) b = Tanh(a) y = Mul(b, x) }")
    plan = folder.plan_memory(graph, in_place=True, views=False)
    assert (plan.size, plan.copies_saved, plan.skipped) == (24, 0, ())
    assert [each["overwrites"] for each in plan.to_dict()["tensors"]] == [None, "a", "b"]
    assert_same(plan.run(X), folder.evaluate(graph, X))


def test_the_check_refuses_an_overwrite_of_a_live_tensor():
    plan = planned("c = Neg(a) y = Sub(a, c)")
    offsets = {**plan.offsets, "c": plan.offsets["a"]}
    corrupted = dataclasses.replace(plan, offsets=offsets, overwrites={"c": "a"})
    with pytest.raises(AssertionError):
        assert_sound(corrupted)
    with pytest.raises(AssertionError):
        assert_same(corrupted.run(X), plan.run(X))


def test_a_plan_over_its_capacity_names_the_tensors_at_the_peak():
    body = "c = Concat<axis=1>(a, b) y = ReduceSum(c)"
    plan = planned(body, alignment=4, capacity=96)
    assert (plan.steps[plan.peak_step], plan.live_at_peak) == ("c", ("c", "a", "b"))
    message = r"96 bytes, 1 more .* step 2 \('c'\), 96 bytes are live: 'c' \(48\), 'a' \(24\), 'b'"
    with pytest.raises(folder.FolderError, match=message):
        planned(body, alignment=4, capacity=95)
    with pytest.raises(folder.FolderError, match="padding and gaps take the rest"):
        planned(body, capacity=96)
    with pytest.raises(folder.FolderError, match="capacity must be"):
        planned(body, capacity="1MB")


def test_a_value_that_several_ends_export_is_copied_once():
    graph = parsed("g (float[2,3] x) => (p, q, r) { a = Relu(x) p = Neg(a) q = Abs(a) r = Exp(a) }")
    first = folder.partition(graph, lambda node: node.op_type).parts[0].graph
    plan = folder.plan_memory(first, alignment=4)
    assert len({plan.offsets[value.name] for value in first.outputs}) == 1
    assert (len(first.outputs), plan.size, len(plan.skipped)) == (3, 48, 2)
    assert_sound(plan)
    assert_same(plan.run(X), folder.evaluate(first, X))


def test_thousands_of_tensors_that_live_at_once():
    build = folder.GraphBuilder()
    values = [build.input("x", np.int64, [8])]
    for _ in range(1200):
        values.append(build.op("Add", values[-1], values[0]))
    total = values[0]
    for value in reversed(values):
        total = build.op("Sub", value, total)
    graph, feeds = build.build([total]), {"x": np.arange(8)}
    plan = folder.plan_memory(graph)
    assert plan.size == plan.lower_bound == 1201 * 64
    assert_same(plan.run(feeds), folder.evaluate(graph, feeds))


@settings(max_examples=60)
@given(graphs_of_views(), plan_options(), st.sampled_from([1, 24, 64]))
def test_the_placement_for_crowded_graphs_is_sound(example, options, alignment):
    graph, feeds = example
    with mock.patch("folder.planning.arena._CROWD", -1):
        plan = folder.plan_memory(graph, alignment=alignment, **options)
    assert_sound(plan)
    assert_same(plan.run(feeds), folder.evaluate(graph, feeds))


def test_what_leaves_the_arena_does_not_point_into_it():
    plan = planned(
        """s = SequenceConstruct(a) c = Add(b, b) d = Add(c, c) e = Add(d, d)
           y = SequenceInsert(s, e)"""
    )
    assert set(plan.outside) == {"s", "y"}


def test_a_capture_lives_until_its_body_has_run():
    plan = planned(
        """c = Add(b, b) d = Add(c, c) t = Constant<value=bool {1}>()
           y = If<then_branch = p () => (u) { u = Sub(a, d) },
                  else_branch = q () => (v) { v = Sub(d, a) }>(t)"""
    )
    assert plan.tensors["a"].last == plan.steps.index("y")


def test_a_size_that_depends_on_data_is_outside():
    plan = planned("n = NonZero(a) y = Add(n, n)")
    assert plan.outside == dict.fromkeys("ny", "its size depends on data")


def test_dynamic_dims_need_values():
    graph = parsed("g (float[batch,3] x, float[?] w) => (y) { a = Add(w, w) y = Mul(a, x) }")
    with pytest.raises(folder.FolderError, match=r"dim 0 of the input 'w'.*--input-shape w:"):
        folder.plan_memory(graph, dims={"batch": 2})
    with pytest.raises(folder.FolderError, match=r"'batch'.*--dim batch=SIZE"):
        folder.plan_memory(graph, input_shapes={"w": [3]})
    plan = folder.plan_memory(graph, dims={"batch": 2}, input_shapes={"w": [3]})
    assert plan.tensors["y"].shape == (2, 3)
    with pytest.raises(folder.FolderError, match="not of shape"):
        plan.run({"x": np.ones((1, 3)), "w": np.ones(3)})
    empty = folder.plan_memory(graph, dims={"batch": 0}, input_shapes={"w": [3]})
    assert (empty.size, empty.tensors["y"].size) == (12, 0)
    assert empty.run({"x": np.ones((0, 3)), "w": np.ones(3)})["y"].shape == (0, 3)


@pytest.mark.parametrize("alignment", [0, -64, 1.5, "64", 2**70])
def test_bad_alignment(alignment):
    with pytest.raises(folder.FolderError, match="alignment"):
        planned("y = Sub(a, b)", alignment=alignment)


def test_a_long_chain_with_long_lives():
    build = folder.GraphBuilder()
    values = [build.input("x", np.int64, [8])]
    for at in range(1500):
        values.append(build.op("Add", values[-1], values[max(at - 400 * (at % 50 == 0), 0)]))
    graph, feeds = build.build(values[-1:]), {"x": np.arange(8)}
    plan = folder.plan_memory(graph)
    assert plan.size == plan.lower_bound
    assert_same(plan.run(feeds), folder.evaluate(graph, feeds))


def test_json_svg_and_pickle_keep_odd_names():
    build, name = folder.GraphBuilder(), '<b a="1">&\x1b'
    x = build.input("x", np.float32, [2, 3])
    plan = folder.plan_memory(build.build([build.op("Add", x, x, name=name)]))
    data = json.loads(json.dumps(plan.to_dict()))
    assert data == plan.to_dict()
    assert (data["format_version"], data["tensors"][0]["name"]) == (1, name)
    texts = ElementTree.fromstring(plan.to_svg()).itertext()
    assert any(text.startswith('<b a="1">&\\x1b') for text in texts)
    assert_same(pickle.loads(pickle.dumps(plan)).run(X), plan.run(X))
