"""Finding the ways in which a pattern matches at a node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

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

_UNREADABLE = object()
"""A keyword that is an operand here, and no constant."""


class Match(NamedTuple):
    bound: dict[str, Any]
    nodes: tuple[Node, ...]
    """Those that the pattern's calls stand for, the root first."""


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
    """Matches one rule at one node. It tells `watch` of each inner node that it looks into."""

    def __init__(self, scope: Scope, rule: Rule, watch: Callable[[Node], None]) -> None:
        self.scope, self.rule, self.watch = scope, rule, watch

    def matches(self, root: Node) -> Iterator[Match]:
        return self._value(self.rule.tree, root.outputs[0], Match({}, ()))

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

    def _value(self, pattern: Pattern, value: Value | None, match: Match) -> Iterator[Match]:
        if isinstance(pattern, Name):
            return _bound(pattern.name, value, match) if value or pattern.optional else iter(())
        if isinstance(pattern, Call):
            is_first = value is not None and value is value.node.outputs[0]
            return self._call(pattern, value.node, match) if value and is_first else iter(())
        if isinstance(pattern, Named):
            named = _bound(pattern.name, value, match)
            return (m for each in named for m in self._value(pattern.pattern, value, each))
        if isinstance(pattern, Either):
            return (m for option in pattern.options for m in self._value(option, value, match))
        if value is None or pattern.value is None:
            return iter([match] if value is pattern.value else ())
        return iter([match] if is_number(self.scope.fact(value), pattern.value) else ())

    def _call(self, call: Call, node: Node, match: Match) -> Iterator[Match]:
        op = self.op(node)
        if not accepts(call, self.scope.dialect, op, node.domain, node.op_type):
            return
        self.watch(node)
        self.scope.looked_at += [node, *(value.node for value in node.inputs if value)]
        if op is None and not self._is_unknown_op(node):
            return
        operands, found = node.operands, Match(match.bound, (*match.nodes, node))
        if call.keywords or call.other_keywords != ANY:
            operands, with_keywords = self._keywords(call, node, op, found)
            if with_keywords is None:
                return
            found = with_keywords
        role = op and op.role(roles.Elementwise)
        commutes = role and role.commutes and len(operands) == 2 and operands[0] is not operands[1]
        for order in (operands, operands[::-1]) if commutes and call.operands else (operands,):
            for values, start in _aligned(call, order, found):
                for each in self._operands(call.operands, values, start):
                    if (op and not role) or not self._is_widened(call, node, values, order):
                        yield each

    def _operands(
        self, patterns: Sequence[Pattern], values: Sequence[Value | None], match: Match
    ) -> Iterator[Match]:
        if not patterns:
            yield match
            return
        for each in self._value(patterns[0], values[0], match):
            yield from self._operands(patterns[1:], values[1:], each)

    def _is_widened(
        self,
        call: Call,
        node: Node,
        values: Sequence[Value | None],
        operands: Sequence[Value | None],
    ) -> bool:
        """Whether a constant that a number has matched may add to the shape of the result."""
        numbers = [v for p, v in zip(call.operands, values) if v and _has_number(p)]
        numbers = [v for v in numbers if v.fact.constant and v.fact.shape != ()]
        if not numbers:
            return False
        shape = shapes.broadcast(*(v.fact.shape for v in operands if v and v not in numbers))
        return shape is None or shape != node.outputs[0].fact.shape

    def _keywords(
        self, call: Call, node: Node, op: Op | None, match: Match
    ) -> tuple[Sequence[Value | None], Match | None]:
        """The operands that no keyword stands for, and the match with the keywords' names."""
        dialect, operands = self.scope.dialect, list(node.operands)
        attrs, taken = dict(dialect.attributes(node)), set()
        positions = dialect.operand_keywords(node.domain, node.op_type, node.version)
        found: Match | None = match
        for key, pattern in call.keywords.items():
            value = attrs.pop(key, None)
            if key in positions and positions[key] < len(operands):
                taken.add(positions[key] % len(operands))
                value = self._read(operands[positions[key]])
            value = dialect.default(node, op, key) if value is None else value
            if value is _UNREADABLE or found is None:
                return operands, None
            if isinstance(pattern, Name):
                found = next(_bound(pattern.name, value, found), None)
            elif not _are_equal(value, pattern.value):
                return operands, None
        if found and call.other_keywords:
            found = next(_bound(call.other_keywords, attrs, found), None)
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


def _aligned(
    call: Call, operands: Sequence[Value | None], match: Match
) -> Iterator[tuple[Sequence[Value | None], Match]]:
    """A value for each of the call's operand patterns, once a starred name has taken its own."""
    spare = len(operands) - len(call.operands)
    padded = [*operands, *[None] * -spare] if spare < 0 else operands
    if call.star is None:
        if spare <= 0 or not any(operands[len(call.operands) :]):
            yield padded, match
        return
    (start, name), count = call.star, max(spare, 0)
    for each in _bound(name, tuple(padded[start : start + count]), match):
        yield [*padded[:start], *padded[start + count :]], each


def _bound(name: str, value: Any, match: Match) -> Iterator[Match]:
    if name == ANY:
        yield match
    elif name not in match.bound:
        yield Match({**match.bound, name: value}, match.nodes)
    elif _are_equal(match.bound[name], value):
        yield match


def _has_number(pattern: Pattern) -> bool:
    if isinstance(pattern, Either):
        return any(map(_has_number, pattern.options))
    return _has_number(pattern.pattern) if type(pattern) is Named else type(pattern) is Literal


def _are_equal(a: Any, b: Any) -> bool:
    """A file holds a float attribute in 32 bits."""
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
