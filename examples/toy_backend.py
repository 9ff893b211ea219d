"""A toy back end: an op of its own, a rule that makes it, a partition and a memory plan."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import folder

Array = NDArray[Any]


# The accelerator has one fused instruction. It wants its weights transposed.
def dense_type(x: folder.Operand, w: folder.Operand) -> tuple[Any, Any]:
    return x.dtype, (*x.shape[:-1], w.shape[0])


def dense(x: Array, w: Array) -> Array:
    return np.asarray(np.maximum(x @ w.T, 0))


folder.register_op("toy", "DenseRelu", infer=dense_type, compute=dense, pure=True)


@folder.rule("Relu(x @ w)", exact=False)
def dense_relu(b: folder.RuleBuilder, x: folder.Operand, w: folder.Operand) -> Any:
    if w.value is None or len(w.shape) != 2:
        return "the accelerator needs a constant matrix"
    return b.op("DenseRelu", x, b.op("Transpose", w), domain="toy")


def model() -> folder.Graph:
    random, build = np.random.default_rng(0), folder.GraphBuilder()
    x = build.input("x", np.float32, ["batch", 8])
    for line in (1, 2):
        weight = build.constant(random.standard_normal((8, 8), np.float32), name=f"w{line}")
        scaled = build.op("Mul", weight, build.constant(np.float32(0.5)))
        x = build.op("Relu", build.op("MatMul", x, scaled), meta=f"model.toy:{line}")
    return build.build([build.op("Softmax", x, name="y", meta="model.toy:3")])


def engine_of(node: folder.Node) -> str:
    return "toy" if node.domain == "toy" else "host"


def listing(graph: folder.Graph, plan: folder.Plan) -> list[str]:
    """What a code generator would emit."""
    lines = []
    for node in graph.nodes():
        if node.is_op:
            operands = ", ".join(x.name for x in node.inputs if x)
            [y] = node.outputs
            place = f"at {plan.offsets[y.name]}" if y.name in plan.offsets else "outside"
            lines.append(f"{y.name} = {node.op_type}({operands})  # {y.shape} {place}, {node.meta}")
    return lines


original = model()
folded: folder.Folded = folder.fold(original, rules=[dense_relu], dims={"batch": 4})
assert folded.report.ops_after == {"DenseRelu": 2, "Softmax": 1}

split: folder.Partitioning = folder.partition(folded.graph, engine_of)
assert [part.engine for part in split.parts] == ["toy", "host"]

plan = folder.plan_memory(folded.graph, alignment=64)
print(*listing(folded.graph, plan), f"arena: {plan.size} bytes", sep="\n")

feeds = {"x": np.linspace(-1, 1, 32, dtype=np.float32).reshape(4, 8)}
expected = folder.evaluate(original, feeds)["y"]
for results in (split.run(feeds), plan.run(feeds)):
    np.testing.assert_allclose(results["y"], expected, rtol=1e-4)
