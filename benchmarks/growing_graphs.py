"""Models that grow in one direction each, for growth.py. Each function takes the size."""

from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

import folder

OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
TWO, ZERO, FRONT = {"two": np.float32(2)}, {"zero": np.int64(0)}, {"front": np.int64([0])}


@dataclass
class Sketch:
    nodes: list
    weights: dict = field(default_factory=dict)
    inputs: dict = field(default_factory=lambda: {"x0": ["n"]})
    outputs: list = field(default_factory=list)
    """By default, the last node's."""
    functions: list = field(default_factory=list)
    max_growth: int | str | None = "auto"

    def graph(self) -> folder.Graph:
        inputs = [_floats(name, shape) for name, shape in self.inputs.items()]
        outputs = [_floats(name, [None]) for name in self.outputs or self.nodes[-1].output]
        weights = [numpy_helper.from_array(np.asarray(w), name) for name, w in self.weights.items()]
        graph = helper.make_graph(self.nodes, "growing", inputs, outputs, weights)
        model = helper.make_model(graph, ir_version=8, opset_imports=OPSETS)
        model.functions.extend(self.functions)
        return folder.from_onnx(model)


def _floats(name, shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _names(stem, count):
    return [f"{stem}{i}" for i in range(count)]


def _chain(count, stem="x"):
    """From x0 to x<count>. No rule shortens it."""
    return [node("Tanh", [f"{stem}{i}"], [f"{stem}{i + 1}"]) for i in range(count)]


def _body(nodes, outputs=1):
    results = [_floats(each.output[0], None) for each in nodes[-outputs:]]
    return helper.make_graph(nodes, "body", [], results)


def _condition():
    return [node("ReduceSum", ["x0"], ["sum"]), node("Less", ["sum", "two"], ["live"])]


def depth(count):
    """Shape arithmetic as exporters write it, around a dynamic tensor."""
    nodes = []
    for i in range(count // 5):
        nodes += [
            node("Shape", [f"x{i}"], [f"s{i}"]),
            node("Gather", [f"s{i}", "zero"], [f"n{i}"]),
            node("Unsqueeze", [f"n{i}", "front"], [f"t{i}"]),
            node("Reshape", [f"x{i}", f"t{i}"], [f"h{i}"]),
            node("Tanh", [f"h{i}"], [f"x{i + 1}"]),
        ]
    return Sketch(nodes, ZERO | FRONT)


def identities(count):
    """Outputs of the graph that are Identities of four values, which have many readers."""
    nodes, outputs = _chain(4), _names("an_output_with_a_long_name_", count // 2)
    for i, name in enumerate(outputs):
        nodes.append(node("Identity", [f"x{i % 4 + 1}"], [name]))
        nodes.append(node("Sub", [f"x{i + 4}", f"x{i % 4 + 1}"], [f"x{i + 5}"]))
    return Sketch(nodes, outputs=[*outputs, *nodes[-1].output])


def captures(count):
    """One If, half of whose captures are bypassed."""
    nodes = _chain(count) + [node("Identity", [f"x{i}"], [f"copy{i}"]) for i in range(count)]
    bodies = {
        "then_branch": _body([node("Max", _names("x", count), ["a"])]),
        "else_branch": _body([node("Min", _names("copy", count), ["b"])]),
    }
    return Sketch([*nodes, *_condition(), node("If", ["live"], ["y"], **bodies)], TWO)


def live(count):
    """Tensors that are read again in reverse, as in a backward pass."""
    back = [
        node("Mul", [f"x{count + i}", f"x{count - i}"], [f"x{count + i + 1}"]) for i in range(count)
    ]
    return Sketch(_chain(count) + back)


def operands(count):
    """One Concat. Half of its operands fold."""
    nodes = _chain(count // 2) + [node("Sqrt", [f"w{i}"], [f"r{i}"]) for i in range(count // 2)]
    parts = [f"{stem}{i}" for i in range(count // 2) for stem in "xr"]
    weights = {f"w{i}": np.float32([i]) for i in range(count // 2)}
    return Sketch([*nodes, node("Concat", parts, ["y"], axis=0)], weights)


def results(count):
    """One Split, each of whose outputs gives an output of the graph through an Identity."""
    nodes = [*_chain(1), node("Split", ["x1"], _names("r", count), num_outputs=count)]
    nodes += [node("Identity", [f"r{i}"], [f"output{i}"]) for i in range(count)]
    return Sketch(nodes, inputs={"x0": [count]}, outputs=_names("output", count))


def known_results(count):
    """One Split of a constant, with a reader for each output."""
    nodes = [node("Split", ["w"], _names("r", count), num_outputs=count)]
    nodes += [node("Max", [f"x{i}", f"r{i}"], [f"x{i + 1}"]) for i in range(count)]
    return Sketch(nodes, {"w": np.arange(count, dtype=np.float32)})


def readers(count):
    """One computed constant and one input, which every node reads."""
    nodes = [node("Sqrt", ["two"], ["root"])]
    nodes += [node("Sum", [f"x{i}", "root", "x0"], [f"x{i + 1}"]) for i in range(count)]
    return Sketch(nodes, TWO)


def equal_readers(count):
    """Equal calls on one value, which merge."""
    nodes = [node("Tanh", ["x0"], [name]) for name in _names("t", count)]
    return Sketch([*nodes, node("Max", _names("t", count), ["y"])])


def bodies(count):
    """Small Ifs. Every other one has a known condition."""

    def body(op, i):
        root = f"{op}_root{i}"
        return _body([node("Sqrt", ["two"], [root]), node(op, [f"x{i}", root], [f"{op}{i}"])])

    nodes = _condition()
    for i in range(count // 4):
        branches = {"then_branch": body("Max", i), "else_branch": body("Min", i)}
        nodes.append(node("If", ["live" if i % 2 else "yes"], [f"x{i + 1}"], **branches))
    return Sketch(nodes, TWO | {"yes": np.True_})


def known_captures(count):
    """One If that captures computed constants, and has an output for each."""
    count //= 2
    nodes = [node("Sqrt", [f"w{i}"], [f"r{i}"]) for i in range(count)]
    branches = {
        name: _body([node(op, ["x0", f"r{i}"], [f"{op}{i}"]) for i in range(count)], count)
        for name, op in (("then_branch", "Max"), ("else_branch", "Min"))
    }
    nodes += [*_condition(), node("If", ["live"], _names("y", count), **branches)]
    return Sketch(nodes, TWO | {f"w{i}": np.float32(i) for i in range(count)})


def functions(count):
    """Local functions, each called once. Something folds in each."""
    inner = [node("Sqrt", ["c"], ["r"]), node("Max", ["a", "r"], ["b"])]
    names = _names("F", count // 2)
    defined = [helper.make_function("local", f, ["a", "c"], ["b"], inner, OPSETS) for f in names]
    calls = [node(f, [f"x{i}", "two"], [f"x{i + 1}"], domain="local") for i, f in enumerate(names)]
    return Sketch(calls, TWO, functions=defined)


def inputs(count):
    """Inputs of one dynamic size."""
    nodes = [node("Max", [f"x{i}", f"in{i}"], [f"x{i + 1}"]) for i in range(count)]
    return Sketch(nodes, inputs={name: ["n"] for name in ["x0", *_names("in", count)]})


def symbols(count):
    """Inputs with a dim name each, and a Concat whose size is their sum."""
    nodes = [node("Tanh", [f"in{i}"], [f"t{i}"]) for i in range(count)]
    nodes.append(node("Concat", _names("t", count), ["y"], axis=0))
    return Sketch(nodes, inputs={f"in{i}": [f"n{i}"] for i in range(count)})


def broadcasts(count):
    """Inputs with a dim name each, which are broadcast together one by one."""
    nodes = [node("Max", [f"x{i}", f"in{i}"], [f"x{i + 1}"]) for i in range(count)]
    return Sketch(nodes, inputs={"x0": ["n"]} | {f"in{i}": [f"n{i}"] for i in range(count)})


def partitions(count):
    """Ops of two engines in turn, which all read the first one's result."""
    ops = ("Max", "Sub")
    nodes = [node(ops[i % 2], [f"x{i}", "x1"], [f"x{i + 1}"]) for i in range(1, count // 2)]
    return Sketch(_chain(1) + nodes)


def names(count):
    """Two hundred nodes, with names of twenty times this length."""
    stem = "n" * 20 * count
    nodes = [node("Identity", ["x0"], [f"{stem}0"])]
    for i in range(100):
        nodes.append(node("Identity", [f"{stem}{i}"], [f"{stem}c{i}"], name=f"{stem}a{i}"))
        nodes.append(node("Tanh", [f"{stem}c{i}"], [f"{stem}{i + 1}"], name=f"{stem}b{i}"))
    return Sketch(nodes)


def deferred_chain(count):
    """Deferred constants in a row, each of which is written."""
    nodes = []
    for i in range(count // 4):
        nodes.append(node("Add", [f"w{i}", "two"], [f"w{i + 1}"]))
        nodes.append(node("Max", [f"x{i}", f"w{i + 1}"], [f"x{i + 1}"]))
    return Sketch(nodes, TWO | {"w0": np.zeros(5000, np.float32)}, {"x0": [1]}, max_growth=None)


def deferred_ladder(count):
    """Deferred constants, each of which reads the two before it."""
    nodes = [node("Neg", ["w0"], ["w1"])]
    nodes += [node("Sub", [f"w{i + 1}", f"w{i}"], [f"w{i + 2}"]) for i in range(count)]
    nodes.append(node("Add", ["x0", f"w{count + 1}"], ["y"]))
    return Sketch(nodes, {"w0": np.arange(5000, dtype=np.float32)}, {"x0": [1]})


def scales(count):
    """Scales in a row, which rules merge."""
    nodes = [node("Mul", [f"x{i}", f"w{i % 2}"], [f"x{i + 1}"]) for i in range(count // 2)]
    return Sketch(nodes, {"w0": np.float32(2), "w1": np.float32(0.5)})


def transposes(count):
    """Elementwise ops between two Transposes that cancel."""
    nodes = [node("Transpose", ["in"], ["x0"]), *_chain(count)]
    nodes += [node("Transpose", [f"x{count}"], ["t"]), node("Reshape", ["t", "flat"], ["y"])]
    return Sketch(nodes, {"flat": np.int64([-1])}, {"in": [2, 3]})


def _branching(count, first, inner):
    """Each output of a Split of x1, and x1 itself as often, goes through the `inner` ops."""
    count //= 2 * len(inner)
    nodes, ends = [first, node("Split", ["x1"], _names("r", count), num_outputs=count)], []
    for i, x in enumerate([*_names("r", count), *["x1"] * count]):
        for op in inner:
            nodes.append(node(op, [x, f"w{i}"][: 1 + (op == "Mul")], [x := f"{op}{i}"]))
        ends.append(f"end{i}")
        nodes.append(node("ReduceMax", [x], ends[-1:]))
    weights = {f"w{i}": np.float32(2 + i / count) for i in range(2 * count)}
    shape = [count, 2, 1] if first.op_type == "Flatten" else [2, count]
    return Sketch([*nodes, node("Max", ends, ["y"])], weights, {"x0": shape})


def scaled_branches(count):
    """Scales that seek a layer above them, through one view and one Split."""
    return _branching(count, node("Flatten", ["x0"], ["x1"]), ["Mul"])


def transposed_branches(count):
    """One Transpose, and one that undoes it on each of many branches."""
    return _branching(count, node("Transpose", ["x0"], ["x1"]), ["Mul", "Transpose"])


def nested_slices(count):
    """Each Slice drops one element of the one before."""
    count //= 2
    nodes = [node("Slice", [f"x{i}", "one", "end"], [f"x{i + 1}"]) for i in range(count)]
    return Sketch(nodes, {"one": np.int64([1]), "end": np.int64([count + 1])}, {"x0": [count + 1]})


def nested_concats(count):
    """Each Concat adds one operand to the one before."""
    nodes = [node("Concat", [f"x{i}", "x0"], [f"x{i + 1}"], axis=0) for i in range(count)]
    return Sketch(nodes, inputs={"x0": [1]})


def slices(count):
    """A Slice for each operand of one Concat."""
    count //= 2
    nodes = [*_chain(count), node("Concat", _names("x", count), ["joined"], axis=0)]
    nodes += [node("Slice", ["joined", f"at{i}", f"at{i + 1}"], [f"s{i}"]) for i in range(count)]
    bounds = {f"at{i}": np.int64([i]) for i in range(count + 1)}
    return Sketch([*nodes, node("Max", _names("s", count), ["y"])], bounds, {"x0": [1]})


def gathers(count):
    """A Gather for each row of one tensor."""
    count //= 2
    nodes = [node("Gather", ["x0", f"at{i}"], [f"row{i}"]) for i in range(count)]
    indices = {f"at{i}": np.int64(i) for i in range(count)}
    return Sketch([*nodes, node("Max", _names("row", count), ["y"])], indices, {"x0": [count, 2]})


def _noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def expands(count):
    """One Sum of many Expands."""
    nodes = [node("Expand", [f"in{i}", "size"], [f"e{i}"]) for i in range(count)]
    nodes.append(node("Sum", ["x0", *_names("e", count)], ["y"]))
    inputs = {"x0": [3, 4]} | {name: [1, 4] for name in _names("in", count)}
    return Sketch(nodes, {"size": np.int64([3, 4])}, inputs)


def joined_readers(count):
    """A wide Concat with a Gather for each of its parts."""
    count //= 3
    nodes = [*_chain(count), node("Concat", _names("x", count), ["all"], axis=0)]
    nodes += [node("Gather", ["all", f"at{i}"], [f"g{i}"]) for i in range(count)]
    nodes += [node("Mul", [f"g{i}", "two"], [f"m{i}"]) for i in range(count)]
    indices = {f"at{i}": np.int64([i, (i + 3) % count]) for i in range(count)}
    return Sketch([*nodes, node("Max", _names("m", count), ["y"])], indices | TWO, {"x0": [1, 4]})


def inlined_captures(count):
    """An If with a known condition, whose branches capture a whole chain."""
    sides = {"then_branch": "Max", "else_branch": "Min"}
    branches = {side: _body([node(op, _names("x", count), [side])]) for side, op in sides.items()}
    return Sketch([*_chain(count), node("If", ["yes"], ["y"], **branches)], {"yes": np.True_})


def masked_norms(count):
    """Transposed layers that share one mask, each before a spelt-out normalisation."""
    nodes = [node("Sigmoid", ["m"], ["mask"])]
    for i in range(count // 3):
        nodes += [
            node("Transpose", [f"x{i}"], [f"t{i}"], perm=[0, 2, 1]),
            node("Conv", [f"t{i}", "w"], [f"c{i}"]),
            node("Transpose", [f"c{i}"], [f"u{i}"], perm=[0, 2, 1]),
            node("Mul", [f"u{i}", "mask"], [f"h{i}"]),
            node("Mul", [f"h{i}", f"h{i}"], [f"q{i}"]),
            node("ReduceMean", [f"q{i}", "last"], [f"v{i}"]),
            node("Div", [f"h{i}", f"v{i}"], [f"x{i + 1}"]),
        ]
    weights = {"last": np.int64([-1]), "w": _noise(0, 4, 4, 1)}
    return Sketch(nodes, weights, {"x0": [2, "t", 4], "m": [2, "t", 1]})


def late_rounds(count):
    """Dense layers before a Reshape. A late rule makes a Gemm of one more in each round."""
    nodes, weights, count = [], {"rows": np.int64([6, 4])}, count // 2
    for i in range(count):
        nodes.append(node("MatMul", [f"x{i}", f"w{i}"], [f"t{i}"]))
        nodes.append(node("Add", [f"t{i}", f"b{i}"], [f"x{i + 1}"]))
        weights |= {f"w{i}": _noise(i, 4, 4) / 4, f"b{i}": _noise(i, 4)}
    nodes.append(node("Reshape", [f"x{count}", "rows"], ["y"]))
    return Sketch(nodes, weights, {"x0": [2, 3, 4]})


def assignments(count):
    """The rows of a tensor of zeros are overwritten one by one."""
    count //= 2
    nodes = _chain(count)
    for i in range(count):
        nodes.append(node("ScatterND", [f"t{i}", f"at{i}", f"x{i + 1}"], [f"t{i + 1}"]))
    indices = {f"at{i}": np.int64([[i]]) for i in range(count)}
    return Sketch(nodes, indices | {"t0": np.zeros((count, 4), np.float32)}, {"x0": [1, 4]})


def sibling_layers(count):
    """Dense layers on one input, each before a Reshape. The budget pays for no Gemm."""
    nodes, weights, count = [], {"heads": np.int64([2, 3, 2, 2])}, count // 3
    for i in range(count):
        nodes.append(node("MatMul", ["x0", f"w{i}"], [f"t{i}"]))
        nodes.append(node("Add", [f"t{i}", f"b{i}"], [f"h{i}"]))
        nodes.append(node("Reshape", [f"h{i}", "heads"], [f"y{i}"]))
        weights |= {f"w{i}": _noise(i, 4, 4), f"b{i}": _noise(i, 4)}
    nodes.append(node("Max", _names("y", count), ["y"]))
    return Sketch(nodes, weights, {"x0": [2, 3, 4]}, max_growth=0)


@dataclass
class TensorFlowSketch:
    build: folder.GraphBuilder
    outputs: list
    max_growth: str | None = "auto"

    def graph(self) -> folder.Graph:
        return self.build.build(self.outputs)


def _started():
    build = folder.GraphBuilder(dialect="tf")
    return build, build.input("x", np.float32, [2])


def tf_controls(count):
    """One NoOp that waits for many Identities and assertions, and that many nodes wait for."""
    build, x = _started()
    true = build.constant(np.True_)
    checks = [f"check{i}" for i in range(count // 4)]
    for name in checks:
        build.op("Assert", true, x := build.op("Tanh", x), name=name, outputs=0)
    build.op("NoOp", name="all", outputs=0, after=checks)
    for _ in checks:
        x = build.op("Tanh", build.op("Identity", x, after=["all"]))
    return TensorFlowSketch(build, [x])


def tf_switches(count):
    """Conditionals in a row, of Switch and Merge. Every other one has a known condition."""
    build, x = _started()
    conditions = build.input("live", bool, []), build.constant(np.True_)
    for i in range(count // 4):
        no, yes = build.op("Switch", x, conditions[i % 2], outputs=2)
        x, _ = build.op("Merge", build.op("Neg", no), build.op("Tanh", yes), outputs=2)
    return TensorFlowSketch(build, [build.op("Tanh", x)])


def tf_nested_switches(count):
    """Conditionals of Switch and Merge, each in a branch of the one before."""
    (build, x), others = _started(), []
    for i in range(count // 5):
        no, yes = build.op("Switch", x, build.input(f"live{i}", bool, []), outputs=2)
        others.append(build.op("Neg", no))
        x = build.op("Tanh", yes)
    for other in reversed(others):
        x, _ = build.op("Merge", other, x, outputs=2)
    return TensorFlowSketch(build, [build.op("Tanh", x)])


def tf_dead_branches(count):
    """One Merge of many branches, all but one of which are dead."""
    (build, x), branches = _started(), []
    for i in range(count // 3):
        x = build.op("Tanh", x)
        _, yes = build.op("Switch", x, build.constant(np.bool_(i == 0)), outputs=2)
        branches.append(build.op("Neg", yes))
    merged, _ = build.op("Merge", *branches, outputs=2)
    return TensorFlowSketch(build, [build.op("Tanh", merged), x])


def tf_results(count):
    """One Unpack with a reader for each output, and one Pack of those."""
    build = folder.GraphBuilder(dialect="tf")
    x = build.op("Tanh", build.input("x", np.float32, [count // 2, 2]))
    rows = build.op("Unpack", x, num=count // 2, outputs=count // 2)
    results = [build.op("Tanh", build.op("Identity", row)) for row in rows]
    return TensorFlowSketch(build, [build.op("Pack", *results)])


def tf_no_ops(count):
    """A chain of NoOps, each of which also waits for an assertion."""
    (build, x), last = _started(), []
    true = build.constant(np.True_)
    for i in range(count // 3):
        build.op("Assert", true, x := build.op("Tanh", x), name=f"check{i}", outputs=0)
        build.op("NoOp", name=f"done{i}", outputs=0, after=[f"check{i}", *last])
        last = [f"done{i}"]
    return TensorFlowSketch(build, [build.op("Tanh", x, after=last)])


def tf_loop_weights(count):
    """A frozen While, whose layers' weights are variables of the loop."""
    build, count = folder.GraphBuilder(dialect="tf"), count // 3
    test, step = build.body(), build.body()

    def variables(body, stem):
        matrices = (body.input(name, np.float32, [4, 4]) for name in _names(stem, count + 1))
        return [body.input(stem, np.int32, []), *matrices]

    cond = test.build([test.op("Less", variables(test, "c")[0], test.constant(np.int32(2)))])
    i, x, *weights = variables(step, "s")
    for w in weights:
        x = step.op("Tanh", step.op("MatMul", x, w))
    body = step.build([step.op("AddV2", i, step.constant(np.int32(1))), x, *weights])
    operands = [build.constant(np.int32(0)), build.input("x", np.float32, [4, 4])]
    operands += [build.constant(_noise(at, 4, 4)) for at in range(count)]
    results = build.op("While", *operands, cond=cond, body=body, outputs=count + 2)
    return TensorFlowSketch(build, [build.op("Tanh", results[1])])


DIRECTIONS = {
    make.__name__: make
    for make in (
        *(depth, identities, captures, live, operands, results, known_results, readers),
        *(
            equal_readers,
            bodies,
            known_captures,
            functions,
            inputs,
            symbols,
            broadcasts,
            partitions,
            names,
        ),
        *(deferred_chain, deferred_ladder, scales, transposes, nested_concats, slices, gathers),
        *(nested_slices, scaled_branches, transposed_branches),
        *(expands, joined_readers, inlined_captures, masked_norms, late_rounds),
        *(assignments, sibling_layers, tf_nested_switches, tf_dead_branches),
        *(tf_controls, tf_switches, tf_results, tf_no_ops, tf_loop_weights),
    )
}
