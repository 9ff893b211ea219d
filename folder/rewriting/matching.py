"""Finding the ways in which a pattern matches at a node."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from folder.ir.facts import Fact
from folder.ir.nodes import Node, Value
from folder.ops import roles, shapes
from folder.ops.dialect import Dialect
from folder.ops.families import inspected
from folder.ops.op import Op
from folder.ops.registry import lookup
from folder.rewriting.patterns import ANY, Call, Either, Literal, Name, Named, Pattern
from folder.rewriting.rule import Rule
from folder.rewriting.scope import Scope
from folder_kernels import dtypes

Operands = Sequence[Value | None]

_UNREADABLE = object()
"""A keyword that is an operand here, and no constant."""


class Match(NamedTuple):
    bound: dict[str, Any]
    nodes: tuple[Node, ...]
    """Those that the pattern's calls stand for, the root first."""

    def same(self, other: "Match") -> bool:
        return self.nodes == other.nodes and _are_equal(self.bound, other.bound)


def accepts(call: Call, dialect: Dialect, op: Op | None, domain: str, op_type: str) -> bool:
    """Whether the call names this op. None is an op that folder does not know."""
    if call.role:
        return op is not None and op.role(call.role) is not None
    if domain != (dialect.domain if call.domain is None else call.domain):
        return False
    if call.translated:
        return op_type in dialect.translations(call.op_type)
    return op_type == call.op_type


class Matcher:
    """Matches one rule at one node."""

    def __init__(self, scope: Scope, rule: Rule) -> None:
        self.scope, self.rule = scope, rule

    def matches(self, pattern: Pattern, root: Node) -> list[Match]:
        """Each distinct one. `pattern` is the rule's, or the part of it that can match here."""
        found = self._value(pattern, root.outputs[0], Match({}, ()))
        return [each for at, each in enumerate(found) if not any(map(each.same, found[:at]))]

    def op(self, node: Node) -> Op | None:
        """The op of a node that this rule may look into."""
        policy = self.scope.policy
        if (op := policy.pure.get(node)) or not (self.rule.moves_quantizers and node.is_op):
            return op
        op = lookup(node, self.scope.graph.header)
        return op if op and op.role(roles.Quantizer) and not policy.is_kept(node) else None

    def _is_unknown_op(self, node: Node) -> bool:
        """A user who names such an op in a pattern vouches for it."""
        if self.rule.built_in or not node.is_op or node.bodies or self.scope.policy.is_kept(node):
            return False
        return lookup(node, self.scope.graph.header) is None

    def _value(self, pattern: Pattern, value: Value | None, match: Match) -> list[Match]:
        if type(pattern) is Name:
            return _bound(pattern.name, value, match) if value or pattern.optional else []
        if type(pattern) is Call:
            is_first = value is not None and value is value.node.outputs[0]
            return self._call(pattern, value.node, match) if value and is_first else []
        if type(pattern) is Named:
            named = _bound(pattern.name, value, match)
            return named and self._value(pattern.pattern, value, named[0])
        if type(pattern) is Either:
            return [m for option in pattern.options for m in self._value(option, value, match)]
        number = cast(Literal, pattern).value
        if value is None or number is None:
            return [match] if value is number else []
        return [match] if is_number(self.scope.fact(value), number) else []

    def _call(self, call: Call, node: Node, match: Match) -> list[Match]:
        op = self.op(node)
        if not accepts(call, self.scope.dialect, op, node.domain, node.op_type):
            return []
        self.scope.look_into(node)
        if op is None and not self._is_unknown_op(node):
            return []
        operands, start = node.operands, Match(match.bound, (*match.nodes, node))
        if call.keywords or call.other_keywords != ANY:
            operands, with_keywords = self._keywords(call, node, op, start)
            if with_keywords is None:
                return []
            start = with_keywords
        role = op and op.role(roles.Elementwise)
        found = self._operands(call, node, operands, start, may_widen=not op or bool(role))
        commutes = role and role.commutes and len(operands) == 2 and operands[0] is not operands[1]
        if commutes and call.operands:
            found += self._operands(call, node, operands[::-1], start, may_widen=True)
        return found

    def _operands(
        self, call: Call, node: Node, operands: Operands, match: Match, *, may_widen: bool
    ) -> list[Match]:
        values, found = _aligned(call, operands, match)
        for pattern, value in zip(call.operands, values):
            if len(found) == 1:
                found = self._value(pattern, value, found[0])
            else:
                found = [m for each in found for m in self._value(pattern, value, each)]
        if found and may_widen and call.numbers:
            numbers = [values[at] for at in call.numbers]
            return [] if _is_widened(node, numbers, operands) else found
        return found

    def _keywords(
        self, call: Call, node: Node, op: Op | None, match: Match
    ) -> tuple[Operands, Match | None]:
        """The operands that no keyword stands for, and the match with the keywords' names."""
        dialect, operands = self.scope.dialect, list(node.operands)
        attrs, taken = dict(dialect.attributes(node)), set()
        positions = dialect.operand_keywords(node.domain, node.op_type, node.version)
        found: Match | None = match
        for key, pattern in call.keywords.items():
            value = attrs.pop(key, node.attrs.get(key))
            if key in positions and positions[key] < len(operands):
                taken.add(positions[key] % len(operands))
                value = self._read(operands[positions[key]])
            value = dialect.default(node, op, key) if value is None else value
            if value is _UNREADABLE or found is None:
                return operands, None
            if isinstance(pattern, Name):
                found = next(iter(_bound(pattern.name, value, found)), None)
            elif not _are_equal(value, pattern.value):
                return operands, None
        if found and call.other_keywords:
            found = next(iter(_bound(call.other_keywords, attrs, found)), None)
        elif not all(self._is_implied(node, op, key, value) for key, value in attrs.items()):
            found = None
        return [value for at, value in enumerate(operands) if at not in taken], found

    def _is_implied(self, node: Node, op: Op | None, key: str, value: Any) -> bool:
        """Whether a pattern that does not mention this attribute can mean this value."""
        dialect = self.scope.dialect
        default = dialect.default(node, op, key)
        return dialect.is_required(node, op, key) if default is None else _are_equal(value, default)

    def _read(self, operand: Value | None) -> Any:
        if operand is None:
            return None
        if (array := inspected(self.scope.fact(operand))) is None:
            return _UNREADABLE
        return tuple(array.ravel().tolist()) if array.ndim else array.item()


def _aligned(call: Call, operands: Operands, match: Match) -> tuple[Operands, list[Match]]:
    """A value for each of the call's operand patterns, once a starred name has taken its own."""
    spare = len(operands) - len(call.operands)
    padded = [*operands, *[None] * -spare] if spare < 0 else operands
    if call.star is None:
        return padded, [match] if spare <= 0 or not any(operands[len(call.operands) :]) else []
    (start, name), count = call.star, max(spare, 0)
    found = _bound(name, tuple(padded[start : start + count]), match)
    return [*padded[:start], *padded[start + count :]], found


def _bound(name: str, value: Any, match: Match) -> list[Match]:
    if name == ANY:
        return [match]
    if name not in match.bound:
        return [Match({**match.bound, name: value}, match.nodes)]
    return [match] if _are_equal(match.bound[name], value) else []


def _is_widened(node: Node, numbers: Operands, operands: Operands) -> bool:
    """Whether a constant that a number has matched may add to the shape of the result."""
    if not (numbers := [v for v in numbers if v and v.fact.constant and v.fact.shape != ()]):
        return False
    shape = shapes.broadcast(*(v.fact.shape for v in operands if v and v not in numbers))
    return shape is None or shape != node.outputs[0].fact.shape


def _are_equal(a: Any, b: Any) -> bool:
    """A file holds a float attribute in 32 bits."""
    if a is b or type(a) is Value:
        return a is b
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_are_equal(a[key], b[key]) for key in a)
    if isinstance(a, float) and isinstance(b, float):
        return a == b or a == float(np.float32(b)) != 0
    return bool(a == b)


def is_number(x: Fact, number: float) -> bool:
    """Whether `x` is this number everywhere: exactly, or to the last place if it is rounded."""
    array = inspected(x)
    if array is None or not array.size or array.dtype.hasobject:
        return False
    first = array.flat[0]
    if not dtypes.is_float(array.dtype):
        is_near = first.item() == number
    elif float(array.dtype.type(number)) == number:
        is_near = float(first) == number
    else:
        is_near = abs(float(first) - number) < float(dtypes.limits(array.dtype).eps) * abs(number)
    return bool(is_near and (array.size == 1 or (array == first).all()))
