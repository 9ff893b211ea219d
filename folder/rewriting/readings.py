"""What the roles of a graph's nodes say. Layers repeat, so answers are kept by their facts."""

from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any

from folder.analysis.eager import attributes
from folder.analysis.transfer import Operands
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.op import Op

WIDEST = 256
"""A role has no terms on a node with more operands or outputs: each consumer would read all."""
_MOST_BYTES = 1 << 23
_ENTRY_BYTES = 512
_fact_of = attrgetter("fact")


class Readings:
    def __init__(
        self, facts: Callable[[Node], Operands], attrs_key: Callable[[Node], Hashable]
    ) -> None:
        self._facts, self._attrs_key, self._bytes = facts, attrs_key, 0
        self._known: dict[tuple[Any, ...], tuple[roles.Reading | None, Any]] = {}

    def of(self, y: Value, op: Op, kind: type[roles.Role]) -> roles.Reading | None:
        """The role `kind` of the node that makes `y`."""
        node = y.node
        if len(node.inputs) > WIDEST or len(node.outputs) > WIDEST:
            return None
        facts, results = self._facts(node), [*map(_fact_of, node.outputs)]
        at = node.outputs.index(y)
        key = (kind, op, self._attrs_key(node), *facts, at, *results)
        if known := self._known.get(key):
            return known[0]
        operands = facts[: -node.captured] if node.captured else facts
        site = roles.Site(operands, attributes(op, node), results, at)
        # The pattern's class reads, since the op's may be a subclass that has other terms.
        reading = kind.read(op.kinds[kind], site)
        self._bytes += _ENTRY_BYTES
        for term in reading.terms.values() if reading else ():
            self._bytes += getattr(term, "nbytes", 0)
        if self._bytes > _MOST_BYTES:
            self._known, self._bytes = {}, 0
        # The key may hold the `id` of an attribute, so the entry keeps the attributes alive.
        self._known[key] = reading, node.attrs
        return reading
