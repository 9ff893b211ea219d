"""Finding the ways in which a pattern matches at a node."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from folder.ir.facts import Fact
from folder.ir.nodes import Node, Value
from folder.ops import roles, shapes
from folder.ops.dialect import Dialect
from folder.ops.inspection import inspected
from folder.ops.op import Op
from folder.ops.registry import lookup
from folder.rewriting.patterns import ANY, Call, Literal, Pattern, Term, Wildcard
from folder.rewriting.scope import Scope
from folder_kernels import dtypes

Operands = Sequence[Value | None]
Bound = dict[str, Any]
Match = tuple[Bound, tuple[Node, ...]]
"""What each name stands for, and the nodes that the calls have matched, the root first."""

_UNREADABLE = object()
"""Stands for a keyword that is an operand in this model, and is not constant."""


@lru_cache(maxsize=1 << 12)
def spellings(call: Call, dialect: type[Dialect]) -> frozenset[tuple[str, str]]:
    """The domains and op types that a call without a role names."""
    op_types = dialect.translations(call.op_type) if call.translated else [call.op_type]
    domain = dialect.domain if call.domain is None else call.domain
    return frozenset(each for x in op_types for each in dialect.spellings(domain, x))


class Matcher:
    """Matches patterns by backtracking."""

    def __init__(self, scope: Scope, *, trusts_unknown_ops: bool) -> None:
        """A user who names an unknown op in a pattern vouches that it is pure."""
        self.scope, self._trusts_unknown_ops = scope, trusts_unknown_ops
        self._pure, self._dialect = scope.policy.pure, type(scope.dialect)

    def matches(self, pattern: Pattern, value: Value, bound: Bound) -> list[Match]:
        """Each distinct one, given what some names stand for."""
        found = self._solve(pattern, value, bound, ())
        if len(found) > 1:
            return [x for at, x in enumerate(found) if not any(_is_same(x, y) for y in found[:at])]
        return found

    def _op(self, call: Call, node: Node) -> Op | None:
        """The op of a node that is not known to be pure, if `call` may still match it."""
        if not node.order and node.is_op:  # A rule has just made it.
            return lookup(node, self.scope.graph.header)
        if not node.is_op or call.role not in (None, roles.Quantizer):
            return None  # A quantiser must be asked for as one.
        op = lookup(node, self.scope.graph.header)
        is_kept = self.scope.policy.is_kept(node)
        return op if op and op.role(roles.Quantizer) and not is_kept else None

    def _is_unknown_op(self, node: Node) -> bool:
        if not (self._trusts_unknown_ops and node.is_op) or node.bodies:
            return False
        return not self.scope.policy.is_kept(node) and lookup(node, self.scope.graph.header) is None

    def _solve(
        self, pattern: Pattern, value: Value | None, bound: Bound, nodes: tuple[Node, ...]
    ) -> list[Match]:
        """The ways to go on from a partial match, in which `pattern` stands for `value`."""
        found: list[Match] = []
        for term in pattern:
            op = None
            if type(term) is Call:
                if value is None:
                    continue
                node, role = value.node, term.role
                if value is not node.outputs[0] and not (role and role.MATCHES_ANY_OUTPUT):
                    continue
                if not role and (node.domain, node.op_type) not in spellings(term, self._dialect):
                    continue
                op = self._pure[node] if node in self._pure else self._op(term, node)
                if role and not (op and role in op.kinds):
                    continue
            elif not self._fits(term, value):
                continue
            names = {**bound} if term.names else bound
            for name in term.names:
                if names.setdefault(name, value) is not value:
                    break
            else:
                if value and type(term) is Call:
                    found += self._solve_call(term, value, op, names, (*nodes, value.node))
                else:
                    found.append((names, nodes))
        return found

    def _fits(self, term: Term, value: Value | None) -> bool:
        """For a name or a literal."""
        if type(term) is Wildcard:
            return value is not None or term.optional
        number = cast(Literal, term).value
        if value is None or number is None:
            return value is number
        return value.fact.content is not None and is_number(self.scope.fact(value), number)

    def _solve_call(
        self, call: Call, y: Value, op: Op | None, bound: Bound, nodes: tuple[Node, ...]
    ) -> list[Match]:
        self.scope.look_into(node := y.node)
        if op is None and not self._is_unknown_op(node):
            return []
        operands: Operands | None = node.operands if node.captured else node.inputs
        if call.role and op:
            if call.role.read is not roles.Role.read:
                operands = self._terms(call, call.role, y, op, bound := {**bound})
        elif call.keywords or (call.other_keywords != ANY and (node.attrs or call.other_keywords)):
            operands = self._keywords(call, node, op, bound := {**bound})
        if operands is None:
            return []
        if not call.operands and call.ignores_rest:
            return [(bound, nodes)]
        role = op and op.role(roles.Elementwise)
        commutes = role and role.commutes and len(operands) == 2 and operands[0] is not operands[1]
        numbers, found = call.numbers if role or not op else (), []
        for order in (operands, operands[::-1]) if commutes and call.operands else (operands,):
            for values, names in _alignments(call, order, bound):
                if not (numbers and _is_widened(node, values, numbers, operands)):
                    found += self._solve_operands(call, values, names, nodes)
        return found

    def _solve_operands(
        self, call: Call, values: Operands, bound: Bound, nodes: tuple[Node, ...]
    ) -> list[Match]:
        names = {**bound}
        for at, wildcard in call.wildcards:
            if (value := values[at]) is None and not wildcard.optional:
                return []
            for name in wildcard.names:
                if names.setdefault(name, value) is not value:
                    return []
        partial = [(names, nodes)]
        for at, pattern in call.constraints:
            earlier, partial = partial, []
            for each in earlier:
                partial += self._solve(pattern, values[at], *each)
        return partial

    def _terms(
        self, call: Call, kind: type[roles.Role], y: Value, op: Op, bound: Bound
    ) -> Operands | None:
        """Binds the terms of the call's role. Returns the operands that hold the data."""
        if (reading := self.scope.readings.of(y, op, kind)) is None:
            return None
        for key, term in call.keywords.items():
            if not _accept(term, reading.terms[key], bound):
                return None
        if call.other_keywords:
            others = {key: reading.terms[key] for key in kind.TERMS if key not in call.keywords}
            if not _bind(call.other_keywords, others, bound):
                return None
        return list(map(y.node.inputs.__getitem__, reading.data))

    def _keywords(self, call: Call, node: Node, op: Op | None, bound: Bound) -> Operands | None:
        """Binds the keywords' names. Returns the operands that no keyword stands for."""
        dialect, operands = self.scope.dialect, node.operands
        attrs, taken = dict(dialect.attributes(node)), set()
        positions = dialect.operand_keywords(node.domain, node.op_type, node.version)
        for key, term in call.keywords.items():
            value = attrs.pop(key, node.attrs.get(key))
            if key in positions and positions[key] < len(operands):
                taken.add(positions[key] % len(operands))
                value = self._read(operands[positions[key]])
            value = dialect.default(node, op, key) if value is None else value
            if value is None and op and op.role(roles.Permutation):
                return None  # Its default follows from a rank that is not known.
            if value is _UNREADABLE or not _accept(term, value, bound):
                return None
        if call.other_keywords:
            fits = _bind(call.other_keywords, attrs, bound)
        else:
            fits = not attrs or all(self._is_implied(node, op, *item) for item in attrs.items())
        return [x for at, x in enumerate(operands) if at not in taken] if fits else None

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


def _alignments(call: Call, operands: Operands, bound: Bound) -> list[tuple[Operands, Bound]]:
    """Each way to give the call's operand patterns a value, and its starred names the others."""
    spare = len(operands) - len(call.operands)
    if spare < 0:
        operands, spare = [*operands, *[None] * -spare], 0
    if call.ignores_rest or not call.stars:
        return [] if spare and not call.stars and any(operands[-spare:]) else [(operands, bound)]
    found: list[tuple[Operands, Bound]] = []
    for first in range(spare + 1) if len(call.stars) == 2 else [spare]:
        values, names = list(operands), bound.copy()
        for (start, name), count in zip(call.stars, (first, spare - first)):
            if not _bind(name, tuple(values[start : start + count]), names):
                break
            del values[start : start + count]
        else:
            found.append((values, names))
    return found


def _accept(term: Term, value: Any, bound: Bound) -> bool:
    """Whether a keyword's name or literal can stand for this attribute or term."""
    if type(term) is Literal:
        return _are_equal(value, term.value)
    return not term.names or _bind(term.names[0], value, bound)


def _bind(name: str, value: Any, bound: Bound) -> bool:
    if name != ANY and name in bound:
        return _are_equal(bound[name], value)
    if name != ANY:
        bound[name] = value
    return True


def _is_same(a: Match, b: Match) -> bool:
    return a[1] == b[1] and _are_equal(a[0], b[0])


def _is_widened(node: Node, values: Operands, places: Sequence[int], operands: Operands) -> bool:
    """Whether a constant that a number has matched may add to the shape of the result."""
    matched = (values[at] for at in places)
    if not (numbers := [v for v in matched if v and v.fact.constant and v.fact.shape != ()]):
        return False
    shape = shapes.broadcast(*(v.fact.shape for v in operands if v and v not in numbers))
    return shape is None or shape != node.outputs[0].fact.shape


def _are_equal(a: Any, b: Any) -> bool:
    """Floats are also equal once rounded to 32 bits, which is how a file holds an attribute."""
    if a is b or type(a) is Value:
        return a is b
    if type(a) is int and type(b) is int:
        return a == b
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
