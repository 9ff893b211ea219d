"""Choosing the rules and steps of a fold, and finding those that may match a node."""

from collections.abc import Collection, Hashable, Iterable, Sequence

from folder.ir.errors import FolderError, suggestion
from folder.ir.nodes import Node
from folder.ops.dialect import Dialect
from folder.ops.op import Op
from folder.ops.registry import versions_of
from folder.rewriting.matching import accepts
from folder.rewriting.patterns import Call, Pattern, alternatives
from folder.rewriting.rule import Phase, Rule

STEP_GROUP = "steps"

_Kind = Op | tuple[str, str]
"""A known op, or else a domain and an op type."""


def select(
    catalog: Sequence[Rule],
    steps: Collection[str],
    wanted: Collection[Rule | str],
    skip: Iterable[Rule | str],
) -> tuple[list[Rule], set[str]]:
    """The rules that are on, a user's first, and the steps that are. Skipping wins."""
    own = list(dict.fromkeys(each for each in wanted if not isinstance(each, str)))
    for each in own:
        if not isinstance(each, Rule):
            raise FolderError(f"rules: {each!r} is no rule; see `folder.rule`")
    rules = list(dict.fromkeys([*own, *catalog]))
    names = {*steps, STEP_GROUP, *(rule.name for rule in rules), *(rule.group for rule in rules)}
    on = _checked("rules", (each for each in wanted if isinstance(each, str)), names)
    off = _checked("skip", skip, names)
    chosen = [rule for rule in rules if rule.default or rule in own or on & {rule.name, rule.group}]
    steps = set() if STEP_GROUP in off else set(steps) - off
    return [rule for rule in chosen if not off & {rule.name, rule.group}], steps


def _checked(option: str, given: Iterable[Rule | str], names: Collection[str]) -> set[str]:
    chosen = set()
    for each in given:
        name = each.name if isinstance(each, Rule) else str(each).replace("_", "-")
        if name not in names:
            hint = suggestion(name, sorted(names)) or "; `folder rules` lists them"
            raise FolderError(f"{option}: there is no rule, group or step {each!r}{hint}")
        chosen.add(name)
    return chosen


class RuleIndex:
    """Rules by the op at their root and the ops just below, so that others cost nothing."""

    def __init__(self, rules: Sequence[Rule], dialect: Dialect) -> None:
        self.rules, self._dialect = rules, dialect
        self._by_root: dict[tuple[_Kind, Phase], list[tuple[Rule, list[Call]]]] = {}
        self._by_neighbours: dict[Hashable, list[Rule]] = {}

    def candidates(self, node: Node, op: Op | None, phase: Phase) -> Sequence[Rule]:
        """In the main phase, the first rules too."""
        kind = op or (node.domain, node.op_type)
        if (rooted := self._by_root.get((kind, phase))) is None:
            rooted = self._by_root[kind, phase] = self._rooted(op, node, phase)
        if not rooted:
            return ()
        producers = {x.node.op_type: x.node for x in node.inputs if x}
        key = (kind, phase, *producers)
        if (found := self._by_neighbours.get(key)) is None:
            found = self._by_neighbours[key] = [
                rule
                for rule, roots in rooted
                if any(all(self._may_be(p, producers.values()) for p in c.operands) for c in roots)
            ]
        return [rule for rule in found if not rule.when or rule.when(node.outputs[0].fact)]

    def _rooted(self, op: Op | None, node: Node, phase: Phase) -> list[tuple[Rule, list[Call]]]:
        found = []
        for rule in self.rules:
            if rule.phase == phase or (rule.phase, phase) == ("first", "main"):
                calls = (each for each in alternatives(rule.tree) if isinstance(each, Call))
                if roots := [
                    c for c in calls if accepts(c, self._dialect, op, node.domain, node.op_type)
                ]:
                    found.append((rule, roots))
        return sorted(found, key=lambda each: each[0].phase != "first")

    def _may_be(self, pattern: Pattern, producers: Collection[Node]) -> bool:
        """Judged by op type alone, which is all that the key holds."""
        dialect = self._dialect
        return any(
            not isinstance(each, Call)
            or any(
                each.op_type == node.op_type
                or accepts(each, dialect, op, dialect.domain, node.op_type)
                for node in producers
                for op in [None, *versions_of(node.op_type)]
            )
            for each in alternatives(pattern)
        )
