"""Which nodes the rules have been tried on in vain, so that they wait until something changes."""

from collections.abc import Collection, Mapping, Sequence
from typing import get_args

from folder.folding.editor import Listener
from folder.folding.worklist import Worklist
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value
from folder.rewriting.reasons import SkipReason
from folder.rewriting.rule import Phase
from folder.rewriting.scope import Scope

Watchers = dict[Node, list[tuple[Node, Phase]]]

_MOST_READERS = 64
"""No rule depends on one more or less than so many. Telling every reader would be quadratic."""


class Attempts(Listener):
    """A node changes with its definition, its operands, its facts and its readers."""

    def __init__(self, graph: Graph, worklist: Worklist) -> None:
        self._graph, self._worklist = graph, worklist
        self._failed: dict[Phase, dict[Node, SkipReason | None]] = {p: {} for p in get_args(Phase)}
        self._watchers: Watchers = {}
        self._counters: Watchers = {}
        """Those that depend on a node's losing readers."""
        self._late_counters: Watchers = {}
        """Those that depend on its gaining any too."""
        self.stale: list[Node] = []
        """Nodes that late rules have failed on, and around which something has changed since."""
        self.facts_weaken = False
        """Set while facts are worked out anew from weaker premises, which helps no rule."""

    def failed(self, phase: Phase) -> Mapping[Node, SkipReason | None]:
        """The nodes on which a new attempt would fail too, for the same reason."""
        return self._failed[phase]

    def record(self, node: Node, phase: Phase, scope: Scope, reason: SkipReason | None) -> None:
        """A late rule may look at anything's readers. Others only ask whether a node would die."""
        self._failed[phase][node], watcher = reason, (node, phase)
        seen = {node, *scope.looked_at}
        for each in seen:
            self._watchers.setdefault(each, []).append(watcher)
        counters = self._late_counters if phase == "late" else self._counters
        for each in seen if phase == "late" else set(scope.counted):
            counters.setdefault(each, []).append(watcher)

    def _changed(self, node: Node, watchers: Watchers) -> None:
        for watcher, phase in watchers.pop(node, ()):
            if watcher in self._failed[phase]:
                del self._failed[phase][watcher]
                if phase == "late":  # Those have rounds of their own.
                    self.stale.append(watcher)
                else:
                    self._worklist.extend([watcher])

    def _recount(self, node: Node, watchers: Watchers) -> None:
        """Of a constant, rules only ask whether it has a single reader."""
        most = _MOST_READERS if node.is_op else 2
        if node not in self._graph or self._graph.fan_out(node) <= most:
            self._changed(node, watchers)

    def learned(self, node: Node) -> None:
        if node in self._watchers and not self.facts_weaken:
            self._changed(node, self._watchers)

    def lost_readers(self, nodes: Collection[Node]) -> None:
        for node in nodes:
            if node in self._counters:
                self._recount(node, self._counters)
            if node in self._late_counters:
                self._recount(node, self._late_counters)

    def added(self, node: Node) -> None:
        self.facts_weaken = False
        self.withdrawn(node)
        for source in self._graph.predecessors(node) if self._late_counters else ():
            if source in self._late_counters:
                self._recount(source, self._late_counters)

    def withdrawn(self, node: Node) -> None:
        if node in self._watchers:
            self._changed(node, self._watchers)

    def moved(self, uses: Sequence[tuple[Node, int, Value]]) -> None:
        for reader, position, _ in uses:
            self.withdrawn(reader)
            if (new := reader.inputs[position]) and new.node in self._late_counters:
                self._recount(new.node, self._late_counters)
        self.lost_readers([old.node for _, _, old in uses])

    def reordered(self, source: Node, target: Node, *, added: bool) -> None:
        self.withdrawn(source)
        self.withdrawn(target)
