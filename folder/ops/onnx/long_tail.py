"""Standard ops that have no declaration of ours, through the `onnx` package."""

from folder.ir.nodes import Node
from folder.ops.op import Op


def op_for(node: Node) -> Op | None:
    return None
