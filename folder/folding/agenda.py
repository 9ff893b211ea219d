"""The nodes on which each stage of rules is still to be tried."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from folder.folding.editor import Listener
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value

_Watchers = defaultdict[Node, list[tuple[Node, int]]]
"""For a node: the tries that have looked at it, each a node and the number of a stage."""

_MOST_CONSUMERS = 64
"""No rule depends on one consumer more or less than so many. Retrying all would be quadratic."""


class Agenda(Listener):
    """A try that fails is repeated only once a node that it has looked at changes."""

    def __init__(self, graph: Graph, stages: int) -> None:
        self._graph = graph
        self._waiting: list[dict[Node, None]] = [{} for _ in range(stages)]
        self._failed: list[set[Node]] = [set() for _ in range(stages)]
        self._watchers: _Watchers = defaultdict(list)
        self._counters: _Watchers = defaultdict(list)
        """The tries that depend on how many consumers a node has."""
        self.facts_weaken = False
        """Set while facts are worked out again from weaker premises, which helps no rule."""

    def offer(self, node: Node, stages: Iterable[int]) -> None:
        for stage in stages:
            if node not in self._failed[stage]:
                self._waiting[stage][node] = None

    def retry(self, node: Node, stage: int) -> None:
        self._failed[stage].discard(node)
        self._waiting[stage][node] = None

    def has_work(self, stage: int) -> bool:
        return bool(self._waiting[stage])

    def round(self, stage: int) -> Iterator[Node]:
        """The waiting nodes in order. One that comes up meanwhile joins, if it is further on."""
        waiting, later = self._waiting[stage], dict[Node, None]()
        queue = [(node.order, id(node), node) for node in waiting]
        heapq.heapify(queue)
        queued = set(waiting)
        waiting.clear()
        while queue:
            order, _, node = heapq.heappop(queue)
            queued.remove(node)
            if node in self._graph:
                yield node
            for other in waiting.keys() - queued if waiting else ():
                if other.order > order:
                    queued.add(other)
                    heapq.heappush(queue, (other.order, id(other), other))
                else:
                    later[other] = None
            waiting.clear()
        waiting.update(later)

    def record_failure(
        self, node: Node, stage: int, looked_at: Iterable[Node], counted: Iterable[Node]
    ) -> None:
        self._failed[stage].add(node)
        watcher = node, stage
        for each in looked_at:
            if not each.is_constant:  # It changes only by being replaced in its consumers.
                self._watchers[each].append(watcher)
        for each in counted:
            self._counters[each].append(watcher)

    def _wake(self, node: Node, watchers: _Watchers) -> None:
        for watcher, stage in watchers.pop(node, ()):
            if watcher in self._failed[stage]:
                self.retry(watcher, stage)

    def _recount(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node in self._counters:
                most = _MOST_CONSUMERS if node.is_op else 2  # Of a constant: "is it shared?"
                if node not in self._graph or self._graph.fan_out(node) <= most:
                    self._wake(node, self._counters)

    def learned(self, node: Node) -> None:
        """More is known of the node's outputs."""
        if node in self._watchers and not self.facts_weaken:
            self._wake(node, self._watchers)

    def lost_readers(self, nodes: Collection[Node]) -> None:
        self._recount(nodes)

    def added(self, node: Node) -> None:
        self.facts_weaken = False
        self.withdrawn(node)
        if self._counters:
            self._recount(self._graph.predecessors(node))

    def withdrawn(self, node: Node) -> None:
        if node in self._watchers:
            self._wake(node, self._watchers)

    def moved(self, uses: Sequence[tuple[Node, int, Value]]) -> None:
        for consumer, position, old in uses if self._watchers else ():
            self.withdrawn(consumer)
            self._recount(x.node for x in (old, consumer.inputs[position]) if x)

    def reordered(self, source: Node, target: Node, *, added: bool) -> None:
        self.withdrawn(source)
        self.withdrawn(target)
