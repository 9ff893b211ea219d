"""What a fold did, and why it did no more."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from folder.ir.graph import Graph

FORMAT_VERSION = 1

Outcome: TypeAlias = Literal[
    "folded", "bypassed", "merged", "rewritten", "absorbed", "inlined", "removed", "stayed"
]
Reason: TypeAlias = Literal[
    "input", "budget", "work", "policy", "error", "no rule", "impure", "interface"
]


class Stay(NamedTuple):
    """Why a node is still there."""

    reason: Reason
    detail: str
    flag: str | None = None
    cause: str | None = None
    """The node, weight or input that has this reason, if it is only inherited."""


class Decision(NamedTuple):
    """One step in the fate of one node. A rewritten node has further steps."""

    node: str
    """Its name, or that of its first output if it has none."""
    op: str
    outcome: Outcome
    detail: str
    result: str | None = None
    """The value that took the place of its output."""
    cause: str | None = None
    """For a removed node: the node that was the last to need it. For one that stayed because of
    another node, a weight or an input: that one."""
    reason: Reason | None = None
    """For a node that stayed."""
    flag: str | None = None
    """The command's flag that would change this."""


@dataclass(frozen=True)
class Report:
    ops_before: Mapping[str, int]
    ops_after: Mapping[str, int]
    """Nodes by op type, bodies included. Constants count only in TensorFlow graphs."""
    bytes_before: int
    bytes_after: int
    """An upper estimate, without shape annotations."""
    computed_bytes: Mapping[str, Mapping[str, int]]
    """For "numba" and "numpy": the bytes of results by op type, deferred ones included."""
    assumptions: tuple[str, ...]
    decisions: tuple[Decision, ...]
    _graphs: tuple[Graph, ...] = field(default=(), repr=False, compare=False)
    """The original and the result, from which stories are worked out when asked for."""

    @property
    def nodes_before(self) -> int:
        return sum(self.ops_before.values())

    @property
    def nodes_after(self) -> int:
        return sum(self.ops_after.values())

    def to_dict(self) -> dict[str, Any]:
        """As `folder fold --json` prints it."""
        decisions = [
            {key: value for key, value in zip(Decision._fields, decision) if value is not None}
            for decision in self.decisions
        ]
        counts = {"nodes_before": self.nodes_before, "nodes_after": self.nodes_after}
        public = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        return {"format_version": FORMAT_VERSION, **counts, **public, "decisions": decisions}
