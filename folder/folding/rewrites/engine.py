"""The mechanism: a rule looks at a node and proposes a change, and the rewriter applies policy."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from folder.evaluation.eager import attributes
from folder.folding.analysis import failure
from folder.folding.editing import Editor
from folder.folding.report import Stay
from folder.ir.constants import Constant
from folder.ir.facts import Fact
from folder.ir.nodes import Node, Value
from folder.ops.dialect import Ingredient, Pick, Recipe
from folder.ops.op import Op
from folder.ops.registry import lookup

_T = TypeVar("_T")
_COUNTED = 16


@dataclass(frozen=True)
class Change:
    """Each rule must lower a measure that cannot fall forever, and says which."""

    why: str
    recipes: Mapping[Node, Recipe] = field(default_factory=dict)
    """How existing nodes make their outputs from now on."""
    result: Value | None = None
    """Where the visited node goes: the value that takes the place of its output."""
    absorbs: bool = False
    """`result` is a value that the recipes have changed, and floats may round differently."""
    origins: Mapping[Constant, Value] = field(default_factory=dict)
    """The weights that new constants are to be named after."""


class Site:
    """What a rule may ask about the graph around a node."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.indexes: dict[object, Any] = {}
        self.graph, self.run, self.dialect = editor.graph, editor.run, editor.run.dialect

    def op(self, node: Node) -> Op | None:
        """The op of a node that rules may look through or change."""
        op = lookup(node, self.graph.header) if node.is_op else None
        if op is None or node not in self.run.pure or self.run.kept(node, op, self.graph):
            return None
        return op

    def role(self, node: Node) -> Any:
        op = self.op(node)
        return op.roles[-1] if op and op.roles else None

    def ask(self, question: Callable[..., Any], node: Node) -> Any:
        """One of the functions of a node's role, applied to that node."""
        op = lookup(node, self.graph.header)
        attrs = attributes(op, node) if op else node.attrs
        return question(*(value and self.fact(value) for value in node.operands), **attrs)

    def fact(self, value: Value) -> Fact:
        return value.fact.without_content() if self.editor.is_kept(value.node) else value.fact

    def is_private(self, value: Value) -> bool:
        """Whether the producer of `value` has one reader, and would go with it."""
        return self.editor.is_private(value)

    def is_free(self, node: Node) -> bool:
        """Whether a reader may skip `node` without losing a control dependency."""
        return self.editor.dependencies is None or not self.graph.controls(node)

    def owns(self, node: Node, weight: Value) -> bool:
        """Whether nothing but `node` needs this weight, here or in an outer graph."""
        is_local = weight.node.is_constant or bool(self.editor.credits.get(weight.node))
        return is_local and self.is_private(weight) and node.inputs.count(weight) == 1

    def dies_with(self, node: Node, value: Value) -> bool:
        return value in node.inputs and self.is_private(value)

    def freed_by(self, node: Node, recipe: Recipe) -> int:
        """How many ops would go if `node` became `recipe`, counting no further than a few."""
        needed = {part.node for part in _parts(recipe) if isinstance(part, Value)}
        stack, lost, freed = [node], Counter[Node](), 0
        while stack and freed < _COUNTED:
            for source in self.graph.predecessors(stack.pop()):
                lost[source] += 1
                unread = lost[source] == self.graph.fan_out(source) and source not in needed
                if unread and source.is_op and self.editor.is_removable(source):
                    stack.append(source)
                    freed += 1
        return freed

    def index(self, make: Callable[["Site"], _T]) -> _T:
        """A table over the graph, made once for each round of late rules."""
        if make not in self.indexes:
            self.indexes[make] = make(self)
        found: _T = self.indexes[make]
        return found


Rule: TypeAlias = Callable[[Site, Node, Op], Change | Stay | None]
_RULES: list[tuple[Callable[[Op], bool], bool, Rule]] = []


def rule(applies: Callable[[Op], bool], *, late: bool = False) -> Callable[[Rule], Rule]:
    """A `late` rule waits until nothing else is left to do, so it sees all of a node's readers."""

    def register(function: Rule) -> Rule:
        _RULES.append((applies, late, function))
        return function

    return register


def with_role(kind: type) -> Callable[[Op], bool]:
    return lambda op: bool(op.role(kind))


def named(domain: str, *names: str) -> Callable[[Op], bool]:
    return lambda op: op.domain == domain and op.name in names


class Rewriter:
    def __init__(self, editor: Editor) -> None:
        self.editor, self.run, self.site = editor, editor.run, Site(editor)
        self._rules: dict[tuple[Op, bool], list[Rule]] = {}
        self._postponed: dict[Node, Op] = {}

    def rewrite(self, node: Node, op: Op) -> None:
        if self._rules_for(op, late=True):
            self._postponed[node] = op
        self._try(node, op, self._rules_for(op, late=False))

    def rewrite_late(self) -> bool:
        """All rules get this turn, since some look further than a node's neighbours.

        Returns whether anything changed.
        """
        self.site.indexes.clear()
        edits, graph = self.run.edits, self.editor.graph
        self._postponed = {n: op for n, op in self._postponed.items() if n in graph and n.is_op}
        for node in sorted(self._postponed, key=lambda each: each.order):
            if node in graph and self.site.op(node) is (op := self._postponed[node]):
                self._try(node, op, self._rules_for(op, late=True))
        return self.run.edits > edits

    def _rules_for(self, op: Op, *, late: bool) -> list[Rule]:
        if (op, late) not in self._rules:
            self._rules[op, late] = [
                r for applies, when, r in _RULES if (late or not when) and applies(op)
            ]
        return self._rules[op, late]

    def _try(self, node: Node, op: Op, rules: list[Rule]) -> None:
        for each in rules:
            try:
                proposal = each(self.site, node, op)
            except Exception as error:  # A malformed neighbour must not stop the fold.
                proposal = failure(error)
            if isinstance(proposal, Stay):
                self.run.stays[node] = proposal
            elif proposal and self.run.may_edit and self._apply(node, proposal):
                return

    def _apply(self, node: Node, change: Change) -> bool:
        editor, run = self.editor, self.run
        parts = (part for recipe in change.recipes.values() for part in _parts(recipe))
        if not all(editor.can_hold(part) for part in parts if isinstance(part, Constant)):
            return False
        if not run.affords(cost := self._cost(node, change)):
            run.stays[node] = run.over_budget(cost)
            return False
        if change.result and not change.absorbs:
            return editor.forward(node, {node.outputs[0]: change.result}, "bypassed", change.why)
        outcome: Any = "absorbed" if change.absorbs else "rewritten"
        run.record(node, outcome, change.why, change.result or node.outputs[0])
        names = {new: run.origins.get(old, old.name) for new, old in change.origins.items()}
        for target, recipe in change.recipes.items():
            editor.rewire(target, recipe)
            for value, operand in zip(target.inputs, recipe.operands):
                if value and isinstance(operand, Constant) and operand in names:
                    run.origins[value] = names[operand]
                    editor.grow(value.node, editor.constant_cost(value) - value.node.size)
        if change.result:
            editor.take_over(node, change.result)
        return True

    def _cost(self, node: Node, change: Change) -> int:
        """At least the bytes that the change adds."""
        editor, dialect, cost = self.editor, self.run.dialect, 0
        for target, recipe in change.recipes.items():
            name = target.outputs[0].name + "_c_000"
            parts = set(_parts(recipe))
            for part in parts:
                if isinstance(part, Constant):
                    cost += dialect.constant_bytes(name, part) + len(name)
                elif isinstance(part, Recipe):
                    names = len(name) * (
                        part.outputs + len(part.operands) if part is not recipe else 0
                    )
                    cost += dialect.node_bytes(part) + names
                else:
                    cost += len(part.name) + 3
            cost -= dialect.node_bytes(Recipe(target.op_type, (), target.attrs))
            for value in set(filter(None, target.inputs)):
                cost -= len(value.name) + 2
                if value not in parts and editor.is_private(value):
                    cost -= editor.worth(value.node)
        if change.result:
            dying = [v.node for v in node.inputs if v and not v.node.is_op and editor.is_private(v)]
            cost -= sum(map(editor.worth, {node, *dying}))
        return cost


def _parts(ingredient: Ingredient) -> Iterator[Recipe | Constant | Value]:
    if isinstance(ingredient, Pick):
        yield from _parts(ingredient.recipe)
    elif ingredient is not None:
        yield ingredient
        for operand in ingredient.operands if isinstance(ingredient, Recipe) else ():
            yield from _parts(operand)
