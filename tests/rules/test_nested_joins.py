"""A long nest of joins is flattened from its outermost one."""

import numpy as np
import pytest

import folder


@pytest.mark.parametrize(("depth", "axis", "left"), [(100, 0, 1), (33, 1, 2), (100, 1, 2)])
def test_a_nest_of_joins(depth, axis, left):
    build = folder.GraphBuilder()
    y, *others = (build.input(name, np.float32, [1, 2]) for name in "abc")
    for at in range(depth):
        y = build.op("Concat", y, others[at % 2], axis=0)
    tail = build.input("d", np.float32, [depth + 1, 2])
    graph = build.build([build.op("Concat", y, tail, axis=axis, name="y")])
    folded = folder.fold(graph)
    assert folded.report.nodes_after == left
    rng = np.random.default_rng(0)
    feeds = {x.name: rng.random(x.shape, np.float32) for x in graph.inputs}
    expected = folder.evaluate(graph, feeds)["y"]
    np.testing.assert_array_equal(folder.evaluate(folded.graph, feeds)["y"], expected)
