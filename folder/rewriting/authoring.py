"""All that a file of built-in rules imports from the engine."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from folder.ops.operand import Operand
from folder.rewriting.builder import Builder
from folder.rewriting.rule import built_in as rule

Result: TypeAlias = Operand | Sequence[Operand] | Mapping[Operand, Operand] | str | None
"""A mapping replaces the outputs of several nodes at once."""

__all__ = ["Builder", "Operand", "Result", "rule"]
