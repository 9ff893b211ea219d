"""The worklist visitor. It knows no op by name: ops give answers, and it applies policy."""

from collections.abc import Hashable, Mapping, Sequence

from folder.evaluation.eager import attributes
from folder.evaluation.rules import Operands
from folder.folding.analysis import Analysis, analyse, failure, frozen
from folder.folding.bodies import Bodies
from folder.folding.editing import Editor
from folder.folding.merging import Merger
from folder.folding.refutation import rule_out_empty_inputs
from folder.folding.report import Stay
from folder.folding.rewrites import Rewriter
from folder.folding.run import Run
from folder.folding.spending import Spender
from folder.ir.facts import MAX_ELEMENTS, UNKNOWN, Elements, Fact, Poisoned, with_symbols
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.op import Inline, Op, Same
from folder.ops.registry import lookup

_IMPURE = Stay("impure", "it is random or has effects")
_INEXACT = Stay("policy", "dropping it could change the sign of a zero", "--absorb")


class Visitor:
    """Folds one graph. The facts of its inputs and captures must be set."""

    def __init__(self, run: Run, graph: Graph, credits: Mapping[Node, int] | None = None) -> None:
        self.run, self.graph = run, graph
        self.editor = Editor(run, graph, credits or {})
        self.merger = Merger(self.editor)
        self.spender = Spender(self.editor)
        self.rewriter = Rewriter(self.editor)
        self.bodies = Bodies(self.editor, lambda body, credits: Visitor(run, body, credits).fold())
        self._asked_at: int | None = None

    def fold(self) -> None:
        graph, progress = self.graph, self.run.controls.progress
        self.editor.release([node for node in graph.nodes() if not graph.fan_out(node)])
        self._rule_out_sizes()
        while True:
            for node in self.editor.worklist.drain():
                if node in graph and node is not graph.sink:
                    self.visit(node)
                    if progress:
                        progress()
            steps = (
                self._rule_out_sizes,
                self.bodies.rule_out_branches,
                self.spender.spend,
                self.rewriter.rewrite_late,
            )
            if not any(step() for step in steps):
                return

    def _rule_out_sizes(self) -> bool:
        """Asked at the start, and again once inlining has shown more nodes that always run."""
        graph, inlined = self.graph, self.bodies.inlined
        if graph is not self.run.graph or self._asked_at == inlined:
            return False
        self._asked_at = inlined
        changed = rule_out_empty_inputs(graph, self.run.symbols)
        for value in changed:
            self.editor.worklist.extend(graph.successors(value.node))
        return bool(changed)

    def visit(self, node: Node) -> None:
        editor, run = self.editor, self.run
        op = lookup(node, self.graph.header) if node.is_op else None
        if editor.dependencies:
            self._update_dependencies(node, op)
        if not self.graph.fan_out(node) and editor.is_removable(node):
            editor.release([node])
        elif node.is_constant:
            self.merger.merge_constant(node)
        elif node.is_op:
            run.stays.pop(node, None)
            kept = run.kept(node, op, self.graph)
            if op is None:
                self._visit_stranger(node, kept)
            else:
                self._visit_op(node, op, kept)
            if node in self.graph and not self.graph.fan_out(node):
                editor.release([node])  # The visit may have shown that it has no effects.

    def _update_dependencies(self, node: Node, op: Op | None) -> None:
        editor = self.editor
        assert editor.dependencies is not None
        while self.run.may_edit and (idle := editor.dependencies.shortcut(node)):
            editor.release(idle, node)
            editor.worklist.extend(self.graph.controlled(node))
        if editor.dependencies.update(node, op):
            editor.worklist.extend(self.graph.successors(node))

    def _visit_stranger(self, node: Node, kept: Stay | None) -> None:
        run = self.run
        if node.function and not node.bodies and not kept:
            try:
                facts = self.bodies.call(node, self._facts(node))
            except Exception as error:
                facts, run.stays[node] = [UNKNOWN] * len(node.outputs), failure(error)
            if facts is not None:
                self._learn(node, facts)
            return
        run.stays[node] = kept or Stay("no rule", f"folder has no rule for this {node.op_type}")
        facts = [run.symbols.believed(self.graph, value) for value in node.outputs]
        for value, fact in zip(node.outputs, facts):
            if fact.shape is not None and any(r.is_op for r in self.graph.successors(node)):
                run.assumptions[f"the annotation of {value.name!r}, {fact}, is right"] = None
        self._learn(node, facts)

    def _visit_op(self, node: Node, op: Op, kept: Stay | None) -> None:
        run = self.run
        attrs_key = frozen(node.attrs) if node.attrs else None
        found = self._analyse(node, op, attrs_key, kept)
        if found is None:
            return
        if found.invalid:
            run.invalid.add(node)
        if found.problem and (fault := run.dialect.malformation(node)):
            found = found._replace(problem=Stay("error", fault))
        if stay := kept or found.problem or (None if found.pure else _IMPURE):
            self._learn(node, [fact.without_content() for fact in found.facts])
            run.stays[node] = stay
            return
        run.pure.add(node)
        if self._bypass(node, found):
            return
        if not node.bodies and self.merger.merge_call(node, op, attrs_key):
            return
        if not all(value.fact.known for value in node.outputs):  # What is known is final.
            self._learn(node, self._computed(node, op, found.facts))
        contents = [value.fact.content for value in node.outputs]
        if any(content is not None for content in contents):
            if self.spender.offer(node):
                return
            if any(isinstance(x, Elements) for x in contents) and self.merger.merge_content(node):
                return
        self.rewriter.rewrite(node, op)

    def _facts(self, node: Node) -> Operands:
        facts = [value and value.fact for value in node.inputs]
        if self.run.keeps_anything or self.graph.pinned:
            for at, value in enumerate(node.inputs):
                if value and value.node.is_constant and self.editor.is_kept(value.node):
                    facts[at] = value.fact.without_content()
        return facts

    def _analyse(
        self, node: Node, op: Op, attrs_key: Hashable, kept: Stay | None
    ) -> Analysis | None:
        """None if the node was inlined."""
        attrs, count, facts = attributes(op, node), len(node.outputs), self._facts(node)
        if node.bodies:
            return self._analyse_bodies(node, op, kept)
        if op.role(roles.Container):
            stored = [fact and fact._replace(source=v) for fact, v in zip(facts, node.inputs)]
            return analyse(op, stored, attrs, count)
        return self.run.analyst.remembered(op, facts, attrs, attrs_key, count)

    def _analyse_bodies(self, node: Node, op: Op, kept: Stay | None) -> Analysis | None:
        attrs, count, arity = attributes(op, node), len(node.outputs), len(node.operands)
        try:
            answer = op.fold and op.fold(UNKNOWN, *self._facts(node)[:arity], **attrs)
            taken = node.bodies[answer.body] if isinstance(answer, Inline) and not kept else None
            if taken and self.bodies.inline(node, taken, "its condition is known"):
                return None
            results = self.bodies.fold(node, op, self._facts)
        except Exception as error:
            return Analysis([UNKNOWN] * count, problem=failure(error))
        found = analyse(op, self._facts(node)[:arity], {**attrs, **results}, count)
        inner = (each for body in node.bodies.values() for each in body.nodes())
        doubtful = (each for each in inner if each.is_op and each not in self.run.pure)
        blocking = next((self.run.stays.get(each, _IMPURE) for each in doubtful), None)
        for body in node.bodies.values() if self.run.keeps_anything else ():
            weights = (self.run.kept(each, None, body) for each in body.nodes() if each.is_constant)
            blocking = blocking or next(filter(None, weights), None)
        return found._replace(answers=(), problem=found.problem or blocking)

    def _bypass(self, node: Node, found: Analysis) -> bool:
        """Let existing values stand for outputs, where the op says that they can."""
        pairs: dict[Value, Value] = {}
        for value, answer in zip(node.outputs, found.answers):
            if isinstance(answer, Same) and (operand := node.inputs[answer.operand]):
                if answer.exact or self.run.options.absorb:
                    pairs[value] = operand
                else:
                    self.run.stays[node] = _INEXACT
        for value, fact in zip(node.outputs, found.facts):
            if fact.source and (item := fact.source.current()).node in self.graph:
                pairs[value] = item
        if pairs and len(node.outputs) > 1:
            read = {value for _, value in self.graph.uses(node)}
            pairs = {old: new for old, new in pairs.items() if old in read}
        return bool(pairs) and self.editor.forward(node, pairs, "bypassed", "it changes nothing")

    def _computed(self, node: Node, op: Op, results: list[Fact]) -> list[Fact]:
        """`results`, with their content if all operands are known."""
        for value in node.inputs:
            if value and value.fact.content is None:
                return results
        run, inputs = self.run, self._facts(node)
        if not all(fact.known or isinstance(fact.content, Poisoned) for fact in inputs if fact):
            return results
        if origin := self._origin(node):
            run.origins.update(dict.fromkeys(node.outputs, origin))
        if all(fact.known or (fact.kind == "map" and fact.content) for fact in results):
            return results
        if op.compute is None:
            run.stays[node] = Stay("no rule", f"folder has no kernel for this {node.op_type}")
            return results
        try:
            results = run.computer.outputs(op, node, self.graph.header, inputs, results)
        except Exception as error:  # The node may sit in a branch that never runs.
            run.stays[node] = failure(error)
            return results
        for poisoned in (x.content for x in results if isinstance(x.content, Poisoned)):
            run.stays[node] = Stay("error", poisoned.cause)
        if op.how == "reference":
            run.assumptions[f"ONNX's reference evaluator is right for {node.op_type}"] = None
        return results

    def _origin(self, node: Node) -> str | None:
        """The name of the largest weight that `node` is computed from."""
        best, largest = None, 1
        for value in node.inputs:
            if value and (constant := value.fact.constant) and constant.size > largest:
                is_shape = constant.dtype.kind == "i" and constant.size <= MAX_ELEMENTS
                stored = not is_shape and not value.node.is_op and value.node.proto is not None
                if name := self.run.origins.get(value) or (stored and value.name):
                    best, largest = name, constant.size
        return best

    def _learn(self, node: Node, facts: Sequence[Fact]) -> None:
        changed = False
        for value, fact in zip(node.outputs, facts):
            old = value.fact
            if fact is not old:
                fact = self._completed(value, fact._replace(source=None) if fact.source else fact)
                if old is UNKNOWN or fact != old or (old.dtype is None) != (fact.dtype is None):
                    value.fact, changed = fact, True
        if changed:
            self.editor.worklist.extend(self.graph.successors(node))

    def _completed(self, value: Value, fact: Fact) -> Fact:
        """An unknown dim stays what it was, which is still true, or else gets a symbol."""
        complete, owners = with_symbols(fact, value.fact), self.run.symbol_owners
        if complete is fact:
            return fact
        for said, dim in zip(fact.shape or (), complete.shape or ()):
            if said is None and value.fact.rank != fact.rank:
                owners[dim] = value
            elif said is None and owners.get(dim) is not value:
                self.run.has_unproved_facts = True
        return complete
