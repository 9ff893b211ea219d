"""Small cases of faults that random GraphDefs can show."""

import numpy as np
import pytest

import folder


@pytest.mark.parametrize("size", [1, 5000], ids=["computed at once", "computed late"])
def test_a_merge_of_constants_gives_the_one_whose_branch_is_taken(size):
    b = folder.GraphBuilder(dialect="tf")
    sides = b.op("Switch", *[b.input("flag", bool, [])] * 2, outputs=2)
    values = [
        b.op("Neg", b.constant(np.full(size, at + 1, np.float32)), after=[b.op("Identity", side)])
        for at, side in enumerate(sides)
    ]
    merged, index = b.op("Merge", *values, outputs=2)
    y, at = b.op("Abs", merged), b.op("Neg", index)
    folded = folder.fold(b.build([y, at]), max_growth=None).graph
    for flag in (False, True):
        results = folder.evaluate(folded, {"flag": np.array(flag)})
        assert results[y].tolist() == [1 + flag] * size
        assert results[at] == -flag


def test_a_node_that_a_control_edge_holds_is_not_counted_as_freed():
    """Or a rule that means to free it would apply without end."""
    b = folder.GraphBuilder(dialect="tf")
    x, zero = b.input("x", np.float32, [None, 2]), b.constant(np.int32(0))
    y = b.op("GatherV2", b.op("Shape", x), zero, zero, after=[b.op("Ceil", x)])
    folded = folder.fold(b.build([y]))
    assert {each.outcome for each in folded.report.decisions} == {"stayed"}
    assert folder.evaluate(folded.graph, {"x": np.zeros((3, 2), np.float32)})[y] == 3


def test_a_weight_that_a_control_edge_holds_does_not_pay_for_a_new_one():
    b = folder.GraphBuilder(dialect="tf")
    inner = b.op("Neg", b.constant(np.arange(500, dtype=np.float32)))
    graphdef = folder.to_graphdef(b.build([b.op("Square", inner, after=[inner])]))
    folded = folder.fold(folder.from_graphdef(graphdef), max_growth=0).graph
    assert folder.to_graphdef(folded).ByteSize() <= graphdef.ByteSize()


def test_a_branch_that_only_a_control_edge_needs_may_lose_all_outputs():
    b = folder.GraphBuilder(dialect="tf")
    x, flag = b.input("x", np.float32, [None, 2]), b.input("flag", bool, [])
    bodies = {}
    for name, op_type in (("then_branch", "Neg"), ("else_branch", "Abs")):
        inner = b.body()
        bodies[name] = inner.build([inner.op(op_type, inner.input(name, np.float32, [None, 2]))])
    y = b.op("Shape", x, after=[b.op("If", flag, x, **bodies)])
    folded = folder.fold(b.build([y]), outputs=[y]).graph
    feeds = {"x": np.zeros((3, 2), np.float32), "flag": np.array(True)}
    assert folder.evaluate(folded, feeds)[y].tolist() == [3, 2]


def test_a_layer_without_channels_absorbs_nothing():
    b = folder.GraphBuilder(dialect="tf")
    product = b.op("MatMul", b.input("x", np.float32, [3, 2]), b.constant(np.zeros((2, 0), "f4")))
    folded = folder.fold(b.build([b.op("Mul", product, b.constant(np.zeros(0, "f4")))]))
    assert not [each for each in folded.report.decisions if each.reason == "error"]
