"""Control edges: what must still run before a node once its operands are gone."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.op import Op
from folder.ops.registry import lookup
from folder.ops.roles import Fork, FrameEdge, Join

_LOOKBACK = 64
"""How many nodes are looked through for what they wait for. The rest are waited for."""
_COPIED_CONTROLS = 4
"""A node with more control edges is waited for itself, so that edges do not multiply."""


class Anchor(NamedTuple):
    """Why a node is anchored: it runs only after some effect, or only in a branch or a frame."""

    in_branch: bool = False
    """It may be dead."""
    frames: int = 0
    """How many while frames its outputs are in."""


class Dependencies:
    """A node that is not anchored always runs and has no effect, so nothing need wait for it."""

    def __init__(self, graph: Graph, is_kept: Callable[[Node], bool] = lambda _: False) -> None:
        self.graph, self.is_kept = graph, is_kept
        self.anchored: dict[Node, Anchor] = {}
        for node in graph.nodes():
            self.update(node, self._op(node))

    def update(self, node: Node, op: Op | None) -> bool:
        """Whether this changed the node's state."""
        graph, role = self.graph, op and op.role(roles.Gate)
        sources = (source for source in graph.predecessors(node) if not graph.is_back_edge(source))
        earlier = [self.anchored[source] for source in sources if source in self.anchored]
        before = self.anchored.pop(node, None)
        if earlier or (node.is_op and not _is_transparent(op)):
            self.anchored[node] = Anchor(
                isinstance(role, Fork) or any(each.in_branch for each in earlier),
                max((each.frames for each in earlier), default=0)
                + (role.depth if isinstance(role, FrameEdge) else 0),
            )
        return self.anchored.get(node) != before

    def anchor(self, node: Node) -> Anchor:
        return self.anchored.get(node, Anchor())

    def role(self, node: Node) -> object:
        op = self._op(node)
        return op and op.role(roles.Gate)

    def _op(self, node: Node) -> Op | None:
        return lookup(node, self.graph.header) if node.is_op else None

    def inherited(self, node: Node, kept: Iterable[Value | None]) -> list[Node | Value]:
        """What a replacement for `node` that reads only `kept` must wait for.

        A control edge cannot name one output of a Switch, so that output is given instead.
        """
        still_read = dict.fromkeys(filter(None, kept))
        waits: list[Node | Value] = [*self.graph.controls(node)]
        dropped = [value for value in node.inputs if value and value not in still_read]
        for source in dict.fromkeys(value.node for value in dropped if value.node.is_constant):
            controls = self.graph.controls(source)
            waits += controls if len(controls) <= _COPIED_CONTROLS else [source]
        waits += self.anchors_of(
            self._end(value) for value in dropped if not value.node.is_constant
        )
        if not waits:
            return []
        implied = self._ancestors(still_read)
        return [wait for wait in dict.fromkeys(waits) if wait not in implied]

    def _end(self, value: Value) -> Node | Value:
        """What to wait for in order to be alive exactly where `value` is."""
        return value if isinstance(self.role(value.node), Fork) else value.node

    def _sources(self, node: Node) -> list[Node | Value]:
        return [*(self._end(value) for value in node.inputs if value), *self.graph.controls(node)]

    def anchors_of(self, ends: Iterable[Node | Value]) -> list[Node | Value]:
        """The nearest effects and gates that these wait for, so that pure nodes between can go."""
        given = [end for end in ends if isinstance(end, Value) or end in self.anchored]
        seen = dict.fromkeys(given)
        queue, found, allowance = deque(seen), [], _LOOKBACK
        while queue:
            end = queue.popleft()
            if isinstance(end, Node) and end not in self.anchored:
                continue
            if isinstance(end, Value) or len(end.inputs) > allowance or not self._is_passable(end):
                found.append(end)
                continue
            sources = self._sources(end)
            allowance -= len(sources)
            queue.extend(fresh := [source for source in sources if source not in seen])
            seen.update(dict.fromkeys(fresh))
        return found if len(found) <= len(given) + _COPIED_CONTROLS else given

    def _is_passable(self, node: Node) -> bool:
        if not node.is_op:
            return node.is_constant
        first = node.inputs[0] if node.inputs else None
        names_a_branch = node.op_type == "Identity" and first and self._end(first) is first
        return _is_transparent(self._op(node)) and not names_a_branch

    def _ancestors(self, values: Iterable[Value]) -> set[Node | Value]:
        """Some of what has run, and was alive, wherever these values are."""
        found: set[Node | Value] = set()
        queue = deque(map(self._end, values))
        limit = len(queue) + _LOOKBACK
        while queue and len(found) < limit:
            if (end := queue.popleft()) not in found:
                found.add(end)
                if isinstance(end, Value):
                    queue.append(end.node)
                elif self._waits_for_all(end) and len(end.inputs) <= _LOOKBACK:
                    queue.extend(self._sources(end))
        return found

    def _waits_for_all(self, node: Node) -> bool:
        """A fed placeholder does not wait for its default."""
        return node.is_constant or (
            node.is_op and not isinstance(self.role(node), Join | FrameEdge)
        )

    def house(self, node: Node) -> list[Node]:
        """A node's operands must all be in one frame: move new constants there, and return them."""
        sources = list(self.graph.predecessors(node))
        inner = max(sources, key=lambda source: self.anchor(source).frames, default=node)
        frames = self.anchor(inner).frames
        strays = [
            each for each in sources if each.is_constant and self.anchor(each).frames < frames
        ]
        for constant in strays:
            self.graph.add_control(inner, constant)
            self.update(constant, None)
        return strays

    def shortcut(self, node: Node) -> list[Node]:
        """Replace control edges from nodes that do nothing by those nodes' own. Returns them."""
        graph, idle = self.graph, []
        for source in graph.controls(node) if node is not graph.sink else ():
            op = self._op(source)
            if source.is_constant or (op and op.pure is True and not source.outputs):
                earlier = graph.controls(source)
                if (len(earlier) <= 1 or graph.fan_out(source) == 1) and not self.is_kept(source):
                    graph.remove_control(source, node)
                    for each in earlier:
                        graph.add_control(each, node)
                    idle.append(source)
        return idle

    def allows_forwarding(self, node: Node, pairs: Mapping[Value, Value], outcome: str) -> bool:
        """Whether the readers of `node` would still wait for all that they wait for now."""
        if outcome == "merged":
            return True
        if self.graph.controlled(node) and any(self._end(new) is new for new in pairs.values()):
            return False
        return not self.inherited(node, pairs.values())

    def pass_on(self, node: Node, heirs: Iterable[Value]) -> list[Node]:
        """Let what waits for `node` wait for its heirs. Returns those nodes."""
        waiting = self.graph.controlled(node)
        sources = [v.node for v in heirs if not v.node.is_constant or self.graph.controls(v.node)]
        for target in waiting:
            self.graph.remove_control(node, target)
            for source in sources:
                self.graph.add_control(source, target)
        return waiting


def _is_transparent(op: Op | None) -> bool:
    return op is not None and op.pure is True and not op.role(roles.Gate)
