"""Time against size, for awkward shapes of graph: python benchmarks/scaling.py [NAME...].

Each model is loaded, folded and saved at one size and at ten times that size.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from folder import fold, load, save


def readers(count):
    """One computed constant with many readers."""
    nodes = [node("Sqrt", ["two"], ["root"])]
    nodes += [node("Pow", [f"x{i}", "root"], [f"x{i + 1}"]) for i in range(count)]
    return nodes, {"two": np.float32(2)}


def concat(count):
    """One Concat, each of whose inputs folds."""
    nodes = [node("Sqrt", [f"w{i}"], [f"r{i}"]) for i in range(count)]
    nodes.append(node("Concat", ["x0", *(f"r{i}" for i in range(count))], ["y"], axis=0))
    return nodes, {f"w{i}": np.float32([i]) for i in range(count)}


def split(count):
    """One Split of a constant, with a reader for each output."""
    nodes = [node("Split", ["w"], [f"r{i}" for i in range(count)], num_outputs=count)]
    nodes += [node("Pow", [f"x{i}", f"r{i}"], [f"x{i + 1}"]) for i in range(count)]
    return nodes, {"w": np.arange(count, dtype=np.float32) + 2}


def branches(count):
    """Small If bodies. Every other one has a known condition."""

    def body(op, i):
        inner = [
            node("Sqrt", ["two"], [f"{op}r{i}"]),
            node(op, [f"x{i}", f"{op}r{i}"], [f"{op}{i}"]),
        ]
        return helper.make_graph(inner, op, [], [helper.make_empty_tensor_value_info(f"{op}{i}")])

    nodes = [node("ReduceSum", ["x0"], ["sum"]), node("Less", ["sum", "two"], ["live"])]
    for i in range(count):
        bodies = {"then_branch": body("Add", i), "else_branch": body("Mul", i)}
        nodes.append(node("If", ["live" if i % 2 else "yes"], [f"x{i + 1}"], **bodies))
    return nodes, {"two": np.float32(2), "yes": np.True_}


def shapes(count):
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
    return nodes, {"zero": np.int64(0), "front": np.int64([0])}


def chain(count):
    """Deferred constants in a row, each of which is written."""
    nodes = []
    for i in range(count):
        nodes.append(node("Add", [f"w{i}", "one"], [f"w{i + 1}"]))
        nodes.append(node("Pow", [f"x{i}", f"w{i + 1}"], [f"x{i + 1}"]))
    return nodes, {"w0": np.zeros(5000, np.float32), "one": np.float32(1)}


def ladder(count):
    """Deferred constants, each of which reads the two before it."""
    nodes = [node("Neg", ["w0"], ["w1"])]
    nodes += [node("Sub", [f"w{i + 1}", f"w{i}"], [f"w{i + 2}"]) for i in range(count)]
    nodes.append(node("Add", ["x0", f"w{count + 1}"], ["y"]))
    return nodes, {"w0": np.arange(5000, dtype=np.float32)}


SIZES = {readers: 10_000, concat: 1000, split: 1000, branches: 1000, shapes: 10_000}
SIZES |= {chain: 1000, ladder: 1000}


def measure(make, count, scratch):
    nodes, weights = make(count)
    x = helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["n"])
    y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [None])
    tensors = [numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items()]
    graph = helper.make_graph(nodes, make.__name__, [x], [y], tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, scratch / "in.onnx")
    start = time.perf_counter()
    folded = fold(load(scratch / "in.onnx"), max_growth=None)
    save(folded.graph, scratch / "out.onnx")
    return time.perf_counter() - start, folded.report.nodes_after


def main():
    print("| graph | n | seconds | at 10 n | ratio | nodes left |\n|---|--:|--:|--:|--:|--:|")
    for make, count in SIZES.items():
        if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                (small, _), (large, left) = (
                    measure(make, count * n, Path(scratch)) for n in (1, 10)
                )
            row = f"{count:,} | {small:.2f} | {large:.2f} | {large / small:.1f} | {left:,}"
            print(f"| {make.__name__} | {row} |", flush=True)


if __name__ == "__main__":
    main()
