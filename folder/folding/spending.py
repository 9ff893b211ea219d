"""Choosing which known values to write. Knowing is free; writing costs the growth budget."""

import heapq
import itertools
from collections import Counter
from collections.abc import Collection, Sequence

import networkx as nx

from folder.folding.editing import Editor
from folder.ir.nodes import Node, Value

_TINY_BYTES = 64
"""A constant this small takes about as much room as the node that made it."""
_SHARED_BYTES = 256
"""Regions that share a weight of this size are priced together: only together they free it."""
_LOOKBACK = 64


class Spender:
    def __init__(self, editor: Editor) -> None:
        self.editor, self.graph, self.run = editor, editor.graph, editor.run
        self.known: dict[Node, None] = {}
        """Nodes that have a known output and are not written yet."""

    def offer(self, node: Node) -> bool:
        """Write the known outputs of `node` if that is free, or else note them for `spend`."""
        editor, values = self.editor, self._wanted(node, ())
        if not values:
            return False
        if self._is_replaced_by(node, values):
            cost = sum(map(editor.constant_cost, values)) - editor.worth(node)
            if cost > 0:
                sources = self.graph.predecessors(node)
                cost -= sum(editor.worth(s) for s in sources if self._goes_with_its_reader(s))
            tiny = cost > 0 and all(value.fact.content.nbytes <= _TINY_BYTES for value in values)
            if cost <= 0 or (tiny and self.run.affords(cost)):
                return editor.write(node, values)
        self.known[node] = None
        return False

    def spend(self) -> bool:
        """Write what the budget allows, most nodes per byte first. Returns whether any was."""
        self.known = {node: None for node in self.known if node in self.graph and node.is_op}
        # The nodes that exist only to feed others of their kind, and would die with them.
        inner = {n for n in self.known if self._is_replaced_by(n, self._wanted(n, ()))}
        queue: list[tuple[float, int, list[Node]]] = []
        ties, edits = itertools.count(), self.run.edits

        def enqueue(nodes: list[Node]) -> None:
            cost, removed = self._price(nodes, inner)
            heapq.heappush(queue, (cost / (removed + 0.5), next(ties), nodes))

        for region in self._regions():
            enqueue(region)
        while queue:
            nodes = [n for n in heapq.heappop(queue)[2] if n in self.graph and n.is_op]
            cost, _ = self._price(nodes, inner)
            if self.run.affords(cost):
                for node in sorted(nodes, key=lambda each: each.order, reverse=True):
                    if node in self.graph and (values := self._wanted(node, inner)):
                        self.editor.write(node, values)
            elif len(nodes) > 1:
                for node in nodes:
                    if self._wanted(node, inner):
                        enqueue([node])
            else:  # It stays, so its operands are now wanted for their own sake.
                [node] = nodes
                self.run.stays[node] = self.run.over_budget(cost)
                inner.discard(node)
                for source in self.graph.predecessors(node):
                    if source in inner:
                        enqueue([source])
        return self.run.edits > edits

    def _regions(self) -> list[list[Node]]:
        groups = nx.utils.UnionFind(self.known)
        for node in self.known:
            for source in self.graph.predecessors(node):
                is_weight = not source.is_op and self.editor.worth(source) >= _SHARED_BYTES
                if is_weight or source in self.known:
                    groups.union(source, node)
        regions: dict[Node, list[Node]] = {}
        for node in self.known:
            regions.setdefault(groups[node], []).append(node)
        return list(regions.values())

    def _wanted(self, node: Node, dying: Collection[Node]) -> list[Value]:
        """The known outputs that something other than `dying` needs."""
        if len(node.outputs) == 1:
            needed = node.outputs[0].fact.constant and (
                not dying or any(reader not in dying for reader in self.graph.successors(node))
            )
            return node.outputs if needed else []
        read = {value for reader, value in self.graph.uses(node) if reader not in dying}
        return [value for value in node.outputs if value in read and value.fact.constant]

    def _is_replaced_by(self, node: Node, values: Sequence[Value]) -> bool:
        if len(values) == len(node.outputs):
            return True
        return {value for _, value in self.graph.uses(node)} <= set(values)

    def _goes_with_its_reader(self, node: Node) -> bool:
        return self.graph.fan_out(node) == 1 and self.editor.is_removable(node)

    def _price(self, nodes: Sequence[Node], inner: set[Node]) -> tuple[int, int]:
        """The bytes added less the bytes freed by writing `nodes`, and how many nodes would go."""
        editor, graph = self.editor, self.graph
        # Alone, a node is written for all of its readers.
        dying_readers = inner if len(nodes) > 1 else ()
        cost = sum(editor.constant_cost(v) for n in nodes for v in self._wanted(n, dying_readers))
        stack = [node for node in nodes if self._is_replaced_by(node, self._wanted(node, ()))]
        dying, lost = set(stack), Counter[Node]()
        removed = 0
        while stack and removed < _LOOKBACK * len(nodes):
            node = stack.pop()
            cost, removed = cost - editor.worth(node), removed + node.is_op
            for source in graph.predecessors(node):
                lost[source] += 1
                unread = lost[source] == graph.fan_out(source)
                if unread and source not in dying and editor.is_removable(source):
                    dying.add(source)
                    stack.append(source)
        return cost, removed
