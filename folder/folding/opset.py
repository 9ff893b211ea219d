"""The option `opset`."""

from functools import cache

from folder.evaluation.inference import infer
from folder.evaluation.transfer import Operands
from folder.ir.graph import Graph
from folder.ir.nodes import Node
from folder.ops.registry import dialect_of


def raise_opset(graph: Graph, opset: int) -> None:
    """Few nodes need their operands' facts to be raised, so these are inferred on demand."""

    @cache
    def inferred() -> dict[Node, Operands]:
        seen: dict[Node, Operands] = {}
        infer(graph, seen.__setitem__)
        return seen

    dialect_of(graph.header).raise_opset(graph, opset, lambda node: inferred().get(node, ()))
