"""Offsets as an allocator would give them at run time, in time that is nearly linear."""

import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import NamedTuple


class Request(NamedTuple):
    size: int
    first: int
    last: int


def sweep(requests: Sequence[Request], alignment: int) -> list[int]:
    """Step by step, each request gets the smallest gap that fits. Larger ones choose first."""
    sizes = [each.size + -each.size % alignment for each in requests]
    events = [(each.first, -sizes[at], at) for at, each in enumerate(requests)]
    events += [(each.last, 0, at) for at, each in enumerate(requests)]
    gaps, starts = _Gaps(), [0] * len(requests)
    for _, is_request, at in sorted(events):
        if is_request:
            starts[at] = gaps.take(sizes[at])
        else:
            gaps.release(starts[at], starts[at] + sizes[at])
    return starts


class _Gaps:
    """The free bytes. The last gap has no end."""

    def __init__(self) -> None:
        self._by_size: list[tuple[float, int]] = []
        self._ends: dict[float, float] = {}
        self._starts: dict[float, int] = {}
        self._add(0, math.inf)

    def take(self, size: int) -> int:
        room, start = self._by_size[bisect_left(self._by_size, (size, 0))]
        end = self._remove(start)
        if room > size:
            self._add(start + size, end)
        return start

    def release(self, start: int, end: int) -> None:
        if start in self._starts:
            self._remove(start := self._starts[start])
        self._add(start, self._remove(end) if end in self._ends else end)

    def _add(self, start: int, end: float) -> None:
        self._ends[start], self._starts[end] = end, start
        insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> float:
        del self._starts[end := self._ends.pop(start)]
        del self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end
