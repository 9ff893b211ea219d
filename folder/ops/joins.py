"""The join of facts, where a value comes from one of several branches or iterations."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from folder.ir.facts import UNKNOWN, Contents, Elements, Fact, with_symbols

Results: TypeAlias = Sequence[Fact] | None
Probe: TypeAlias = Callable[[Sequence[Fact]], Results]

_PROBES = 3


def either(a: Fact, b: Fact) -> Fact:
    """What is true of a value that may be either of two."""
    if a.kind != b.kind:
        return UNKNOWN
    if isinstance(a.content, Contents) and type(a.content) is type(b.content):
        return Fact(content=a.content.either(b.content), kind=a.kind)
    dtype = a.dtype if a.has_dtype(b.dtype) else None
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Fact(dtype, kind=a.kind)
    shape: Any = tuple(x if x == y else None for x, y in zip(a.shape, b.shape))
    same = isinstance(a.content, Elements) and a.content == b.content and a.shape == b.shape
    return Fact(dtype, shape, a.content if same else None, a.kind)


def invariants(initial: Sequence[Fact], step: Probe, unchanged: Sequence[bool] = ()) -> list[Fact]:
    """Facts of carried values that hold at the start, and that a step keeps.

    All that is known of the `unchanged` ones holds in every step.
    """
    fixed = {at: initial[at] for at, is_fixed in enumerate(unchanged) if is_fixed}
    guess = [fixed.get(at) or _outline(fact) for at, fact in enumerate(initial)]
    for _ in range(_PROBES):
        # Fresh symbols stand for the dims that may change, so they must not count as kept.
        assumed = [with_symbols(fact) for fact in guess]
        if (after := step(assumed)) is None or len(after) < len(guess):
            break
        weaker = [fixed.get(at) or either(x, _outline(after[at])) for at, x in enumerate(guess)]
        if all(a[1:4] == b[1:4] for a, b in zip(weaker, guess)):  # Shape, content and kind.
            return assumed
        guess = weaker
    return [
        fixed.get(at) or (Fact(x.dtype) if x.kind == "tensor" else UNKNOWN)
        for at, x in enumerate(initial)
    ]


def _outline(fact: Fact) -> Fact:
    content = fact.content.outline() if isinstance(fact.content, Contents) else None
    return fact.without_content()._replace(content=content)
