"""Choosing the rules and steps of a fold, and finding those that may match a node."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import cast

from folder.ir.errors import FolderError, suggestion
from folder.ir.graph import Header
from folder.ir.nodes import Node
from folder.ops import roles
from folder.ops.dialect import Dialect
from folder.ops.op import Op
from folder.ops.registry import dialect_of, versions_of
from folder.rewriting.matching import accepts
from folder.rewriting.patterns import Call, Either, Name, Named, Pattern, alternatives
from folder.rewriting.rule import Phase, Rule

STEP_GROUP = "steps"
_FEW_OPERANDS = 6
_REMEMBERED = 1 << 14
_PHASES: dict[Phase, list[Phase]] = {"first": ["first", "main"], "main": ["main"], "late": ["late"]}

Candidate = tuple[Rule, Pattern]
"""A rule, with the part of its pattern that may match."""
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


@lru_cache(maxsize=8)
def index_of(rules: tuple[Rule, ...], dialect: str) -> "RuleIndex":
    """It holds nothing of a model, and filling it is a fifth of a small fold."""
    return RuleIndex(rules, dialect_of(Header(dialect)))


class RuleIndex:
    """Rules by the op at their root and the ops just below, so that others cost nothing."""

    def __init__(self, rules: Sequence[Rule], dialect: Dialect) -> None:
        self.rules, self._dialect = rules, dialect
        self._by_root: dict[_Kind, list[Rule]] = {}
        self._by_neighbours: dict[Hashable, dict[Phase, list[Candidate]]] = {}

    def candidates(self, node: Node, op: Op | None) -> Mapping[Phase, Sequence[Candidate]]:
        """The main phase has the first rules too."""
        kind = op or (node.domain, node.op_type)
        if (rooted := self._by_root.get(kind)) is None:
            rooted = self._by_root[kind] = self._rooted(node, op)
        if not rooted:
            return {}
        below = [x and x.node.op_type for x in node.inputs]
        key = (kind, node.version, *(below if len(below) <= _FEW_OPERANDS else [frozenset(below)]))
        if (found := self._by_neighbours.get(key)) is None:
            found = {}
            for rule in rooted:
                if pattern := self._narrowed(rule.tree, node, op):
                    for phase in _PHASES[rule.phase]:
                        found.setdefault(phase, []).append((rule, pattern))
            if len(self._by_neighbours) > _REMEMBERED:
                self._by_neighbours.clear()
            self._by_neighbours[key] = found
        return found

    def _rooted(self, node: Node, op: Op | None) -> list[Rule]:
        return [
            rule
            for rule in sorted(self.rules, key=lambda each: each.phase != "first")
            if any(accepts(c, self._dialect, op, node.domain, node.op_type) for c in rule.roots)
        ]

    def _narrowed(self, pattern: Pattern, node: Node, op: Op | None) -> Pattern | None:
        """The alternatives at the root that the op types of its operands' producers allow."""
        if isinstance(pattern, Named):
            inner = self._narrowed(pattern.pattern, node, op)
            return inner and Named(pattern.name, inner)
        if isinstance(pattern, Either):
            options = tuple(filter(None, (self._narrowed(x, node, op) for x in pattern.options)))
            return Either(options) if len(options) > 1 else next(iter(options), None)
        call = cast(Call, pattern)
        if not accepts(call, self._dialect, op, node.domain, node.op_type):
            return None
        below = [x and x.node.op_type for x in node.inputs]
        if (
            call.keywords
            or (call.star and call.star[0] < len(call.operands))
            or len(below) > _FEW_OPERANDS
        ):
            fits = all(any(self._may_be(p, x) for x in {None, *below}) for p in call.operands)
        else:
            role = op and op.role(roles.Elementwise)
            orders = (below, below[::-1]) if role and role.commutes else (below,)
            padding = [None] * len(call.operands)
            fits = any(all(map(self._may_be, call.operands, each + padding)) for each in orders)
        return call if fits else None

    def _may_be(self, pattern: Pattern, op_type: str | None) -> bool:
        """Judged by op type alone, which is all that the key holds."""
        if isinstance(pattern, Name):
            return True
        dialect, ops = self._dialect, [None, *versions_of(op_type or "")]
        return any(
            not isinstance(each, Call)
            or each.op_type == op_type
            or any(accepts(each, dialect, op, dialect.domain, op_type or "") for op in ops)
            for each in alternatives(pattern)
        )
