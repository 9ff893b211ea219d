import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import folder
from folder.cli import main
from planning_support import assert_same, by_type, parsed, run_in_onnxruntime, run_manifest

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'
X = {"x": np.array([1, 2], np.float32)}
MODELS = {
    "captures": """g (float[n] x) => (float[n] y) <bool t = {1}, int64 trips = {3}> {
        a = Mul(x, x)
        b = If<then_branch = p () => (float[n] u) { u = Sub(a, x) },
               else_branch = q () => (float[n] v) { v = Identity(x) }>(t)
        c = Mul(b, a)
        y = Loop<body = l (int64 i, bool go, float[n] s) => (bool on, float[n] r) {
            on = Identity(go) r = Add(s, c) }>(trips, t, a)
    }""",
    "functions": """g (float[2] x) => (float[2] y) { a = local.F(x) b = Mul(a, a) y = local.F(b) }
        <domain: "local", opset_import: ["" : 21]> F (p) => (q) { q = Add(p, p) }""",
    "sequences": """g (float[2] x) => (seq(float[2]) y) {
        s = SequenceConstruct(x, x) a = Mul(x, x) y = SequenceInsert(s, a) }""",
    "optionals": """g (float[2] x) => (float[2] y) {
        s = Optional(x) a = Mul(x, x) b = OptionalGetElement(s) y = Add(a, b) }""",
    "odd ends": """g (float[2] x, float[2] unused = {0, 0}) => (float[2] x, float[1] w, float[2] a,
        float[2] y) <float[1] w = {5}, float[1] idle = {6}> { a = Mul(x, w) y = Add(a, w) }""",
    "renamed outputs": """g (float[2] x) => (float[2] y, float[2] z, float[2] b, float[2] w) {
        a = Mul(x, x) b = Mul(a, x) y = Identity(a) z = Identity(b) w = Identity(a) }""",
    "no ops": "g (float[2] x) => (float[2] x) {}",
    "dead code": "g (float[2] x) => (float[2] y) { y = Mul(x, x) dead = Add(y, y) }",
    "defaults": """g (float[2] x, float[2] w = {3, 4}) => (float[2] y) {
        a = Mul(x, w) y = Add(a, w) }""",
    "constant nodes": """g (float[n] x) => (float[m] y) {
        w = Constant<value_floats=[2.0]>()
        a = Concat<axis=0>(x, w) b = Mul(a, w) y = Add(b, w) }""",
    "IR 3": """<ir_version: 3, opset_import: ["" : 8]>
        g (float[2] x, float[2] w = {3, 4}) => (float[2] y) { a = Mul(x, w) y = Add(a, w) }""",
}


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["folder", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


def written(directory, name="defaults", text=None):
    text = text or MODELS[name]
    model = onnx.parser.parse_model(text if text.startswith("<") else HEADER + text)
    onnx.save(model, directory / "model.onnx")
    return directory / "model.onnx"


@pytest.mark.parametrize("name", MODELS)
def test_partitions_run_fold_and_merge(tmp_path, name):
    graph = folder.load(written(tmp_path, name))
    expected = run_in_onnxruntime(tmp_path / "model.onnx", X)
    for assign in (by_type("Mul"), lambda node: node.label):
        result = folder.partition(graph, assign)
        assert_same(result.run(X), expected)
        assert folder.to_onnx(result.merge()) == folder.to_onnx(graph)
        for at, part in enumerate(result.parts):
            assert folder.verify(part.graph) == []
            result = result.replace(at, folder.fold(part.graph).graph)
        assert_same(result.run(X), expected)
        assert folder.verify(result.merge()) == []
        folder.save(result.merge(), tmp_path / "merged.onnx")
        assert_same(run_in_onnxruntime(tmp_path / "merged.onnx", X), expected)


@pytest.mark.parametrize("supported", ["Mul", "Mul,SequenceInsert,OptionalGetElement,If,Sub"])
@pytest.mark.parametrize("name", MODELS)
def test_the_files_run_from_the_manifest(tmp_path, command, name, supported):
    model, out = written(tmp_path, name), tmp_path / "new" / "parts"
    status, printed, errors = command("partition", model, out, "--supported", supported, "--json")
    assert (status, errors) == (0, "")
    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest == json.loads(printed)
    for part in manifest["partitions"]:
        onnx.checker.check_model(out / part["file"], full_check=True)
        assert onnx.load(out / part["file"]).opset_import == onnx.load(model).opset_import
    feeds = X | ({"w": X["x"] * 7} if name == "defaults" else {})
    for given in (X, feeds):
        assert_same(run_manifest(out, manifest, given), run_in_onnxruntime(model, given))


@pytest.mark.parametrize(("more", "count"), [("", 0), (",Identity", 1)])
def test_a_body_must_be_supported_too(tmp_path, command, more, count):
    model = written(tmp_path, "captures")
    printed = command("partition", model, tmp_path, "--supported", f"If,Sub{more}", "--json")[1]
    assert [part["engine"] for part in json.loads(printed)["partitions"]].count("device") == count


@pytest.mark.parametrize(
    "text", ["\ufeffRelu\r\n\r\nMul\r\n", "# Add\nRelu; Mul # no Add", '["Relu", "ai.onnx.Mul"]']
)
def test_a_file_of_op_types(tmp_path, command, text):
    (tmp_path / "ops").write_bytes(text.encode())
    arguments = written(tmp_path), tmp_path, "--supported", tmp_path / "ops", "--json"
    _, printed, errors = command("partition", *arguments)
    assert [part["engine"] for part in json.loads(printed)["partitions"]] == ["device", "host"]
    assert not errors


@pytest.mark.parametrize(
    ("supported", "status", "message"),
    [
        ("mul,Add", 2, "did you mean 'Mul'"),
        ("missing.txt", 2, "cannot read missing.txt"),
        ("nonsense", 2, "neither a file nor an op type"),
        (",", 2, "names no op type"),
        ("Mul,Addd", 0, "warning: --supported: no op type is known as 'Addd'"),
    ],
)
def test_slips_in_the_op_types(tmp_path, command, supported, status, message):
    result = command("partition", written(tmp_path), tmp_path / "out", "--supported", supported)
    assert result[0] == status
    assert message in result[2]
    assert (tmp_path / "out").exists() == (status == 0)


@pytest.mark.parametrize(
    ("annotation", "reader", "status", "message"),
    [
        ("<int32[2] a>", "Cast<to=1>", 0, ""),
        ("", "Relu", 0, "the rank of 'a' is unknown"),
        ("", "Cast<to=1>", 2, "'a' crosses between partitions, but its type is unknown"),
    ],
)
def test_the_type_of_an_unknown_ops_result(tmp_path, command, annotation, reader, status, message):
    text = f"g (int8[2] x) => (float[2] y) {annotation} {{ a = local.Odd(x) y = {reader}(a) }}"
    arguments = written(tmp_path, text=text), tmp_path, "--supported", "Cast,Relu", "--json"
    code, printed, errors = command("partition", *arguments)
    assert (code, bool(errors)) == (status, bool(message))
    assert message in errors
    if not status:
        assert json.loads(printed)["boundaries"][0]["dtype"] == (
            "int32" if annotation else "float32"
        )


def test_nothing_of_the_users_is_overwritten(tmp_path, command):
    model = written(tmp_path).rename(tmp_path / "0-device.onnx")
    before = model.read_bytes()
    assert command("partition", model, tmp_path, "--supported", "Mul")[0] == 2
    assert command("plan", model, "--svg", model)[0] == 2
    assert model.read_bytes() == before
    (other := tmp_path / "other").mkdir()
    (other / "manifest.json").write_text("{}")
    assert "another program's" in command("partition", model, other, "--supported", "Mul")[2]
    assert (other / "manifest.json").read_text() == "{}"


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_odd_names_as_text():
    build = folder.GraphBuilder()
    x = build.input("x", np.float32, [2])
    odd = build.op("Mul", x, x, name='"];\\N&lt;\n')
    picture = folder.partition(build.build([build.op("Add", odd, x)]), by_type("Mul")).to_dot()
    drawn = subprocess.run(["dot", "-Tsvg"], input=picture, capture_output=True, text=True)
    assert (drawn.returncode, drawn.stderr) == (0, "")
    assert "&quot;];\\N&amp;lt;\\n" in drawn.stdout


def test_plan(tmp_path, command):
    model = written(tmp_path, "constant nodes")
    status, _, errors = command("plan", model)
    assert status == 2
    assert "--dim n=SIZE" in errors
    flags = "--dim", "n=3", "--alignment", 16, "--svg", tmp_path / "plan.svg"
    assert json.loads(command("plan", model, *flags, "--json")[1])["size"] == 32
    assert (tmp_path / "plan.svg").read_text().startswith("<svg")
    assert "1 copied: it is a constant" in command("plan", model, "--input-shape", "x:3")[1]


def test_plan_for_a_back_end(tmp_path, command):
    model = tmp_path / "model.onnx"
    text = "g (float[3] x) => (y) { a = Neg(x) b = Relu(a) c = Abs(x) y = Concat<axis=0>(b, c) }"
    folder.save(parsed(text), model)
    plan = json.loads(command("plan", model, "--in-place", "--align-views", "--json")[1])
    assert [(t["overwrites"], bool(t["view"])) for t in plan["tensors"][1:3]] == [
        ("a", True),
        (None, False),
    ]
    assert "2 copied: views are turned off" in command("plan", model, "--no-views")[1]
    assert "live at the peak, step 1 (b): a, b" in command("plan", model, "--capacity", "1KiB")[1]
    status, _, errors = command("plan", model, "--capacity", "20")
    assert status == 2
    assert "24 bytes are live: 'a' (12), 'b' (12" in errors
    assert "write bytes" in command("plan", model, "--capacity", "much")[2]
