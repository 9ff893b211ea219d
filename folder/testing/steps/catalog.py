"""The steps that graphs are made of. Each adds a node, or a few that belong together."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, NamedTuple, TypeVar

from folder.testing.generator import BaseGenerator

_F = TypeVar("_F", bound=Callable[..., object])
_ATTEMPTS = 4
_MAX_DEPTH = 2


class Step(NamedTuple):
    add: Callable[[Any], object]
    op: str | None
    """An op that it cannot do without."""
    weight: int
    nests: bool
    """It makes control flow or a function."""


class Catalog(dict[str, Step]):
    """Steps of one dialect, by name."""

    def step(self, ops: str, weight: int = 1, *, nests: bool = False) -> Callable[[_F], _F]:
        """Declares `function(g, op)` as a step for each of `ops`."""

        def declare(function: _F) -> _F:
            for op in ops.split():
                self[f"{function.__name__} {op}"] = Step(
                    partial(function, op=op), op, weight, nests
                )
            return function

        return declare

    def add(self, g: BaseGenerator, name: str) -> None:
        """Add the step's nodes, if a few attempts find operands for it."""
        op = self[name].op
        for _ in range(_ATTEMPTS if op is None or g.allows(op) else 0):
            with g.attempt():
                self[name].add(g)
                return


STEPS = Catalog()
"""ONNX's."""
step = STEPS.step


def fill_body(body: BaseGenerator) -> None:
    """Add a few random steps."""
    steps, random = body.model.steps, body.random
    names = [name for name, each in steps.items() if body.depth < _MAX_DEPTH or not each.nests]
    weights, count = [steps[name].weight for name in names], body.between(0, 3) if names else 0
    chosen = [(random.choices(names, weights)[0], random.random()) for _ in range(count)]
    for name, seed in chosen[: body.body_steps]:
        body.random = Random(seed)  # Or dropping this step would change all that follows.
        steps.add(body, name)
    body.random = random
