"""Folding within bodies and function calls, and inlining them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from folder.evaluation.inference import BodyInputs, Inference
from folder.evaluation.rules import Operands
from folder.folding.editing import Editor, has_no_effects, mentions
from folder.folding.refutation import only_viable_branch
from folder.folding.report import Stay
from folder.folding.run import Event
from folder.ir.facts import UNKNOWN, Fact, tensor, with_symbols
from folder.ir.graph import Graph
from folder.ir.nodes import CAPTURE, CONSTANT, Node, Value
from folder.ops import roles
from folder.ops.op import Op
from folder.ops.registry import lookup

FoldGraph: TypeAlias = Callable[[Graph, Mapping[Node, int]], None]


class Bodies:
    def __init__(self, editor: Editor, fold_graph: FoldGraph) -> None:
        self.editor, self.graph, self.run = editor, editor.graph, editor.run
        self.fold_graph = fold_graph
        self.inlined = 0
        self._done: dict[Node, tuple[Any, Any]] = {}
        """What each node was last folded with, and what came of it."""

    def fold(self, node: Node, op: Op, facts_of: Callable[[Node], Operands]) -> dict[str, Any]:
        """Fold the bodies of `node` with what is known outside. Returns their outputs' facts."""
        if node not in self._done or self._done[node][0] != (node.inputs, facts_of(node)):
            self._tidy_captures(node)
            given = self._body_inputs(node, op, facts_of(node))
            while self._fold_each(node, op, facts_of(node), given):
                # A simpler body may show that a carried value keeps its shape.
                inputs = facts_of(node)
                given, before = self._body_inputs(node, op, inputs), given
                if _knowledge(given, inputs) == _knowledge(before, inputs):
                    break
            results = {name: self._results(body) for name, body in node.bodies.items()}
            self._done[node] = (list(node.inputs), facts_of(node)), results
        return dict(self._done[node][1])

    def _body_inputs(self, node: Node, op: Op, inputs: Operands) -> BodyInputs:
        return Inference(self.run.symbols).body_inputs(op, node, inputs)

    def _fold_each(self, node: Node, op: Op, inputs: Operands, given: BodyInputs) -> bool:
        """Returns whether any body changed."""
        before = len(self.run.events)
        captures = {name: body.capture_nodes() for name, body in node.bodies.items()}
        sharers = Counter(each.attrs["slot"] for nodes in captures.values() for each in nodes)
        for name, body in node.bodies.items():
            for value, fact in zip(body.inputs, given[name], strict=True):
                value.fact = with_symbols(fact)
            credits = {}
            for capture in captures[name]:
                slot = len(node.operands) + capture.attrs["slot"]
                capture.outputs[0].fact = inputs[slot] or UNKNOWN
                outer = node.inputs[slot]
                if outer and sharers[capture.attrs["slot"]] == 1 and outer not in node.operands:
                    credits[capture] = self._weight_bytes(outer)
            if self._may_fold(op, body, inputs[len(node.operands) :], given[name]):
                self.fold_graph(body, credits)
        self._tidy_captures(node)
        return len(self.run.events) > before

    def _may_fold(self, op: Op, body: Graph, captured: Operands, given: Sequence[Fact]) -> bool:
        """Folding a body that cannot succeed could make a runtime see that when it loads the model.

        Such a branch is ruled out afterwards, but a loop's body has to stay as it is.
        """
        if op.role(roles.Choice):
            return True
        return Inference(self.run.symbols, strict=True).body(body, captured, given) is not None

    def _results(self, body: Graph) -> list[Fact] | None:
        fails = self.run.invalid and not self.run.invalid.isdisjoint(body.nodes())
        return None if fails else [value.fact for value in body.outputs]

    def rule_out_branches(self) -> bool:
        """Inline the branches that every accepted run takes. Returns whether there were any."""
        edits, why = self.run.edits, "its other branch would make a node fail"
        for node, (_, branches) in list(self._done.items()):
            op = lookup(node, self.graph.header) if node in self.graph and node.bodies else None
            if not op or not op.role(roles.Choice) or self.editor.is_kept(node):
                continue
            if name := only_viable_branch(self.graph, self.run.symbols, node, branches):
                self.inline(node, node.bodies[name], why)
        return self.run.edits > edits

    def _weight_bytes(self, value: Value) -> int:
        """What is freed if `value` is a weight and its one reader lets go of it."""
        is_private_weight = not value.node.is_op and self.editor.is_private(value)
        return self.editor.worth(value.node) if is_private_weight else 0

    def _tidy_captures(self, node: Node) -> None:
        """Capture each outer value once, and only if it is read."""
        outer, slots = node.captures, dict[Value, int]()
        for body in node.bodies.values():
            inner: dict[Value, Value] = {}
            for capture in body.capture_nodes():
                value = outer[capture.attrs["slot"]]
                if (first := inner.setdefault(value, capture.outputs[0])).node is capture:
                    capture.attrs = {"slot": slots.setdefault(value, len(slots))}
                else:
                    body.redirect(capture, {capture.outputs[0]: first})
                    body.remove(capture)
        if list(slots) != outer:
            self.graph.set_inputs(node, [*node.operands, *slots])
            node.captured = len(slots)
            self.editor.release([value.node for value in outer if value not in slots], node)

    def inline(self, node: Node, body: Graph, why: str) -> bool:
        """Put the nodes of `body` in the place of `node`."""
        editor, graph, run = self.editor, self.graph, self.run
        outputs = [(old, new) for old, new in zip(node.outputs, body.outputs) if old.name]
        if (
            not run.may_edit
            or any(value.name for value in node.outputs[len(body.outputs) :])
            or body.pinned
            or not all(self._can_be_named(old) for old, _ in outputs if editor.is_exported(old))
        ):
            return False
        values: dict[Any, Any] = {None: None, **dict(zip(body.inputs, filter(None, node.operands)))}
        moved, outer, longer = [], node.captures, _longer_names(node, body)
        for inner in body.nodes():
            if not inner.is_op and inner.op_type == CAPTURE:
                values[inner.outputs[0]] = outer[inner.attrs["slot"]]
            elif inner.is_op or inner.is_constant:
                inner.inputs = [values.get(value, value) for value in inner.inputs]
                moved.append(graph.add(inner, before=node))
                self._make_names_unique(inner)
        run.growth += sum(map(editor.worth, moved))  # They are refunded with `node`.
        if moved:
            editor.grow(moved[-1], longer)
        editor.worklist.extend(moved)
        self.inlined += 1
        run.record(node, "inlined", why, None)
        editor.hand_over(node, {old: values.get(new, new) for old, new in outputs})
        return True

    def _can_be_named(self, output: Value) -> bool:
        """Whether the opset has an Identity for this output of the graph, should it need one."""
        declared = output.declared and output.declared.type
        if declared and output.fact.kind == "unknown":
            output.fact = Fact(kind=declared.kind)
        return self.run.dialect.identity(output) is not None

    def _make_names_unique(self, node: Node) -> None:
        for value in node.outputs:
            if value.name and (name := self.run.names.exclusive(value.name)) != value.name:
                self.editor.grow(node, 3 * (len(name) - len(value.name)))
                value.name = name
        if node.name and (node.is_op or node.proto is not None):
            name = self.run.node_names.exclusive(node.name)
            self.editor.grow(node, len(name) - len(node.name))
            node.name = name

    def call(self, node: Node, inputs: Operands) -> list[Fact] | None:
        """Inline a function if that lets something fold. If not, returns its outputs' facts."""
        run, key = self.run, (list(node.inputs), inputs)
        if node in self._done and self._done[node][0] == key:
            facts, run.stays[node] = self._done[node][1]
            return list(facts)
        body = self._instance(node, [fact for fact in inputs if fact])
        with run.trial() as confirm:
            growth, first_event = run.growth, len(run.events)
            formals = zip(body.inputs, filter(None, node.operands))
            self.fold_graph(body, {inner.node: self._weight_bytes(v) for inner, v in formals})
            run.growth = growth
            stay = self._obstacle(node, body, run.events[first_event:])
            if stay is None and self.inline(node, body, "its body folds further"):
                confirm()
                return None
        if all(inner in run.pure for inner in body.nodes() if inner.is_op):
            run.pure.add(node)
        if all(has_no_effects(n, body, run) for n in body.nodes() if n.is_op):
            self.editor.harmless.add(node)
        facts = [value.fact.without_content() for value in body.outputs] + [UNKNOWN] * len(
            node.outputs
        )
        run.stays[node] = stay or Stay("policy", "its outputs cannot be renamed")
        self._done[node] = key, (facts, run.stays[node])
        return facts

    def _instance(self, node: Node, given: Sequence[Fact]) -> Graph:
        assert node.function is not None
        self.run.count_instance(1)
        body = node.function.instantiate(node)
        nodes = list(body.walk())
        self.run.count_instance(len(nodes))
        for value, fact in zip(body.inputs, given, strict=True):
            value.fact = fact
        for inner in nodes:
            if inner.is_op or inner.is_constant:
                inner.name = inner.name and self.run.node_names.fresh(inner.name)
                for value in inner.outputs:
                    value.name = value.name and self.run.names.fresh(value.name)
                inner.size += 8 * len([*inner.inputs, *inner.outputs])
        for each in [body, *(nested for inner in nodes for nested in inner.bodies.values())]:
            each.ports = [port._replace(name=v.name) for port, v in zip(each.ports, each.outputs)]
        return body

    def _obstacle(self, node: Node, body: Graph, events: Sequence[Event]) -> Stay | None:
        nodes = list(body.walk())
        folds = any(outcome != "removed" and op != CONSTANT for _, op, outcome, *_ in events)
        if not folds and not any(value.fact.known for value in body.outputs):
            return Stay("policy", "its function stays whole, since nothing in it folds")
        for inner in nodes:
            if inner.is_op and not self.run.dialect.adopts(inner):
                return Stay("policy", f"its function needs another opset for {inner.op_type}")
        cost = sum(inner.size for inner in nodes) - node.size + _longer_names(node, body)
        for outer, formal in zip(filter(None, node.operands), body.inputs):
            if not body.fan_out(formal.node) and node.inputs.count(outer) == 1:
                cost -= self._weight_bytes(outer)
        return None if self.run.affords(cost) else self.run.over_budget(cost)


def _knowledge(given: BodyInputs, outer: Operands) -> list[Fact]:
    """`given` without its fresh symbols, which differ each time and say nothing."""
    known = {dim for fact in outer if fact for dim in fact.shape or ()}
    return [
        tensor(None, fact.shape and (dim if dim in known else None for dim in fact.shape))
        for facts in given.values()
        for fact in facts
    ]


def _longer_names(call: Node, body: Graph) -> int:
    """The bytes that it adds to spell a call's operands in the place of its body's inputs."""
    pairs = zip(filter(None, call.operands), body.inputs)
    return sum(max(len(a.name) - len(b.name), 0) * mentions(body, b) for a, b in pairs)
