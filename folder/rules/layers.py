"""Layers that can do without a node before them."""

from typing import Any

from folder.ops.onnx.movement import zero_margins
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rules.uniform import uniform

_INITIAL_STATES = (5, 6)


@rule("Conv(padded := Pad(x, *_, **_), *rest, auto_pad='NOTSET', pads=pads, **_)", exact=False)
def pad_within_convolution(
    b: Builder, padded: Operand, x: Operand, rest: tuple[Operand, ...], pads: Any
) -> Result:
    """It pads its operand with zeros by itself."""
    margins = b.ask(padded, zero_margins)
    if not margins or margins[:2] != [(0, 0), (0, 0)] or padded in rest:
        return None
    extra = [side for sides in zip(*margins[2:]) for side in sides]
    pads = tuple(map(sum, zip(extra, pads or [0] * len(extra), strict=True)))
    return b.like(b.root, x, *rest, pads=pads)


@rule("(RNN | GRU | LSTM)(*operands, **_)")
def omit_zero_state(b: Builder, operands: tuple[Operand | None, ...]) -> Result:
    """Its initial state is zero, which is the default."""
    rest = tuple(
        None if at in _INITIAL_STATES and x and _is_zero(b, x) else x
        for at, x in enumerate(operands)
    )
    return None if rest == operands else b.copy(b.root, *rest)


def _is_zero(b: Builder, x: Operand) -> bool:
    found = uniform(b, x)
    return found is not None and not found[0]
