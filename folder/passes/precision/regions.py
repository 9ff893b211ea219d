"""Choosing the nodes that stay in float32: those that must, and those that save Casts."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from folder.ir.constants import SMALL_BYTES
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.passes.precision.flow import Flow
from folder.passes.precision.magnitudes import Magnitudes
from folder.passes.precision.purposes import Purposes
from folder.passes.precision.retypings import Choices
from folder_kernels.dtypes import FLOAT32


def takes_any_type(flow: Flow, node: Node) -> bool:
    """A Shape or a Cast needs no Cast before it."""
    return flow.has(node, roles.ShapeOf) or flow.has(node, roles.Conversion)


def necessary(
    flow: Flow, choices: Choices, purposes: Purposes, magnitudes: Magnitudes
) -> Iterator[tuple[Node, str]]:
    """The nodes whose results a half type would spoil, each with the reason."""
    for node, retyping in choices.retypings.items():
        op, values = flow.ops[node], [y for y in node.outputs if y in choices.outputs]
        assert op is not None
        given = [x for at, x in enumerate(node.operands) if x and at in retyping.operands]
        for x in map(flow.source, () if flow.has(node, roles.ShapeOf) else given):
            # A trained layer has learnt to take its input, so only a proof keeps it in float32.
            if node not in purposes.layers or magnitudes.of(x).is_certain:
                values.append(x)
        if any(x.fact.kind != "tensor" for x in values):
            yield node, "a sequence or an optional cannot be cast"
        elif why := next(filter(None, map(magnitudes.danger, values)), None):
            yield node, why
        elif (role := op.role(roles.Normalization)) and not role.sums_in_float32:
            yield node, f"the squares in {node.label!r} may overflow"
        elif node.bodies and not op.role(roles.Choice):
            yield node, "a loop may add up the values that it carries"
        elif magnitudes.has_tiny_factor(node):
            yield node, f"the constants of {node.label!r} are too small"


class CastSaver:
    """Moves light nodes into float32 wherever that leaves fewer Casts.

    It first tries each connected group of them as a whole, and then single nodes.
    """

    def __init__(
        self, flow: Flow, choices: Choices, halved: set[Node], ports: Collection[str]
    ) -> None:
        """It removes nodes from `halved`. `ports` are the inputs and outputs in the half type."""
        self._flow, self._choices, self._halved, self._ports = flow, choices, halved, ports
        self._wanted: dict[Value, Counter[bool]] = {}
        """For each value: how many uses want it in the half type, and how many in float32."""
        self._uses: dict[Node, list[Value]] = {node: [] for node in halved}
        for x, uses in flow.uses.items():
            if x.fact.has_dtype(FLOAT32) and not x.node.is_constant:
                self._wanted[x] = Counter()
                for node, at in uses:
                    self._add_use(x, node, at)

    def _add_use(self, x: Value, node: Node, at: int) -> None:
        if node is self._flow.graph.sink:
            self._wanted[x][self._flow.graph.ports[at].name in self._ports] += 1
        elif not takes_any_type(self._flow, node):
            owner = self._flow.owners.get(node, node)
            follows = owner in self._halved and (
                owner is not node or at in self._choices.retypings[node].operands
            )
            self._wanted[x][follows] += 1
            if follows:
                self._uses[owner].append(x)

    def run(self) -> None:
        light = {node: None for node in self._flow.ops if node in self._halved}
        light = {node: None for node in light if not self._is_heavy(node)}
        for group in connected_groups(self._flow, light):
            self._move_if_it_saves(group)
        pending = [node for node in light if node in self._halved]
        for node in pending:
            if node in self._halved and self._move_if_it_saves([node]):
                pending += (each for each in neighbours(self._flow, node) if each in light)

    def _is_heavy(self, node: Node) -> bool:
        """Whether the half type saves much of its time or of its weights."""
        flow = self._flow
        floats = [x for x in flow.operands(node) if x.fact.has_dtype(FLOAT32)]
        if any(x.fact.constant and x.fact.constant.nbytes >= SMALL_BYTES for x in floats):
            return True
        # Back ends fuse a layer with its quantisers, so no Cast should come between them.
        quantizers = (x.node for x in floats if flow.has(x.node, roles.Quantizer))
        return flow.has(node, roles.Linear) and self._halved.issuperset(quantizers)

    def _move_if_it_saves(self, nodes: list[Node]) -> bool:
        values = {x for node in nodes for x in (*self._uses[node], *node.outputs)}
        before = self._casts(values)
        self._set(nodes, is_half=False)
        if not (saves := self._casts(values) < before):
            self._set(nodes, is_half=True)
        return saves

    def _set(self, nodes: list[Node], *, is_half: bool) -> None:
        (self._halved.update if is_half else self._halved.difference_update)(nodes)
        for x in (x for node in nodes for x in self._uses[node]):
            self._wanted[x][is_half] += 1
            self._wanted[x][not is_half] -= 1

    def _casts(self, values: Iterable[Value]) -> int:
        return sum(self._wanted[x][not self._is_half(x)] > 0 for x in values if x in self._wanted)

    def _is_half(self, x: Value) -> bool:
        if x.node.is_op:
            return x.node in self._halved and x in self._choices.outputs
        return x.node.graph is self._flow.graph and x.name in self._ports


def neighbours(flow: Flow, node: Node) -> Iterator[Node]:
    """The nodes with which it exchanges float32 values."""
    for x in flow.operands(node):
        if x.node.is_op and x.fact.has_dtype(FLOAT32):
            yield x.node
    for y in node.outputs:
        if y.fact.has_dtype(FLOAT32):
            yield from (consumer for consumer, _ in flow.uses.get(y, ()))


def connected_groups(flow: Flow, nodes: Mapping[Node, object]) -> Iterator[list[Node]]:
    seen = set[Node]()
    for first in (node for node in nodes if node not in seen):
        seen.add(first)
        group = [first]
        for node in group:
            found = dict.fromkeys(x for x in neighbours(flow, node) if x in nodes and x not in seen)
            seen.update(found)
            group += found
        yield group
