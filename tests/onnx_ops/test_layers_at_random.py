"""Random calls, in every version of an op that ONNX Runtime has, with ONNX Runtime as the judge."""

import numpy as np
import pytest

import folder
from layer_draws import Draw, versions
from single_nodes import assert_facts_hold

DRAWS = 16


def agrees_with_runtime(call):
    """None if the runtime refuses the call, and False if folder does. Differences raise."""
    try:
        expected = call.by_runtime()
    except Exception:
        return None
    for inputs, symbolic in ((["x0"], False), (["x0"], True), (call.feeds, True)):
        assert_facts_hold(call.model(inputs, symbolic=symbolic), call.feeds, expected)
    if (actual := call.folded()) is None:
        return False
    evaluated = folder.evaluate(folder.from_onnx(call.model(call.feeds)), call.feeds).values()
    for got, want in [*zip(actual, expected, strict=True), *zip(evaluated, expected, strict=True)]:
        if want.dtype.kind == "f":  # Sums cancel, so errors follow the largest element.
            error = 1e-5 * np.abs(want).max(initial=1)
            np.testing.assert_allclose(got, want, rtol=0, atol=error, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
    return True


@pytest.mark.parametrize(("name", "opset"), versions())
def test_results_and_shapes_are_the_runtimes(name, opset):
    outcomes = []
    for seed in range(DRAWS):
        call = getattr(Draw(f"{name} {opset} {seed}"), name)(opset)
        try:
            outcomes.append(agrees_with_runtime(call))
        except AssertionError as error:
            error.add_note(f"seed {seed}: {call.node} on {call.feeds}")
            raise
    assert outcomes.count(True) >= DRAWS // 4, outcomes
