"""The record of a fold while it runs."""

import math
from collections.abc import Iterator

from folder.folding.editor import Listener
from folder.folding.report.decisions import Decision, Outcome
from folder.ir.nodes import Node, Value
from folder.rewriting.reasons import SkipReason


class Journal(Listener):
    def __init__(self, stop_after: float = math.inf) -> None:
        self.events: list[tuple[str, str, Outcome, str, Value | None, str | None, str | None]] = []
        """The fields of Decisions, with the result still a Value: it may yet be renamed."""
        self.edits, self._stop_after = 0, stop_after
        self.reasons: dict[Node, SkipReason] = {}
        """Why nodes are still there, where they have a reason of their own."""
        self.assumptions: dict[str, None] = {}

    @property
    def may_edit(self) -> bool:
        return self.edits < self._stop_after

    def record(
        self, node: Node, outcome: Outcome, detail: str, result: Value | None, rule: str | None
    ) -> None:
        self.edits += 1
        self.events.append((node.label, node.op_type, outcome, detail, result, None, rule))

    def removed(self, node: Node, why: str, cause: str | None) -> None:
        if node.is_op or (node.is_constant and node.proto is not None):
            cause = cause if cause != node.label else None
            self.events.append((node.label, node.op_type, "removed", why, None, cause, None))

    def decisions(self) -> Iterator[Decision]:
        """They take the events' place, so that a large graph's are not held twice."""
        self.events.reverse()
        while self.events:
            label, op_type, outcome, detail, result, cause, rule = self.events.pop()
            name = result and result.current().name
            yield Decision(label, op_type, outcome, detail, name, cause, None, None, rule)
