import math

import numpy as np
import onnx
import pytest

import folder
from folder.testing.generator import extremes
from text_models import model, ops

TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float double"
CODES = {name: onnx.TensorProto.DataType.Value(name.upper()) for name in TYPES.split()}


def hard_values(name):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(CODES[name])
    if name == "bool":
        return np.array([False, True])
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    return np.array(extremes(dtype) + [0.1, 1e-30] * (dtype.kind == "f"), dtype)


@pytest.mark.parametrize("narrow", CODES)
def test_a_round_trip_goes_just_where_it_loses_nothing(narrow):
    x = hard_values(narrow)
    for wide in CODES:
        proto = model(f"""({narrow}[N] x) => ({narrow}[N] y) {{
            w = Cast<to={CODES[wide]}>(x) y = Cast<to={CODES[narrow]}>(w) }}""")
        with np.errstate(all="ignore"):
            there = x.astype(onnx.helper.tensor_dtype_to_np_dtype(CODES[wide]))
            pairs = zip(x.tolist(), there.tolist())
            is_exact = all(a == b or (math.isnan(a) and math.isnan(b)) for a, b in pairs)
        assert ("Cast" not in ops(folder.simplify(proto))) == is_exact, wide


def test_a_kept_cast_is_not_skipped():
    proto = model("(float[N] x) => (float[N] y) { w = Cast<to=11>(x) y = Cast<to=1>(w) }")
    assert ops(folder.simplify(proto, keep=["w"])) == {"Cast": 2}
