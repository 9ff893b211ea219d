"""The facts of the model's inputs: what is proved of their dims, and when to infer again."""

from collections.abc import Iterable
from functools import cached_property

from folder.analysis.analyzer import Analyzer
from folder.analysis.inference import (
    LOOKAHEAD,
    Facts,
    first_nodes,
    narrowed_inputs,
    nonempty_inputs,
)
from folder.analysis.input_dims import with_equal_dims
from folder.folding.agenda import Agenda
from folder.folding.control.bodies import Bodies
from folder.folding.shared import Shared
from folder.folding.worklist import Worklist
from folder.ir import dims
from folder.ir.dims import Dim
from folder.ir.facts import UNKNOWN, Fact
from folder.ir.nodes import Node, Order
from folder.ops.registry import lookup
from folder.ops.roles import Reshape
from folder.rewriting.scope import Scope


class InputFacts:
    """Sets and updates the facts of the main graph's inputs. It does nothing in a body."""

    def __init__(
        self, shared: Shared, scope: Scope, worklist: Worklist, bodies: Bodies, agenda: Agenda
    ) -> None:
        self.agenda = agenda
        self.shared, self.graph, self.worklist, self.bodies = shared, scope.graph, worklist, bodies
        self.symbols, self._is_body = shared.analyzer.symbols, scope.is_body
        # Behind a Switch, a node that would fail may never run.
        self._rules_out = "rule-out-branches" in shared.steps and not (
            scope.is_body or shared.dialect.has_control_edges
        )
        self._events = -1
        self._narrowed_at: tuple[int, int] | None = None
        self._declared: Facts = {}
        self._has_merged = False
        self._horizon: Order = ()
        self.agreements: list[tuple[Dim, Dim]] = []
        """The dims that visited nodes require to be equal, and that are not yet looked at."""

    @cached_property
    def _trials(self) -> Analyzer:
        """It infers the graph with dims of 0."""
        return Analyzer()

    def start(self) -> None:
        if not self._is_body:
            self._declared = self.symbols.of_inputs(self.graph.inputs)
            self._set(self._declared)
            self._events = len(self.shared.journal.events)
            self.narrow_dims()

    def _set(self, facts: Facts) -> bool:
        changed = [
            x for x, fact in facts.items() if x.fact is UNKNOWN or fact.shape != x.fact.shape
        ]
        for x in changed:
            x.fact = facts[x]
            if self.graph.has_edges:
                self.worklist.extend(self.graph.successors(x.node))
        self.symbols.adopt(x.fact for x in facts)
        return bool(changed)

    @property
    def _stage(self) -> tuple[int, int]:
        """Changes whenever the graph may have gained a node that refuses some sizes."""
        return self.bodies.inliner.count, len(self.shared.journal.assumptions)

    def _nonempty(self, facts: Facts) -> Facts:
        """`facts`, with positive symbols for the dims that the first nodes refuse to be 0.

        As nodes fold away, the first `LOOKAHEAD` reach further into the model. That costs time, so
        a later proof stops where the first did, unless a Reshape still has a computed target.
        """
        nodes, self._narrowed_at = first_nodes(self.graph), self._stage
        if not self._horizon and len(nodes) == LOOKAHEAD:
            self._horizon = nodes[-1].order
        elif self._horizon and not self._has_computed_target():
            nodes = [node for node in nodes if node.order <= self._horizon]
        return nonempty_inputs(self.graph, nodes, self.symbols, facts, self._trials)

    def _has_computed_target(self) -> bool:
        reshapes = (x for x, op in self.shared.policy.pure.items() if op and Reshape in op.kinds)
        return any(x and not x.fact.known for node in reshapes for x in node.inputs[1:])

    def narrow_dims(self) -> bool:
        """Find the input dims that the model refuses to be 0, or to differ from each other.

        Zeros matter most to Reshape, whose 0 and -1 mean something else for an empty tensor. They
        are tried at the start, and again once inlining or a fusion has added nodes that always run.
        """
        agreements, self.agreements = self.agreements, []
        if not self._rules_out or not (agreements or self._narrowed_at != self._stage):
            return False
        before = {x: x.fact for x in self.graph.inputs}
        facts = with_equal_dims(before, self.symbols, agreements)
        self._has_merged |= facts is not before
        if facts is not before or self._narrowed_at != self._stage:
            facts = self._nonempty(facts)
        return self._set(facts)

    def forget_stale_facts(self) -> bool:
        """What is known at the end must follow from the folded model alone.

        The proof starts from the declarations, or two bounds could each rest on the other.
        """
        if self._is_body or self._events == len(self.shared.journal.events):
            return False
        self._events, facts = len(self.shared.journal.events), self._declared
        if self._has_merged:
            facts = narrowed_inputs(self.graph, Analyzer(self.symbols), facts)
        elif self._rules_out:
            facts = self._nonempty(facts)
        pairs = (pair for x in facts for pair in zip(x.fact.shape or (), facts[x].shape or ()))
        changed = [new for old, new in pairs if old != new]
        if not (self.symbols.outlived_proof or changed):
            return False
        are_merged = len(_sizes(facts.values())) < len(_sizes(x.fact for x in facts))
        self.agenda.facts_weaken = not (are_merged or any(map(dims.is_positive, changed)))
        self.symbols.forget()
        self.bodies.forget()
        self.shared.failing.clear()
        self.shared.policy.pure.clear()
        for node in self.graph.walk():
            if not node.is_constant and not self._is_known_only_by_a_rule(node):
                for value in node.outputs:
                    value.fact = UNKNOWN
        self.worklist.start([node for node in self.graph.nodes() if not node.is_constant])
        self._set(facts)
        return True

    def _is_known_only_by_a_rule(self, node: Node) -> bool:
        return node in self.shared.histories and lookup(node, self.graph.header) is None


def _sizes(facts: Iterable[Fact]) -> set[dims.Dim]:
    return {dim for fact in facts for dim in fact.shape or ()}
