"""The steps that graphs are made of. Each adds a node, or a few that belong together."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from folder.testing.generator import Generator

_F = TypeVar("_F", bound=Callable[..., object])
_ATTEMPTS = 4


class Step(NamedTuple):
    add: Callable[[Generator], object]
    op: str
    """An op that it cannot do without."""
    weight: int
    nests: bool
    """It makes a body or a function."""


STEPS: dict[str, Step] = {}


def step(ops: str, weight: int = 1, *, nests: bool = False) -> Callable[[_F], _F]:
    """Declares `function(g, op)` as a step for each of `ops`."""

    def declare(function: _F) -> _F:
        for op in ops.split():
            STEPS[f"{function.__name__} {op}"] = Step(partial(function, op=op), op, weight, nests)
        return function

    return declare


def add_step(g: Generator, name: str) -> None:
    """Add the step's nodes, if a few attempts find operands for it."""
    for _ in range(_ATTEMPTS if g.allows(STEPS[name].op) else 0):
        with g.attempt():
            STEPS[name].add(g)
            return
