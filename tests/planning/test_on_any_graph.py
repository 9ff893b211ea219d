"""Partitions and plans of `folder.testing`'s graphs: all ops, bodies, functions and sequences."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

import folder
from folder.testing import graphs
from planning_support import assert_same, plan_options


def run_twice_the_same(example):
    """Graphs that draw numbers have no one result to compare with."""
    return not any(n.op_type.startswith(("Random", "Bernoulli")) for n in example.graph.walk())


@settings(max_examples=150)
@given(graphs().filter(run_twice_the_same), st.integers(0, 999))
def test_a_partitioned_run_equals_plain_evaluation(example, seed):
    choose = random.Random(seed).choice
    result = folder.partition(example.graph, lambda node: choose("ab"))
    for feeds in example.feeds:
        expected = folder.evaluate(example.graph, feeds)
        assert_same(result.run(feeds), expected)
        assert_same(folder.evaluate(result.merge(), feeds), expected)


@settings(max_examples=150)
@given(graphs().filter(run_twice_the_same), plan_options())
def test_an_arena_run_equals_plain_evaluation(example, options):
    feeds = example.feeds[0]
    defaults = {x.name: x.node.attrs.get("default") for x in example.graph.inputs}
    shapes = {name: array.shape for name, array in (defaults | feeds).items()}
    plan = folder.plan_memory(example.graph, input_shapes=shapes, **options)
    assert_same(plan.run(feeds), folder.evaluate(example.graph, feeds))
