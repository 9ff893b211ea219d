import dataclasses
import json
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import folder
from folder.evaluation.inference import infer
from folder.planning.arena import Packer
from folder.planning.lifetimes import survey
from planning_support import assert_same, assert_sound, graphs_of_views, parsed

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
@given(graphs_of_views(), st.booleans(), st.sampled_from([1, 4, 24, 64]))
def test_plans_are_sound_and_views_never_cost_memory(example, strided, alignment):
    graph, feeds = example
    plan = folder.plan_memory(graph, strided=strided, alignment=alignment)
    assert_sound(plan)
    assert_same(plan.run(feeds), folder.evaluate(graph, feeds))
    tensors, _ = survey(graph, [node for node in graph.nodes() if node.is_op], infer(graph))
    assert plan.size <= Packer(tensors, alignment).pack([]).size
    for name, view in plan.views.items():
        assert strided or plan.tensors[name].is_dense(view.strides)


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
