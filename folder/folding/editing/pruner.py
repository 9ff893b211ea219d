"""What may go from a graph, what that frees, and removing it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from folder.folding.dependencies import Dependencies
from folder.folding.run import Run
from folder.folding.worklist import Worklist
from folder.ir.constants import Constant
from folder.ir.facts import UNKNOWN
from folder.ir.graph import Graph
from folder.ir.nodes import CAPTURE, Node, Value
from folder.ops import roles
from folder.ops.registry import lookup

FOLDED_SUFFIX = "_folded"


class Pruner:
    def __init__(self, run: Run, graph: Graph, credits: Mapping[Node, int]) -> None:
        """`credits` are the bytes of outer weights that go once a capture is no longer read."""
        self.run, self.graph, self.credits = run, graph, credits
        self.worklist = Worklist(graph.nodes(), run.controls.order)
        is_ordered = run.dialect.has_control_edges
        self.dependencies = Dependencies(graph, self.is_kept) if is_ordered else None
        self._counted: tuple[Node, int] | None = None
        self._counts = Counter[Value]()
        self.harmless: set[Node] = set()
        """Calls of functions that have no effect beyond their outputs."""

    def is_kept(self, node: Node) -> bool:
        if not (self.run.keeps_anything or self.graph.pinned):
            return False
        return self.run.kept(node, None, self.graph) is not None

    def is_removable(self, node: Node) -> bool:
        """Whether `node` can go once nothing reads it."""
        if node in self.run.pure or node.is_constant or node in self.harmless:
            return not self.is_kept(node)
        if not node.is_op:
            return node.op_type == CAPTURE
        return not self.is_kept(node) and has_no_effects(node, self.graph, self.run)

    def is_exported(self, value: Value) -> bool:
        graph = self.graph
        if not graph.has_edge(value.node, graph.sink):
            return False
        return len(value.node.outputs) == 1 or value in graph.read_by(value.node, graph.sink)

    def is_terminal(self, node: Node) -> bool:
        """A GraphDef's outputs are the nodes that nothing reads, so these must gain no reader."""
        graph = self.graph
        is_last = graph.fan_out(node) == 1 and graph.has_edge(node, graph.sink)
        return is_last and self.run.dialect.values_name_nodes

    def is_anchored(self, node: Node) -> bool:
        return self.dependencies is not None and node in self.dependencies.anchored

    def is_shareable(self, node: Node) -> bool:
        """Whether any later node may be made to read `node`."""
        return self.dependencies is None or not (self.is_anchored(node) or self.is_terminal(node))

    def is_private(self, value: Value) -> bool:
        """Whether the node that makes `value` would go with the value's one reader."""
        return self.graph.fan_out(value.node) == 1 and self.is_removable(value.node)

    def worth(self, node: Node) -> int:
        """The bytes that go with `node`."""
        if node.bodies:
            return node.size + sum(n.size for body in node.bodies.values() for n in body.walk())
        return node.size or self.credits.get(node, 0)

    def can_hold(self, constant: Constant) -> bool:
        run = self.run
        # A model that already has a type too new for its version is no worse for one more.
        has_type = run.dialect.has_type(constant.dtype) or constant.dtype in run.types_in_file
        return has_type and (self.graph is run.graph or run.dialect.fits_in_a_body(constant))

    def constant_cost(self, value: Value) -> int:
        """The bytes that writing the known `value` adds."""
        cost = self.run.dialect.constant_bytes(value.name, value.fact.content)
        if origin := self.run.origins.get(value):
            longer = max(len(origin) + len(FOLDED_SUFFIX) + 4 - len(value.name), 0)
            cost += longer * (2 + self._cached_mentions(value)) if longer else 0
        return cost

    def _cached_mentions(self, value: Value) -> int:
        """Counted for all of a node's outputs at once, since it may have thousands."""
        if self._counted != (state := (value.node, self.run.edits)):
            self._counted, self._counts = state, Counter()
            for _, read, count in spellings(self.graph, value.node):
                self._counts[read] += count
        return self._counts[value]

    def release(self, sources: Iterable[Node], cause: Node | None = None) -> None:
        """These nodes have lost a reader: remove the dead, and what dies with them."""
        graph, run = self.graph, self.run
        stack = [(source, cause and cause.label) for source in sources]
        while stack:
            node, label = stack.pop()
            if node not in graph:
                continue
            readers = graph.fan_out(node)
            if readers == 1:  # Some rewrites need to be a value's only reader.
                self.worklist.extend(graph.successors(node))
            elif not readers and self.is_removable(node):
                if node.is_op or (node.is_constant and node.proto is not None):
                    label = label if label != node.label else None
                    run.events.append((node.label, node.op_type, "removed", "unused", None, label))
                    label = node.label
                stack += [(source, label) for source in self._delete(node)]

    def _delete(self, node: Node) -> list[Node]:
        sources = list(self.graph.predecessors(node))
        self.run.growth -= self.worth(node) if node.bodies else node.size
        self.graph.remove(node)
        node.inputs = []
        for value in node.outputs:
            value.fact = UNKNOWN  # The report holds on to values, but need not to their data.
        return sources

    def retire(self, node: Node) -> None:
        """Remove a node whose fate is recorded, unless some of its outputs are still read."""
        if not self.graph.fan_out(node):
            self.release(self._delete(node), node)

    def grow(self, node: Node, size: int) -> None:
        if node is not self.graph.sink:
            node.size += size
            self.run.growth += size


def mentions(graph: Graph, value: Value) -> int:
    """How often a file spells the name of `value` as an operand, within bodies too."""
    return sum(count for _, read, count in spellings(graph, value.node) if read is value)


def spellings(graph: Graph, node: Node) -> Iterator[tuple[Node, Value, int]]:
    """Each reader of `node`, an output that it reads, and how often it spells that one's name."""
    for reader, value in graph.uses(node):
        count = 1
        if reader.captured and value in (captures := reader.captures):
            count += sum(
                mentions(body, capture.outputs[0])
                for body in reader.bodies.values()
                for capture in body.capture_nodes()
                if captures[capture.attrs["slot"]] is value
            ) - (value not in reader.operands)
        yield reader, value, count


def has_no_effects(node: Node, graph: Graph, run: Run) -> bool:
    op = lookup(node, graph.header)
    if op is None or not (op.pure or (op.role(roles.Random) and not run.dialect.has_control_edges)):
        return False
    inner = (each for body in node.bodies.values() for each in body.nodes() if each.is_op)
    return all(has_no_effects(each, graph, run) for each in inner)
