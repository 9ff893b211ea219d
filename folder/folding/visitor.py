"""The worklist visitor. It knows no op by name: ops give answers, and it acts on them."""

from collections.abc import Callable, Mapping, Sequence

from folder.analysis.analyzer import Analysis
from folder.analysis.annotations import has_unexplained_size
from folder.analysis.sensitivity import Hazard
from folder.folding.agenda import Agenda
from folder.folding.budget.sizes import Sizes
from folder.folding.control.bodies import Bodies
from folder.folding.control.hooks import Hooks
from folder.folding.editor import Editor
from folder.folding.halves import HalfReadings
from folder.folding.inputs import InputFacts
from folder.folding.lowering import Lowering
from folder.folding.merging import NO_OP, Merger
from folder.folding.presolving import Presolver
from folder.folding.replacer import Replacer
from folder.folding.rewriter import Rewriter
from folder.folding.shared import Shared
from folder.folding.vetoes import Vetoes
from folder.folding.worklist import Worklist
from folder.folding.writing import ConstantWriter
from folder.ir.facts import UNKNOWN, Contents, Fact, Items, Poisoned
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.op import Invalid, Op, Same
from folder.ops.registry import lookup, what_is_unknown
from folder.rewriting.reasons import IMPURE, SkipReason, failure
from folder.rewriting.scope import Scope

_MADE_ANEW = (Items, Contents, Poisoned)
"""These never compare equal, so treating a new one as a change would loop forever."""


class Visitor:
    """Folds one graph. For a body, the facts of its inputs and captures must be set."""

    def __init__(
        self,
        shared: Shared,
        graph: Graph,
        credits: Mapping[Node, int] | None = None,
        outer_hazard: Callable[[], Hazard | None] | None = None,
    ) -> None:
        self.shared, self.graph, self.journal = shared, graph, shared.journal
        policy, analyzer = shared.policy, shared.analyzer
        self.scope = Scope(graph, shared.dialect, policy, analyzer, credits, outer_hazard)
        self.scope.target, self.scope.lowerings = shared.target, shared.rules.lowerings
        self.worklist = Worklist(graph, shared.controls.order)
        self.agenda = Agenda(graph, len(shared.rules.stages))
        sizes, vetoes = Sizes(self.scope, shared.budget, shared.names), Vetoes(shared, self.scope)
        listeners = [sizes, self.worklist, self.agenda, vetoes, shared.journal]
        self.editor = Editor(self.scope, shared.names, listeners)
        self.replacer = Replacer(self.editor, sizes, shared.journal)
        self.hooks: Hooks = (shared.dialect.hooks() or Hooks)(shared, self.replacer, self.worklist)
        if shared.dialect.hooks():
            self.editor.listen(self.hooks)
        self.merger = Merger(self.replacer, self.worklist, shared.steps)
        self.writer = ConstantWriter(self.replacer)
        self.lowering = Lowering(shared, self.replacer, self.agenda)
        self.halves = HalfReadings(self.scope, self.worklist)
        self.rewriter = Rewriter(shared, self.replacer, self.agenda, vetoes)
        self.bodies = Bodies(self.hooks, self._fold_body)
        self.inputs = InputFacts(shared, self.scope, self.worklist, self.bodies, self.agenda)
        self._premises: dict[Value, object] = {}
        self._visiting = graph.sink

    def fold(self) -> None:
        """Propagate, run the first step of the pipeline that has work, and repeat."""
        self.editor.remove_all_dead()
        self.inputs.start()
        if not self.graph.has_edges:
            Presolver(self.shared, self.replacer, self.inputs.agreements).run()
            self.editor.remove_all_dead()
            self.inputs.narrow_dims()
        self.worklist.start(self.graph.nodes())
        self._propagate()
        while any(map(self._run, self.shared.pipeline)):
            self._propagate()

    def _run(self, step: int | Callable[["Visitor"], bool]) -> bool:
        return self.rewriter.run(step, self._propagate) if isinstance(step, int) else step(self)

    def _propagate(self) -> None:
        """Visit nodes until the worklist is empty."""
        progress = self.shared.controls.progress
        for node in self.worklist.drain():
            self._visiting = node
            self.visit(node)
            if progress:
                progress()

    def _fold_body(self, body: Graph, credits: Mapping[Node, int]) -> None:
        """For a body or a function of the node that is being visited."""
        owner, sensitivity = self._visiting, self.scope.sensitivity
        Visitor(self.shared, body, credits, lambda: sensitivity.hazard_of_bodies(owner)).fold()

    def visit(self, node: Node) -> None:
        graph, policy = self.graph, self.scope.policy
        self.hooks.before_visit(node)
        if graph.is_unread(node) and policy.is_removable(node):
            self.editor.remove_dead([node])
        elif node.is_constant:
            self.merger.merge_constant(node)
        elif node.is_op:
            self.journal.reasons.pop(node, None)
            if op := lookup(node, graph.header):
                self._visit_op(node, op, policy.kept(node, op))
            else:
                self._visit_unknown_op(node, policy.kept(node))
            if graph.is_unread(node):
                self.editor.remove_dead([node])  # The visit may have shown that it has no effects.

    def _visit_op(self, node: Node, op: Op, kept: SkipReason | None) -> None:
        if not node.bodies:
            found = self.shared.analyzer.analyse(op, node, self.scope.facts(node))
        elif folded := self.bodies.fold(node, op, may_inline=not kept):
            found, kept = folded[0], kept or folded[1]
        else:
            return
        self.inputs.agreements += found.agreements
        if kept or found.problem or not found.pure:
            self._learn(node, [fact.without_content() for fact in found.facts])
            self.journal.reasons[node] = kept or self._problem(node, found)
            if op.role(roles.Quantizer) and not found.problem:
                self.rewriter.notice(node, op)  # A pattern may name it.
            return
        if node not in self.scope.policy.pure:  # Only now may rules look into it.
            self.scope.policy.pure[node] = op
            self.agenda.learned(node)
        if self._bypass(node, found) or self.merger.merge_call(node, op):
            return
        routes = op.role(roles.Routing)  # Which of its operands are alive is not known.
        for value in node.outputs:
            if not value.fact.known:  # What is known is final.
                facts = found.facts if routes else self._computed(node, op, found.facts)
                if facts[0].constant and not self.halves.agree(node, op, facts):
                    return  # It is kept now, and back on the worklist.
                self._learn(node, facts)
                break
        if self.halves.is_rounded(node):
            self.writer.known[node] = None
            return
        for value in node.outputs:
            if value.fact.content is not None:
                merger = self.merger
                if (
                    merger.merge_result(node)
                    or self.writer.offer(node)
                    or merger.merge_content(node)
                ):
                    return
                break
        if not routes:
            self.rewriter.notice(node, op)
        else:
            self.hooks.resolve(node, op)

    def _problem(self, node: Node, found: Analysis) -> SkipReason:
        if found.problem is None:
            return IMPURE
        if isinstance(found.problem, Invalid):
            self.shared.failing.add(node)
        fault = self.shared.dialect.malformation(node)
        return SkipReason("error", fault) if fault else failure(found.problem)

    def _visit_unknown_op(self, node: Node, kept: SkipReason | None) -> None:
        if node.function and not node.bodies and not kept:
            if (facts := self.bodies.calls.fold(node)) is None:
                return
        else:
            no_rule = SkipReason("no rule", f"folder does not know {what_is_unknown(node)}")
            is_stateful = self.shared.dialect.stateful_kernel(node)
            self.journal.reasons[node] = kept or (IMPURE if is_stateful else no_rule)
            facts = [self._believed(node, value) for value in node.outputs]
        self._learn(node, facts)
        if not kept:
            self.rewriter.notice(node, None)

    def _believed(self, node: Node, value: Value) -> Fact:
        if node in self.shared.histories:  # A rule made it, for a value whose fact is proved.
            return value.fact.without_content()
        # A fold writes sizes into the model for good, so it asks for more evidence than `infer`.
        doubts, symbols = has_unexplained_size(self.graph, value), self.shared.analyzer.symbols
        operands = [x and x.fact for x in node.inputs]
        fact = symbols.believed(self.graph, value, operands, doubts_sizes=doubts)
        if fact.shape is not None and any(r.is_op for r in self.graph.successors(node)):
            self.journal.assumptions[f"the annotation of {value.name!r}, {fact}, is right"] = None
        return fact

    def _bypass(self, node: Node, found: Analysis) -> bool:
        """Let existing values stand for outputs, where the op says that they can."""
        pairs: dict[Value, Value] = {}
        for value, answer in zip(node.outputs, found.answers) if found.answers else ():
            if isinstance(answer, Same) and (operand := node.inputs[answer.operand]):
                pairs[value] = operand
        for value, fact in zip(node.outputs, found.facts):
            if fact.source and (item := fact.source.current()).node in self.graph:
                pairs[value] = item
        return bool(pairs) and self.merger.bypass(node, pairs, NO_OP)

    def _computed(self, node: Node, op: Op, results: list[Fact]) -> list[Fact]:
        """`results`, with their content if all operands are known."""
        for value in node.inputs:
            if value and value.fact.content is None:
                return results
        inputs, reasons = self.scope.facts(node), self.journal.reasons
        for fact in inputs:
            if fact and not (fact.known or isinstance(fact.content, Poisoned)):
                return results
        self.shared.names.trace(node)
        if not all(fact.known or (fact.kind == "map" and fact.content) for fact in results):
            if op.compute is None:
                reasons[node] = SkipReason("no rule", f"folder has no kernel for this {op.name}")
                return results
            try:
                computer = self.shared.analyzer.computer
                results = computer.outputs(op, node, self.graph.header, inputs, results)
            except Exception as error:  # The node may sit in a branch that never runs.
                reasons[node] = failure(error)
                return results
        for poisoned in (x.content for x in results if isinstance(x.content, Poisoned)):
            reasons[node] = SkipReason("error", poisoned.cause)
        if op.how == "reference":
            self.journal.assumptions[f"ONNX's reference evaluator is right for {op.name}"] = None
        return results

    def _learn(self, node: Node, facts: Sequence[Fact]) -> None:
        changed = False
        for value, fact in zip(node.outputs, facts):
            if fact is not (old := value.fact):
                if isinstance(fact.content, _MADE_ANEW) and self._is_repeated(value, fact):
                    continue
                fact = self.shared.analyzer.symbols.completed(value, fact)
                if old is UNKNOWN or fact != old or (old.dtype is None) != (fact.dtype is None):
                    value.fact, changed = fact, True
        if changed:
            self.agenda.learned(node)
            self.worklist.extend(self.graph.successors(node))

    def _is_repeated(self, value: Value, fact: Fact) -> bool:
        """Whether `value` has such a content already, from the same operands."""
        node, before = value.node, self._premises.get(value)
        self._premises[value] = premises = (*node.inputs, *self.scope.facts(node), fact.rank)
        return type(value.fact.content) is type(fact.content) and premises == before
