"""RNN, GRU and LSTM, with initial states as exporters spell them."""

import numpy as np

from folder.testing.draft import FLOAT32, INT32, SINGLE, Draft, Size, Tensor
from folder.testing.spreads import APPROXIMATION, Spread, need
from folder.testing.steps import shape_chains
from folder.testing.steps.catalog import step

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_SMALL = [-0.125, -0.0625, 0, 0.0625, 0.125]
"""With weights this small, no step magnifies the error of the one before."""
_MOST_STEPS = 6


def _state(d: Draft, x: Tensor, dims: list[Size]) -> Tensor | None:
    """Absent, stored, or spread to the batch of `x`. It is often zero."""
    way, value = d.between(0, 3), d.one_of(0, 0, 0.5)
    if way == 0:
        return None
    if way == 1:
        return d.leaf(FLOAT32, dims, [0, value])
    shape = shape_chains.vector(d, [dims[0][0], shape_chains.dim_of(d, x, 1), dims[2][0]])
    if way == 2:
        return shape_chains.filled(d, shape, np.array([value], FLOAT32))
    return d.op("Expand", d.constant([value], FLOAT32), shape, dims=dims)


@step(" ".join(_GATES))
def recurrence(d: Draft, op: str) -> None:
    need(d.opset < 22)  # ONNX Runtime lacks kernels for some later versions.
    x = d.pick(SINGLE, [3], exact=True, tame=True, filled=True)
    steps, batch, width = x.dims
    need(max(steps) <= _MOST_STEPS and x.spread.bound * max(width) <= 24)
    direction, size = d.one_of("forward", "reverse", "bidirectional"), d.between(1, 2)
    ways, hidden, rows = d.fixed(1 + (direction == "bidirectional"), size, _GATES[op] * size)
    weights = [d.leaf(FLOAT32, [ways, rows, last], _SMALL) for last in (width, hidden)]
    bias = d.leaf(FLOAT32, [ways, *d.fixed(2 * rows[0])], _SMALL) if d.chance() else None
    lengths = d.leaf(INT32, [batch], range(1, min(steps) + 1)) if d.chance(0.2) else None
    states = [_state(d, x, [ways, batch, hidden]) for _ in range(1 + (op == "LSTM"))]
    every, *lasts = d.node(
        op,
        *(x, *weights, bias, lengths, *states),
        count=d.between(1, 1 + len(states)),
        direction=direction,
        hidden_size=size,
        linear_before_reset=d.between(0, 1) if op == "GRU" else None,
    )
    spread = Spread(_MOST_STEPS + 1, 0, 4 * _MOST_STEPS * APPROXIMATION)
    d.result(every, FLOAT32, d.shapes([steps, ways, batch, hidden]), spread)
    for name in lasts:
        d.result(name, FLOAT32, d.shapes([ways, batch, hidden]), spread)
