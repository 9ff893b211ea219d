"""Inputs at which a model changes course, and that random draws would seldom or never hit.

These are sizes and values on either side of a constant that either model compares them with or
clips them to, even in a body or a function; sequences of 1 and of 6 items; and an empty optional.
"""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from folder.checking.runtimes import Feeds
from folder.checking.samples import Sampler, Sizes
from folder.checking.signatures import declared
from folder.checking.sizes import MAX_VOLUME
from folder.checking.subjects import Subject
from folder.checking.tolerance import is_float
from folder.checking.uses import COMPARISONS, uses_of
from folder.ir.constants import Array
from folder.ir.dims import Atom, Expr, atom_of, unknowns

_MAX_RUNS = 12
_MAX_SIZE = 1 << 10
_MAX_VALUE = 1 << 14
"""A larger threshold often stands for no limit, and an integer input may be a count of steps."""


def edge_sizes(sampler: Sampler, models: Sequence[Subject], base: Sizes) -> Iterator[Sizes]:
    """Changes that put a dim at a constant that it is compared with, and on either side."""
    edges = (edge for model in models for edge in _compared_dims(sampler, model))
    # Dims of one size may have to stay so.
    sizes = dict.fromkeys((base[dim], n + step) for dim, n in edges for step in (0, 1, -1))
    changes = ({dim: new for dim in base if base[dim] == old} for old, new in sizes if old != new)
    fitting = (each for each in changes if sampler.dynamic_volume(base | each) <= MAX_VOLUME)
    return itertools.islice(fitting, _MAX_RUNS)


def _compared_dims(sampler: Sampler, model: Subject) -> Iterator[tuple[Hashable, int]]:
    if not (free := sampler.axes):
        return
    dims: dict[Atom | None, Hashable] = {}
    for value in (each for each in sampler.inputs if each.name in model.values):
        shape = model.facts[model.values[value.name]].shape or ()
        dims |= {atom_of(size): dim for size, dim in zip(shape, sampler.dims(value)) if dim in free}
    for facts in (facts for op_type, facts in model.calls if op_type in COMPARISONS):
        elements = [element for fact in facts if fact for element in fact.elements or ()]
        atoms = (atom for x in elements if isinstance(x, Expr) for atom in unknowns(x))
        numbers = [x for x in elements if isinstance(x, int) and 1 < x <= _MAX_SIZE]
        yield from ((dims[atom], n) for atom in atoms if atom in dims for n in numbers)


def edge_values(
    sampler: Sampler, models: Sequence[Subject], feeds: Feeds, setting: Mapping[str, int]
) -> Iterator[Feeds]:
    """Replacements for one of `feeds` at a time. The inputs take turns."""
    rows, uses = [], [uses_of(model) for model in models]
    for value in sampler.inputs:
        name, kind, fed = value.name, declared(value).kind, feeds[value.name]
        others: list[Any] = [None] if kind == "optional" else []
        if kind == "sequence":
            others += [fed[:1], fed * 3]
        elif fed.dtype.kind in "iu" or is_float(fed.dtype):
            thresholds = (t for each in uses if name in each for t in each[name].thresholds)
            near = (n for threshold in thresholds for n in _around(threshold, fed))
            numbers = [n for n in dict.fromkeys(near) if n != setting.get(name)]
            others += [_sprinkled(fed, n) for n in numbers[:_MAX_RUNS]]
        rows.append([{name: other} for other in others])
    turns = itertools.chain.from_iterable(itertools.zip_longest(*rows))
    return itertools.islice(filter(None, turns), _MAX_RUNS)


def _sprinkled(array: Array, number: float) -> Array:
    """Every other element only: normalising a tensor of one value leaves nothing but rounding."""
    changed = array.copy()
    changed.flat[::2] = number
    return changed


def _around(threshold: float, like: Array) -> list[float]:
    if not abs(threshold) <= _MAX_VALUE:
        return []
    if is_float(like.dtype):  # Not the threshold itself, which a fold may round differently.
        step = abs(threshold) / 4 or 0.25
        return [threshold + step, threshold - step]
    limits, whole = np.iinfo(like.dtype), int(threshold)
    return [n for n in (whole, whole + 1, whole - 1) if limits.min <= n <= limits.max]
