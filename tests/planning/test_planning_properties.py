"""Partitions and plans of random graphs give what plain evaluation gives."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

import folder
from planning_support import assert_same, graphs_of_views


def scattered(seed):
    choose = random.Random(seed).choice
    engines = "abc"[: choose([2, 3])]
    return lambda node: choose(engines)


@settings(max_examples=60)
@given(graphs_of_views(), st.integers(0, 999))
def test_parts_can_be_folded_alone_and_merged(example, seed):
    graph, feeds = example
    expected, result = folder.evaluate(graph, feeds), folder.partition(graph, scattered(seed))
    assert_same(result.run(feeds), expected)
    assert folder.to_onnx(result.merge()) == folder.to_onnx(graph)
    for at, part in enumerate(result.parts):
        result = result.replace(at, folder.fold(part.graph, absorb=False).graph)
    assert_same(result.run(feeds), expected)
    merged = result.merge()
    assert folder.verify(merged) == []
    assert_same(folder.evaluate(folder.from_onnx(folder.to_onnx(merged)), feeds), expected)
