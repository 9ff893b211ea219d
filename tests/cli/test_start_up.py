"""A process loads only what its model needs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import folder
from folder_kernels.compiled import chains
from text_models import model, noise

EXAMPLE = Path(__file__).parents[2] / "examples" / "scaled_layer.onnxtxt"
CHAIN = """(float16[N,K] x) => (float16[N,M] y) {
    wide = Cast<to=1>(w)  scaled = Mul(wide, s)  t = Transpose(scaled)
    half = Cast<to=10>(t)  y = MatMul(x, half) }"""


def fold(source, target, **environment):
    """The modules that the command imports, and what else it says on stderr."""
    command = [sys.executable, "-X", "importtime", "-m", "folder", "fold", source, target]
    done = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ | environment
    )
    lines = done.stderr.splitlines()
    loaded = {line.split("|")[-1].strip() for line in lines if line.startswith("import time")}
    return loaded, [line for line in lines if not line.startswith("import time")]


def test_a_small_onnx_fold(tmp_path):
    loaded, _ = fold(EXAMPLE, tmp_path / "out.onnx")
    assert "folder.dialects.onnx.ops.movement" in loaded
    assert not loaded & {
        "ml_dtypes",
        "onnx",
        "numba",
        "llvmlite",
        "rich",
        "folder.dialects.tf.ops.domain",
    }


def test_onnx_is_whole_when_it_is_imported_afterwards():
    script = f"""
import folder
model = folder.to_onnx(folder.load({str(EXAMPLE)!r}))
import onnx
assert isinstance(model, onnx.ModelProto) and onnx.onnx_ml_pb2.ModelProto is onnx.ModelProto
assert onnx.onnx_cpp2py_export.checker.ValidationError is onnx.checker.ValidationError
onnx.checker.check_model(model, full_check=True)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)


def test_a_cold_cache_is_announced_once_and_a_warm_one_needs_no_numba(tmp_path):
    onnx.save(
        model(CHAIN, w=noise(1500, 1400).astype("f2"), s=noise(1500, 1)), tmp_path / "in.onnx"
    )
    paths, cache = (tmp_path / "in.onnx", tmp_path / "out.onnx"), str(tmp_path / "cache")
    _, [message] = fold(*paths, FOLDER_CACHE_DIR=cache)
    assert "compiling kernels" in message and cache in message
    loaded, said = fold(*paths, FOLDER_CACHE_DIR=cache)
    assert "llvmlite" in loaded and "numba" not in loaded and not said


def test_a_few_megabytes_do_not_load_the_compiled_kernels(tmp_path):
    onnx.save(model(CHAIN, w=noise(300, 400).astype("f2"), s=noise(300, 1)), tmp_path / "in.onnx")
    loaded, _ = fold(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert "llvmlite" not in loaded


def test_a_chain_on_one_weight_is_one_pass(monkeypatch, eager_kernels):
    passes, write = [], chains.Chain.write
    monkeypatch.setattr(chains.Chain, "write", lambda *given: passes.append(1) or write(*given))
    w, s = noise(300, 2000).astype("f2"), noise(300, 1)
    [weight] = folder.simplify(model(CHAIN, w=w, s=s)).graph.initializer
    np.testing.assert_array_equal(
        onnx.numpy_helper.to_array(weight), (w.astype("f4") * s).T.astype("f2")
    )
    assert len(passes) == 1


def test_a_tensorflow_fold_loads_nothing_of_onnx(tmp_path):
    b = folder.GraphBuilder(dialect="tf")
    folder.save(b.build([b.op("Neg", b.input("x", "float32", [2]))]), tmp_path / "in.pb")
    loaded, _ = fold(tmp_path / "in.pb", tmp_path / "out.pb")
    assert "folder.dialects.tf.ops.domain" in loaded
    assert not [name for name in loaded if name.startswith("folder.dialects.onnx")]


def test_an_op_is_known_whatever_else_the_process_has_loaded(tmp_path):
    text = """(float[2,4] x, float[4] gain) => (int64[2] y) {
        n = SimplifiedLayerNormalization(x, gain)  y = Shape(n) }"""
    onnx.save(model(text), tmp_path / "in.onnx")
    fold(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert not onnx.load(tmp_path / "out.onnx").graph.node
