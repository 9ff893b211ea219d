"""ONNX's own operator cases, with their inputs made constant."""

import functools
import random
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import folder
from folder.ops.onnx.reference import TABLE
from layer_draws import versions
from single_nodes import assert_facts_hold

# Random results, and expectations that float16 steps cannot meet.
UNCHECKABLE = re.compile(
    "bernoulli|training_dropout|random|small_log_probability_float16.*expanded"
)
HALF_TOLERANCES = {"float16": 2**-9, "bfloat16": 2**-6}


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = sorted(collect_testcases(), key=lambda case: case.name)
    return [
        case
        for case in found
        if not UNCHECKABLE.search(case.name)
        and all(
            port.type.HasField("tensor_type")
            for port in [*case.model.graph.input, *case.model.graph.output]
        )
    ]


def data(case):
    """The feeds, and the expected results."""
    given, expected = (
        [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in xs]
        for xs in case.data_sets[0]
    )
    expected = [x.astype(object) if x.dtype.kind == "U" else x for x in expected]
    return {port.name: x for port, x in zip(case.model.graph.input, given)}, expected


def folds(case):
    """Whether no op is left. A wrong result raises."""
    feeds, expected = data(case)
    graph = folder.from_onnx(case.model)
    result = folder.fold(graph, input_values=feeds, max_growth=None, fold_quantized=True)
    if result.report.ops_after.keys() - {"Identity"}:
        return False
    for got, want in zip(folder.evaluate(result.graph, {}).values(), expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), case.name
        if "float" in want.dtype.name:
            rtol = max(case.rtol, HALF_TOLERANCES.get(want.dtype.name, 0))
            wide = got.astype("f8"), want.astype("f8")
            np.testing.assert_allclose(*wide, rtol, max(case.atol, 1e-6), err_msg=case.name)
        else:
            assert got.tolist() == want.tolist(), case.name
    return True


def test_a_seeded_half_folds_and_none_of_it_wrongly():
    chosen = random.Random(0).sample(cases(), len(cases()) // 2)
    left = [case.name for case in chosen if not folds(case)]
    assert len(left) <= 0.05 * len(chosen), left


def version_of(case):
    """The op of a case of one node, and the opset that its schema dates from."""
    [node, *others] = case.model.graph.node
    if others or node.domain:
        return None
    [opset] = (entry.version for entry in case.model.opset_import if not entry.domain)
    return node.op_type, onnx.defs.get_schema(node.op_type, opset).since_version


@pytest.mark.parametrize(
    ("name", "version"), [(name, v) for name, entry in TABLE.items() for v in entry.versions]
)
def test_each_entry_of_the_reference_table_is_checked(name, version):
    checked = [folds(case) for case in cases() if version_of(case) == (name, version)]
    assert any(checked) or (name, version) in versions()


@pytest.mark.parametrize("symbolic", [False, True])
def test_the_type_rules_hold_for_inputs_that_are_not_constant(symbolic):
    for case in filter(version_of, cases()):
        feeds, expected = data(case)
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        for port in model.graph.input if symbolic else ():
            for axis, dim in enumerate(port.type.tensor_type.shape.dim):
                dim.dim_param = f"{port.name}_{axis}"
        try:
            if not any(attribute.HasField("g") for attribute in model.graph.node[0].attribute):
                assert_facts_hold(model, feeds, expected)
        except AssertionError as error:
            error.add_note(case.name)
            raise
