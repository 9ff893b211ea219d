"""Control edges: what must still run before a node once its operands are gone."""

from collections.abc import Iterable, Mapping

from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.op import Op
from folder.ops.registry import lookup


class Dependencies:
    """A node is anchored if it runs only in some branch or frame, or only after some effect."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.anchored: set[Node] = set()
        for node in graph.nodes():
            self.update(node, lookup(node, graph.header) if node.is_op else None)

    def update(self, node: Node, op: Op | None) -> bool:
        """Whether this changed the node's state."""
        before = node in self.anchored
        anchored = (
            (node.is_op and (op is None or op.pure is not True or isinstance(op.role, roles.Gate)))
            or bool(self.graph.controls(node))
            or any(source in self.anchored for source in self.graph.predecessors(node))
        )
        (self.anchored.add if anchored else self.anchored.discard)(node)
        return anchored != before

    def is_gate(self, node: Node) -> bool:
        op = lookup(node, self.graph.header)
        return op is not None and isinstance(op.role, roles.Gate)

    def inherited(self, node: Node, kept: Iterable[Value | None]) -> list[Node | Value]:
        """What a replacement for `node` that reads only `kept` must wait for.

        A control edge cannot name one output of a gate, so that output is given instead.
        """
        still_read = set(kept)
        waits: list[Node | Value] = [*self.graph.controls(node)]
        for value in node.inputs:
            if value is None or value in still_read or value.node not in self.anchored:
                continue
            if value.node.is_constant:
                waits += self.graph.controls(value.node)
            else:
                waits.append(value if self.is_gate(value.node) else value.node)
        implied = {v.node for v in still_read if v and not self.is_gate(v.node)}
        return [wait for wait in dict.fromkeys(waits) if wait not in implied]

    def shortcut(self, node: Node) -> list[Node]:
        """Replace control edges from nodes that do nothing by those nodes' own. Returns them."""
        graph, idle = self.graph, []
        for source in graph.controls(node) if node is not graph.sink else ():
            op = lookup(source, graph.header) if source.is_op else None
            if source.is_constant or (op and op.pure is True and not source.outputs):
                earlier = graph.controls(source)
                if len(earlier) <= 1 or graph.fan_out(source) == 1:
                    graph.remove_control(source, node)
                    for each in earlier:
                        graph.add_control(each, node)
                    idle.append(source)
        return idle

    def allows_forwarding(self, node: Node, pairs: Mapping[Value, Value], outcome: str) -> bool:
        """Whether the readers of `node` would still wait for all that they wait for now."""
        if self.graph.controlled(node) and any(self.is_gate(new.node) for new in pairs.values()):
            return False
        return outcome == "merged" or not self.inherited(node, pairs.values())

    def pass_on(self, node: Node, heirs: Iterable[Value]) -> list[Node]:
        """Let what waits for `node` wait for its heirs. Returns those nodes."""
        waiting, sources = self.graph.controlled(node), [value.node for value in heirs]
        for target in waiting:
            self.graph.remove_control(node, target)
            for source in sources:
                self.graph.add_control(source, target)
        return waiting
