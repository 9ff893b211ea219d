"""The state of one fold, which all of a model's graphs share."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any, TypeAlias

from folder.evaluation.inference import Symbols
from folder.folding.analysis import Analyst
from folder.folding.computing import Computer
from folder.folding.limits import WorkLimit
from folder.folding.options import Options
from folder.folding.report import Outcome, Stay
from folder.ir.dims import Dim
from folder.ir.errors import unknown_name
from folder.ir.graph import Graph
from folder.ir.names import Namespace
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.op import Op
from folder.ops.registry import dialect_of, op_names

LEAST_GROWTH = 16 * 1024
INSTANCE_NODES = 30_000
_FRAMING_BYTES = 64
"""Set aside for the length prefixes that grow with their contents."""

Event: TypeAlias = tuple[str, str, Outcome, str, Value | None, str | None]
"""The first fields of a Decision, with the result still a Value: it may yet be renamed."""

_KEPT = Stay("policy", "it is kept by name", "--keep")
_KEPT_OP = Stay("policy", "its op type is kept", "--keep-op")
_QUANTIZER = Stay("policy", "back ends look for quantisation ops", "--fold-quantized")
_MARKED = Stay("policy", "the model marks it as kept")
_OVERWRITTEN = Stay("policy", "a runtime may change its value or its operand in place")
_ANNOTATED = Stay("policy", "the model refers to it by name")


@dataclass(frozen=True)
class Controls:
    """What tools and tests steer a fold by."""

    stop_after: float = math.inf
    """Make only this many edits, to find one at fault."""
    order: Random | None = None
    """Visit nodes in a random order."""
    progress: Callable[[], None] | None = None
    """Called for each visit."""


class Run:
    def __init__(
        self, graph: Graph, nodes: list[Node], options: Options, controls: Controls
    ) -> None:
        """`nodes` are those of `graph` and of all its bodies."""
        self.graph, self.options, self.controls = graph, options, controls
        self.dialect = dialect_of(graph.header)
        self.symbols = Symbols(options.trust_dim_names)
        self.analyst = Analyst()
        self.computer = Computer(options.kernels, [node.size for node in nodes if node.is_constant])
        self.size = graph.header.stored_bytes or sum(node.size for node in nodes)
        self.allowed_growth = _allowed_growth(options, self.size)
        self.growth = 0
        self.edits = 0
        self._instance_nodes = 0
        self.events: list[Event] = []
        self.stays: dict[Node, Stay] = {}
        self.pure: set[Node] = set()
        """Nodes that a visit has shown to depend on their operands alone."""
        self.invalid: set[Node] = set()
        """Nodes that fail whenever they run."""
        self.symbol_owners: dict[Dim, Value] = {}
        """The value for whose unknown dim each symbol was made."""
        self.has_unproved_facts = False
        """Whether a dim has outlived the operand that showed it."""
        self.assumptions: dict[str, None] = {}
        self.origins: dict[Value, str] = {}
        """For a value computed from a weight: that weight's name."""
        ports = [*graph.ports, *(value.declared for value in graph.inputs)]
        self.types_in_file = {port.type.dtype for port in ports if port and port.type}
        self.types_in_file |= {node.outputs[0].fact.dtype for node in nodes if node.is_constant}
        self._keep_ops = frozenset(options.keep_ops or ())
        self._keep = _keep_predicate(options.keep, nodes)
        _check_op_types(self._keep_ops, map(self.dialect.op_type_in_file, nodes))
        self._overwritten = self.dialect.near_mutable_buffers(nodes)
        self.keeps_anything = bool(
            self._keep or self._keep_ops or self._overwritten or self.dialect.has_control_edges
        )
        self._taken = [value.name for node in nodes if _owns_name(node) for value in node.outputs]
        self._node_names = [node.name for node in nodes if node.is_op]

    @cached_property
    def names(self) -> Namespace:
        return Namespace(self._taken)

    @cached_property
    def node_names(self) -> Namespace:
        return Namespace(self._node_names)

    def kept(self, node: Node, op: Op | None, graph: Graph) -> Stay | None:
        """Why `node` must not be folded, merged or bypassed, if it must not."""
        if self.keeps_anything:
            if self._keep and self._keep(node):
                return _KEPT
            if self._keep_ops and self.dialect.op_type_in_file(node) in self._keep_ops:
                return _KEPT_OP
            if self.dialect.is_marked_kept(node):
                return _MARKED
            if node in self._overwritten:
                return _OVERWRITTEN
        if graph.pinned and any(value.name in graph.pinned for value in node.outputs):
            return _ANNOTATED
        if op and op.role(roles.Quantizer) and not self.options.fold_quantized:
            return _QUANTIZER
        return None

    def affords(self, cost: int) -> bool:
        return cost <= 0 or cost <= self.room

    @property
    def room(self) -> float:
        # Weight files are padded for alignment, by at most a thousandth.
        padding = self.size // 1000 if self.graph.header.has_external_data else 0
        return self.allowed_growth - self.growth - _FRAMING_BYTES - padding

    def over_budget(self, cost: int) -> Stay:
        excess = cost - max(int(self.room), 0)
        detail = f"it would add {cost:,} bytes, {excess:,} more than the growth budget has left"
        return Stay("budget", detail, "--max-growth")

    def count_instance(self, nodes: int) -> None:
        """Functions that call functions can spell exponentially many nodes."""
        self._instance_nodes += nodes
        if self._instance_nodes > INSTANCE_NODES + 64 * len(self._taken):
            raise WorkLimit("looking into its function would pass the work limit")

    @property
    def may_edit(self) -> bool:
        return self.edits < self.controls.stop_after

    def record(self, node: Node, outcome: Outcome, detail: str, result: Value | None) -> None:
        self.edits += 1
        self.events.append((node.label, node.op_type, outcome, detail, result, None))

    @contextmanager
    def trial(self) -> Iterator[Callable[[], None]]:
        """Edits to a graph that is not in the model. They count only once they are confirmed."""
        before: list[Any] = [self.growth, self.edits, len(self.events)]
        try:
            yield before.clear
        finally:
            if before:
                self.growth, self.edits, count = before
                del self.events[count:]


def _owns_name(node: Node) -> bool:
    return node.is_op or "slot" not in node.attrs


def _allowed_growth(options: Options, size: int) -> float:
    if options.max_growth == "auto":
        return max(size // 100, LEAST_GROWTH)
    return math.inf if options.max_growth is None else options.max_growth


def _keep_predicate(keep: Any, nodes: list[Node]) -> Callable[[Node], bool] | None:
    if not keep or callable(keep):
        return keep or None
    wanted = frozenset(keep)
    names = {name: None for n in nodes for name in (n.name, *(v.name for v in n.outputs)) if name}
    if missing := sorted(wanted - names.keys()):
        raise unknown_name("keep", missing[0], "node or weight", names)
    return lambda node: node.name in wanted or any(value.name in wanted for value in node.outputs)


def _check_op_types(op_types: frozenset[str], present: Iterable[str]) -> None:
    """An op type that this model lacks is fine, so that one list serves many. A typo is not."""
    if op_types and (others := op_types - set(present)):
        known = op_names()
        if missing := sorted(others - known):
            raise unknown_name("keep_ops", missing[0], "op type", sorted(known))
