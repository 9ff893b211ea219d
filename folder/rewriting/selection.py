"""Choosing the rules and steps of a fold, and finding those that may match a node."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, cast, get_args

from folder.ir.errors import FolderError, suggestion
from folder.ir.nodes import Node
from folder.ops import roles
from folder.ops.dialect import Dialect
from folder.ops.op import Op
from folder.ops.registry import versions_of
from folder.rewriting.matching import spellings
from folder.rewriting.patterns import Call, Pattern
from folder.rewriting.rule import Phase, Rule

STEP_GROUP = "steps"
_FEW_OPERANDS = 6
_REMEMBERED = 1 << 14
_PHASES: dict[Phase, list[Phase]] = {"first": ["first", "main"], "main": ["main"], "late": ["late"]}

Candidate = tuple[Rule, Pattern]
"""A rule, with the part of its pattern that may match."""
_Head = type[roles.Role] | tuple[str, str] | str
"""What a call asks of a node: a role, or a domain and an op type, or only the op type."""


def select(
    catalog: Sequence[Rule],
    steps: Collection[str],
    wanted: Collection[Rule | str],
    skip: Iterable[Rule | str],
) -> tuple[list[Rule], set[str]]:
    """The rules that are on, a user's first, and the steps that are. Skipping wins."""
    own = [each for each in wanted if not isinstance(each, str)]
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


class _Root(NamedTuple):
    """One alternative at the top of a rule's pattern."""

    place: tuple[bool, int, int]
    rule: Rule
    call: Call
    needs: list[tuple[int, set[_Head]]]
    """For each operand that only a call can match: its position, and what those calls accept."""


@lru_cache(maxsize=8)
def index_of(rules: tuple[Rule, ...], dialect: type[Dialect]) -> "RuleIndex":
    """It holds nothing of a model, so folds share it."""
    return RuleIndex(rules, dialect)


class RuleIndex:
    """Rules by the op at their root and the ops just below, so that others cost nothing."""

    def __init__(self, rules: Sequence[Rule], dialect: type[Dialect]) -> None:
        self.rules, self._dialect = rules, dialect
        self._by_head: dict[_Head, list[_Root]] = {}
        self._by_op: dict[Hashable, list[_Root]] = {}
        self._by_neighbours: dict[Hashable, dict[Phase, list[Candidate]]] = {}
        for number, rule in enumerate(rules):
            for at, call in enumerate(cast(Sequence[Call], rule.tree)):
                root = _Root((rule.phase != "first", number, at), rule, call, self._needs(call))
                for head in [call.role] if call.role else spellings(call, dialect):
                    self._by_head.setdefault(head, []).append(root)

    def _needs(self, call: Call) -> list[tuple[int, set[_Head]]]:
        needs: list[tuple[int, set[_Head]]] = []
        for at, pattern in enumerate(call.operands):
            if len(calls := [term for term in pattern if isinstance(term, Call)]) == len(pattern):
                names = (x for each in calls for _, x in spellings(each, self._dialect))
                needs.append((at, {*names, *(each.role for each in calls if each.role)}))
        return needs

    def candidates(self, node: Node, op: Op | None) -> Mapping[Phase, Sequence[Candidate]]:
        """The main phase has the first rules too, and each phase has the users'."""
        kind = op or (node.domain, node.op_type)
        if (roots := self._by_op.get(kind)) is None:
            heads: list[_Head] = [(node.domain, node.op_type), *(op.kinds if op else ())]
            roots = self._by_op[kind] = sorted(x for h in heads for x in self._by_head.get(h, ()))
        if not roots:
            return {}
        below = [x and x.node.op_type for x in node.inputs]
        key = (kind, *below) if len(below) <= _FEW_OPERANDS else (kind, frozenset(below))
        if (found := self._by_neighbours.get(key)) is None:
            if len(self._by_neighbours) > _REMEMBERED:
                self._by_neighbours.clear()
            found = self._by_neighbours[key] = {}
            for rule, fitting in groupby(_fitting(roots, op, below), attrgetter("rule")):
                pattern = tuple([root.call for root in fitting])
                for phase in _PHASES[rule.phase] if rule.built_in else get_args(Phase):
                    found.setdefault(phase, []).append((rule, pattern))
        return found


def _fitting(roots: list[_Root], op: Op | None, below: list[str | None]) -> Iterator[_Root]:
    """Those that the op types of the operands' producers allow."""
    heads = {x: {x}.union(*(each.kinds for each in versions_of(x or ""))) for x in set(below)}
    anywhere = set[object]().union(*heads.values())
    role = op and op.role(roles.Elementwise)
    for root in roots:
        call, needs = root.call, root.needs
        is_shifted = call.keywords or (call.star and call.star[0] < len(call.operands))
        for at, wanted in needs:
            by_place = not (is_shifted or (role and role.commutes) or len(below) > _FEW_OPERANDS)
            if wanted.isdisjoint(heads[below[at]] if by_place and at < len(below) else anywhere):
                break
        else:
            yield root
