"""folder: a constant folder for machine-learning graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from folder.api import fold, from_onnx, load, save, simplify, to_onnx
    from folder.evaluation.eager import evaluate
    from folder.ir.builder import GraphBuilder
    from folder.ir.errors import FolderError
    from folder.ir.graph import Graph
    from folder.ir.invariants import verify
    from folder.ops.custom import register_op
    from folder.ops.operand import Operand
    from folder.rewriting.builder import RuleBuilder
    from folder.rewriting.rule import Rule, rule

__all__ = [
    "FolderError",
    "Graph",
    "GraphBuilder",
    "Operand",
    "Rule",
    "RuleBuilder",
    "check",
    "evaluate",
    "fold",
    "from_graphdef",
    "from_onnx",
    "load",
    "partition",
    "plan_memory",
    "register_op",
    "rule",
    "save",
    "simplify",
    "to_graphdef",
    "to_onnx",
    "verify",
]

# Names are imported on first use, so that `folder --help` loads neither onnx nor numba.
_HOMES = {
    "FolderError": "ir.errors",
    "Graph": "ir.graph",
    "check": "checking",
    "from_graphdef": "formats.graphdef",
    "to_graphdef": "formats.graphdef",
    "partition": "planning",
    "plan_memory": "planning",
    "GraphBuilder": "ir.builder",
    "evaluate": "evaluation.eager",
    "register_op": "ops.custom",
    "Operand": "ops.operand",
    "Rule": "rewriting.rule",
    "rule": "rewriting.rule",
    "RuleBuilder": "rewriting.builder",
    "verify": "ir.invariants",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'folder' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"folder.{_HOMES.get(name, 'api')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
