"""Fold a torch.fx module through a networkx DiGraph, and run the result in torch."""

import operator
from collections.abc import Callable
from typing import Any

import networkx as nx
import torch
import torch.fx

import folder

OPS: dict[Callable[..., Any], str] = {
    operator.add: "Add",
    operator.mul: "Mul",
    operator.matmul: "MatMul",
    torch.relu: "Relu",
    torch.rsqrt: "Rsqrt",
    torch.t: "Transpose",
}
FUNCTIONS = {op: function for function, op in OPS.items()}

# ONNX has no Rsqrt, so it goes into a domain of our own.
folder.register_op(
    "torch", "Rsqrt", infer=lambda x: (x.dtype, x.shape), compute=lambda x: x**-0.5, pure=True
)


class Layer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(8, 4))
        self.variance = torch.nn.Parameter(torch.rand(8))
        self.bias = torch.nn.Parameter(torch.randn(8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scale = torch.rsqrt(self.variance + 1e-3)
        return torch.relu((x @ torch.t(self.weight) + self.bias) * scale)


def to_digraph(module: torch.fx.GraphModule, shape: tuple[int | str, ...]) -> "nx.DiGraph[str]":
    g: nx.DiGraph[str] = nx.DiGraph()
    for node in module.graph.nodes:
        if node.op == "placeholder":
            g.add_node(node.name, op="input", dtype="float32", shape=shape)
        elif node.op == "get_attr":
            value = module.get_parameter(node.target).detach().numpy()
            g.add_node(node.name, op="constant", value=value)
        elif node.op == "output":
            g.graph["outputs"] = [node.args[0].name]
        else:
            inputs = [getattr(x, "name", f"{node.name}_arg{at}") for at, x in enumerate(node.args)]
            for name, x in zip(inputs, node.args):
                if not isinstance(x, torch.fx.Node):
                    g.add_node(name, op="constant", value=x, dtype="float32")
            op = OPS[node.target]
            domain = "torch" if op == "Rsqrt" else ""
            g.add_node(node.name, op=op, domain=domain, inputs=inputs, meta={"origin": node.name})
    return g


def to_module(g: "nx.DiGraph[str]") -> torch.fx.GraphModule:
    root, graph, made = torch.nn.Module(), torch.fx.Graph(), dict[str, torch.fx.Node]()
    for name, data in g.nodes(data=True):  # They come in an order that can be run.
        if data["op"] == "input":
            made[name] = graph.placeholder(name)
        elif data["op"] == "constant":
            root.register_buffer(name, torch.from_numpy(data["value"]))
            made[name] = graph.get_attr(name)
        else:
            operands = tuple(made[x] for x in data["inputs"])
            made[name] = graph.call_function(FUNCTIONS[data["op"]], operands)
            made[name].meta.update(data["meta"])
    graph.output(made[g.graph["outputs"][0]])
    return torch.fx.GraphModule(root, graph)


layer = Layer()
traced = torch.fx.symbolic_trace(layer)
# The rules for products would write a Gemm, which OPS does not have.
folded = to_module(folder.simplify(to_digraph(traced, ("batch", 4)), skip=["products"]))
print(folded.code)

calls = [node for node in folded.graph.nodes if node.op == "call_function"]
assert [node.target for node in calls] == [operator.matmul, operator.add, torch.relu]
assert calls[-1].meta["origin"] == "relu"
sample = torch.randn(3, 4)
torch.testing.assert_close(folded(sample), layer(sample), rtol=1e-4, atol=1e-4)
