"""The nodes that are waiting for a visit."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from random import Random
from typing import Any

from folder.ir.nodes import Node


class Worklist:
    """Earliest node first, so that most are visited once. Any order would be correct."""

    def __init__(self, nodes: list[Node], order: Random | None) -> None:
        self._order, self._ties = order, itertools.count()
        self._sweep = nodes[::-1] if order is None else []
        self._waiting = set(self._sweep)
        self._again: list[tuple[Any, int, Node]] = []
        if order:
            self.extend(nodes)

    def extend(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self._waiting:
                self._waiting.add(node)
                key = self._order.random() if self._order else node.order
                heapq.heappush(self._again, (key, next(self._ties), node))

    def drain(self) -> Iterator[Node]:
        sweep, again = self._sweep, self._again
        while sweep or again:
            if again and (not sweep or again[0][0] < sweep[-1].order):
                node = heapq.heappop(again)[2]
            else:
                node = sweep.pop()
            self._waiting.remove(node)
            yield node
