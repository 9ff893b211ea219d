"""What may be asked about one graph of a model while it is being folded."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any

from folder.analysis.analyzer import Analyzer
from folder.analysis.sensitivity import Hazard, Sensitivity
from folder.analysis.transfer import Operands
from folder.ir import dims
from folder.ir.constants import read_only
from folder.ir.facts import Fact
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value
from folder.ops.dialect import Dialect
from folder.ops.op import Op
from folder.ops.operand import Operand
from folder.rewriting.patterns import Pattern
from folder.rewriting.policy import Policy
from folder.rewriting.readings import Readings
from folder.rewriting.rule import Rule
from folder.targets import Target

_MOST_WATCHED = 256
"""Each reader of a wider node would watch all of its operands, which is quadratic."""
_node_of = attrgetter("node")


class Scope:
    def __init__(
        self,
        graph: Graph,
        dialect: Dialect,
        policy: Policy,
        analyzer: Analyzer,
        credits: Mapping[Node, int] | None,
        outer_hazard: Callable[[], Hazard | None] | None = None,
    ) -> None:
        self.graph, self.dialect, self.policy, self.analyzer = graph, dialect, policy, analyzer
        self.is_body = credits is not None
        self.credits = credits or {}
        """In a body: the bytes of outer weights that go once a capture is no longer read."""
        self.dependencies = dialect.control_dependencies(graph, is_body=self.is_body)
        """None in a dialect without control edges."""
        self.sensitivity = Sensitivity(graph, outer_hazard)
        self._read = analyzer.computer.read
        self.readings = Readings(self.facts, analyzer.attrs_key)
        self.target: Target | None = None
        """The one that the user has named."""
        self.lowerings: Callable[[Node, Op | None], Iterable[tuple[Rule, Pattern]]] = lambda *_: ()
        """The rules that may lower a new node."""
        self.looked_at: list[Node] = []
        """The nodes that rules have asked about, on which their answers therefore depend."""
        self.counted: list[Node] = []
        """Those whose readers they have counted."""

    def fact(self, value: Value) -> Fact:
        """A kept weight's content is not to be used."""
        self.looked_at.append(node := value.node)
        if node.is_constant and self.policy.keeps_anything and node.order:
            return value.fact.without_content() if self.policy.is_kept(node) else value.fact
        return value.fact

    def operand(self, value: Value | None) -> Any:
        """`value` as a rule sees it. An omitted operand stays None."""
        if value is None:
            return None
        if self.policy.keeps_anything:
            return Operand(self.fact(value), value, self._read)
        self.looked_at.append(value.node)
        return Operand(value.fact, value, self._read)

    def argument(self, bound: Any) -> Any:
        """What a pattern's name has matched, as a rule sees it."""
        if type(bound) is Value:
            return self.operand(bound)
        if bound is None or type(bound) is int:
            return bound
        if isinstance(bound, dict):
            return {key: read_only(attribute) for key, attribute in bound.items()}
        is_starred = isinstance(bound, tuple) and Value in map(type, bound)
        return tuple(map(self.operand, bound)) if is_starred else read_only(bound)

    def arguments(self, rule: Rule, bound: Mapping[str, Any]) -> dict[str, Any]:
        """What the rule's function is called with."""
        return {
            key: self.argument(x)
            for key, x in bound.items()
            if key in rule.parameters and not (x is None and key in rule.optional)
        }

    def refusal(self, node: Node) -> str | None:
        """Why the target does not take `node`."""
        return self.target.refusal(node) if self.target else None

    def facts(self, node: Node) -> Operands:
        if self.policy.keeps_anything:
            return [value and self.fact(value) for value in node.inputs]
        return [value and value.fact for value in node.inputs]

    def look_into(self, node: Node) -> None:
        watched = () if len(node.inputs) > _MOST_WATCHED else filter(None, node.inputs)
        self.looked_at += [node, *map(_node_of, watched)]

    def has_single_use(self, value: Value) -> bool:
        """Whether the producer of `value` has one reader, and would go with it."""
        self.counted.append(value.node)
        return self.graph.fan_out(value.node) == 1 and self.policy.is_removable(value.node)

    def is_named_outside(self, node: Node) -> bool:
        """Whether the graph's interface names it. A TensorFlow function's goes by position."""
        is_positional = self.is_body and self.dialect.values_name_nodes
        return not is_positional and self.graph.has_edge(node, self.graph.sink)

    def is_exported(self, value: Value) -> bool:
        graph = self.graph
        if not self.is_named_outside(value.node):
            return False
        return len(value.node.outputs) == 1 or bool(graph.uses_of(value, graph.sink))

    def is_misdeclared(self, output: Value, fact: Fact) -> bool:
        """Whether `output` of the graph is declared to have a dim that it has only at some sizes.

        A runtime bears that in a leaf, but infers the shapes of any readers from it.
        """
        graph, named = self.graph, self.analyzer.symbols.by_name
        for _, at in graph.uses_of(output, graph.sink):
            declared = graph.ports[at].type
            for said, dim in zip((declared and declared.shape) or (), fact.shape or ()):
                size = named.get(said) if isinstance(said, str) else said
                is_open = size is not None and size != dim and not isinstance(dim, int)
                if is_open and all(atom.name in named for atom in dims.unknowns(dim)):
                    return True
        return False

    def is_terminal(self, node: Node) -> bool:
        """A GraphDef's outputs are the nodes that nothing reads, so these must gain no reader."""
        graph = self.graph
        return (
            self.dialect.values_name_nodes
            and graph.fan_out(node) == 1
            and self.is_named_outside(node)
        )

    def is_constrained(self, node: Node) -> bool:
        """Whether the node runs only after some effect, or only in a branch or a loop."""
        return self.dependencies is not None and self.dependencies.is_constrained(node)

    def needs_more_inputs(self, new: Value, old: Node) -> bool:
        """Whether a user would have to feed more inputs if `new` took the place of `old`."""
        return self.dependencies is not None and self.dependencies.needs_more_inputs(new, old)

    def is_shareable(self, node: Node) -> bool:
        """Whether any later node may be made to read `node`."""
        if self.dependencies is not None:
            return not (self.is_constrained(node) or self.is_terminal(node))
        return not (
            self.is_named_outside(node)
            and any(self.is_misdeclared(x, x.fact) for x in node.outputs)
        )

    def waited_for(self, replaced: Iterable[Node]) -> set[Node]:
        """What replacements will keep alive, by the control edges that they take over."""
        if not self.dependencies:
            return set()
        waits = (wait for node in replaced for wait in self.dependencies.inherited(node, ()))
        return {wait for wait in waits if isinstance(wait, Node)}

    def dead_after(
        self,
        gone: Iterable[Node],
        needed: Container[Node] = (),
        limit: float = math.inf,
        harmless: Container[Node] = (),
    ) -> Iterator[tuple[Node, Node]]:
        """What dies if the nodes `gone` read nothing: each such node, with its last reader.

        The nodes `needed` gain a reader. No more than `limit` are looked for.
        """
        lost: dict[Node, int] = {}
        graph, dead = self.graph, set(stack := list(gone))
        while stack:
            for source in graph.predecessors(reader := stack.pop()):
                if needed:  # A rule is asking.
                    self.looked_at.append(source)
                    self.counted.append(source)
                lost[source] = lost.get(source, 0) + 1
                if lost[source] < graph.fan_out(source) or source in dead or source in needed:
                    continue
                if self.policy.is_removable(source) or source in harmless:
                    if (limit := limit - 1) < 0:
                        return
                    dead.add(source)
                    stack.append(source)
                    yield source, reader
