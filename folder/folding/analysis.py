"""What an op says about one node. Layers repeat, so answers are remembered."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from folder.evaluation.rules import Operands, apply_rule, is_pure
from folder.folding.limits import WorkLimit
from folder.folding.report import Stay
from folder.ir.constants import Constant
from folder.ir.facts import UNKNOWN, Fact, of_constant
from folder.ops.op import Answer, Decline, Invalid, Op

_REMEMBERED = 4096


class Analysis(NamedTuple):
    facts: list[Fact]
    """With None for unknown dims."""
    answers: Sequence[Answer] = ()
    pure: bool = False
    problem: Stay | None = None
    invalid: bool = False


def frozen(value: Any) -> Hashable:
    """Equal only for attribute values that mean the same: 0.0 is neither -0.0 nor 0."""
    kind: Any = type(value)
    if kind is int or kind is str:
        return value  # type: ignore[no-any-return]
    if kind is tuple:
        return tuple(map(frozen, value))
    if isinstance(value, Mapping):
        return tuple([(name, frozen(value[name])) for name in sorted(value)])
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            tuple(value.flat) if value.dtype.hasobject else value.tobytes(),
        )
    if isinstance(value, float | bool | bytes | np.generic | np.dtype | tuple | None):
        return kind, repr(value)
    return kind, id(value)


def failure(error: Exception) -> Stay:
    for cause in (error, error.__cause__):
        if isinstance(cause, WorkLimit):
            return Stay("work", str(cause))
    return Stay("error", str(error) or type(error).__name__)


class Analyst:
    def __init__(self) -> None:
        self._memory: dict[Hashable, Analysis] = {}

    def remembered(
        self, op: Op, operands: Operands, attrs: Mapping[str, Any], key: Hashable, count: int
    ) -> Analysis:
        """`key` stands for `attrs`."""
        key = (op, key, count, *operands)
        if (found := self._memory.get(key)) is None:
            if len(self._memory) >= _REMEMBERED:
                self._memory.clear()
            found = self._memory[key] = analyse(op, operands, attrs, count)
        return found


def analyse(op: Op, operands: Operands, attrs: Mapping[str, Any], count: int) -> Analysis:
    try:
        facts = apply_rule(op, operands, attrs, count)
        pure = is_pure(op, operands, attrs)
        answer = op.fold(facts[0], *operands, **attrs) if op.fold and pure and facts else None
    except Exception as error:  # A malformed node may sit in a branch that never runs.
        return Analysis([UNKNOWN] * count, (), False, failure(error), isinstance(error, Invalid))
    if answer is None:
        return Analysis(facts, (), pure)
    answers = answer if isinstance(answer, list) else [answer]
    for at, each in enumerate(answers[:count]):
        if isinstance(each, Decline):
            opaque = [fact.without_content() for fact in facts]
            return Analysis(opaque, (), pure, Stay("policy", each.reason))
        if isinstance(each, Constant):
            facts[at] = of_constant(each)
    return Analysis(facts, answers, pure)
