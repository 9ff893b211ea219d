"""Which nodes the rules have been tried on in vain, so that they wait until something changes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from folder.folding.editor import Listener
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value
from folder.rewriting.reasons import SkipReason
from folder.rewriting.rule import Phase


class Attempt(NamedTuple):
    time: int
    looked_at: tuple[Node, ...]
    reason: SkipReason | None


class Attempts(Listener):
    """A node changes with its definition, its operands, its facts and its readers."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._time = graph, 0
        self._changed_at: dict[Node, int] = {}
        self._failed: dict[Phase, dict[Node, Attempt]] = {"first": {}, "main": {}, "late": {}}

    def record(self, node: Node, phase: Phase, seen: list[Node], reason: SkipReason | None) -> None:
        self._failed[phase][node] = Attempt(self._time, tuple({node, *seen}), reason)
        self._time += 1

    def still_failing(self, node: Node, phase: Phase) -> Attempt | None:
        if attempt := self._failed[phase].get(node):
            changed_at, time = self._changed_at.get, attempt.time
            for each in attempt.looked_at:
                if changed_at(each, -1) > time:
                    return None
        return attempt

    def changed(self, node: Node) -> None:
        self._changed_at[node] = self._time

    def lost_readers(self, nodes: Iterable[Node]) -> None:
        """Of a constant's readers, rules only ask whether there is one."""
        for node in nodes:
            if node.is_op or node not in self._graph or self._graph.fan_out(node) <= 2:
                self._changed_at[node] = self._time

    def added(self, node: Node) -> None:
        self.changed(node)
        self.lost_readers(self._graph.predecessors(node))

    def withdrawn(self, node: Node) -> None:
        self.changed(node)
        for failed in self._failed.values():
            failed.pop(node, None)

    def moved(self, uses: Sequence[tuple[Node, int, Value]]) -> None:
        for reader, position, old in uses:
            self.changed(reader)
            self.lost_readers([old.node, reader.inputs[position].node])  # type: ignore[union-attr]

    def reordered(self, source: Node, target: Node, *, added: bool) -> None:
        self.changed(source)
        self.changed(target)
