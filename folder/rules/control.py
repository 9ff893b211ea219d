"""Loops whose number of trips is known."""

import numpy as np

from folder.ops import shapes
from folder.rewriting.authoring import Builder, Operand, Result, rule

_LOOP = "Loop(trips, go, *state, **_)"
_MOST_TRIPS = 32
_MOST_NODES = 4096


@rule(_LOOP)
def inline_loop(
    b: Builder, state: tuple[Operand, ...], trips: Operand | None = None, go: Operand | None = None
) -> Result:
    """It runs at most once."""
    return _unrolled(b, trips, go, list(state), 1)


@rule(_LOOP, default=False)
def unroll_loop(
    b: Builder, state: tuple[Operand, ...], trips: Operand | None = None, go: Operand | None = None
) -> Result:
    """It runs a few times, and their number is known."""
    size = len(list(b.root.ref.node.bodies["body"].walk()))
    return _unrolled(b, trips, go, list(state), min(_MOST_TRIPS, _MOST_NODES // max(size, 1)))


def _unrolled(
    b: Builder, trips: Operand | None, go: Operand | None, state: list[Operand], most: int
) -> Result:
    node = b.root.ref.node
    body, count = node.bodies["body"], shapes.scalar(trips.fact) if trips else most + 1
    goes = shapes.scalar(go.fact) if go else 1
    if not isinstance(count, int) or len(body.inputs) != 2 + len(state):
        return None
    if count > most == 1 and goes != 0 and shapes.scalar(body.outputs[0].fact) != 0:
        return None
    # ONNX Runtime gives a vector of one to a body that declares that.
    types = (value.declared and value.declared.type for value in body.inputs[:2])
    counter, condition = ((1,) * bool(each and each.shape) for each in types)
    rows: list[list[Operand]] = []
    while len(rows) < count and goes != 0:
        if goes != 1 or len(rows) == most:
            return None
        inputs = np.full(counter, len(rows), np.int64), np.full(condition, True)
        more, *results = b.inline(body, *map(b.constant, inputs), *state)
        state, goes = results[: len(state)], shapes.scalar(more.fact)
        rows.append([b.op("Unsqueeze", each, axes=[0]) for each in results[len(state) :]])
        if go is None and goes != 1 and len(rows) < count:
            return None  # Runtimes differ on a body that stops a Loop with no condition.
    stacks = [x[0] if len(x) == 1 else b.op("Concat", *x, axis=0) for x in zip(*rows)]
    # After no trips, the shape of a scan output is up to the runtime.
    return [*state, *stacks] if len(state) + len(stacks) >= len(node.outputs) else None
