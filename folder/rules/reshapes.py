"""Runs of views and transposes, seen as one permutation of the factors of a shape."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from folder.ir import dims
from folder.ir.dims import Dim
from folder.ir.facts import PLAIN, Elements
from folder.ops import roles
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rules.neighbors import is_elementwise, keyword
from folder.rules.transposes import REDUCTIONS

_LOOKBACK = 8
_MOST_AXES = 6
"""Some back ends transpose no more."""
_MOST_ELEMENTWISE = 32


class _Factor(NamedTuple):
    """A factor of one of the first tensor's dims. Factors sort into that tensor's order."""

    place: tuple[int, ...]
    size: Dim


_Axes: TypeAlias = list[list[_Factor]]
"""For each axis, the factors that it is made of. An axis of size 1 has none."""


def _flat(axes: _Axes) -> list[_Factor]:
    return [factor for axis in axes for factor in axis]


def _regrouped(axes: _Axes, shape: Sequence[Dim]) -> _Axes | None:
    """After a view. None if a new dim does not begin and end where a factor can be cut."""
    rest, result = _flat(axes)[::-1], _Axes()
    for dim in shape:
        result.append([])
        while dim != 1:
            if not rest:
                return None
            place, size = factor = rest.pop()
            if left := dims.exact_quotient(dim, size):
                dim = left
            elif left := dims.exact_quotient(size, dim):
                factor, dim = _Factor((*place, 0), dim), 1
                rest.append(_Factor((*place, 1), left))
            else:
                return None
            result[-1].append(factor)
    return None if rest else result


def _traced(b: Builder, x: Operand, run: Sequence[Operand]) -> _Axes | None:
    axes: _Axes | None = [[_Factor((at,), dim)] * (dim != 1) for at, dim in enumerate(x.shape)]
    for y in run:
        if axes is None:
            break
        if permutation := b.role(y, roles.Permutation):
            order = b.ask(y, permutation.order)
            axes = None if order is None else [axes[axis] for axis in order]
        else:
            axes = _regrouped(axes, y.shape)
    return axes


def _spellings(x: Operand, axes: _Axes) -> list[tuple[tuple[Dim, ...], list[int]]]:
    """Shapes to view `x` in, each with the transpose that puts the elements in their new order.

    The first needs no view afterwards, so that a runtime can fuse the transpose with its reader.
    """
    moved = _flat(axes)
    stored = sorted(moved, key=lambda factor: factor.place)
    runs: _Axes = []
    for before, factor in zip([None, *moved], moved):
        if before is None or stored.index(factor) != stored.index(before) + 1:
            runs.append([])
        runs[-1].append(factor)
    found = []
    by_source = [[f for f in stored if f.place[0] == axis] for axis in range(len(x.shape))]
    for groups in (_sorted(axes, stored), by_source, _sorted(runs, stored)):
        ordered = _sorted(groups, moved)
        if _flat(groups) == stored and _flat(ordered) == moved:
            ordered = axes if _sorted(axes, stored) == _sorted(groups, stored) else ordered
            ones = (at for at, group in enumerate(groups) if not group)
            order = [groups.index(group) if group else next(ones) for group in ordered]
            found.append((tuple(dims.product(f.size for f in group) for group in groups), order))
    return found


def _sorted(groups: _Axes, factors: list[_Factor]) -> _Axes:
    return sorted(groups, key=lambda group: factors.index(group[0]) if group else -1)


def _has_plain_data(x: Operand) -> bool:
    return x.layout == PLAIN and not isinstance(x.fact.content, Elements) and not x.fact.known


def _reshaped(b: Builder, x: Operand, like: Operand) -> Operand:
    """`x` in the shape of `like`, whose own target may serve if no constant one does."""
    if x.shape == like.shape:
        return x
    node = b.dialect.reshape(x.ref, like.shape)
    if node is None and b.role(like, roles.Reshape):
        node = b.dialect.reshape_like(like.ref.node, x.ref)
    return b.with_shape(b.add(node), like.shape)


@rule("role.View(role.Permutation()) | role.Permutation(role.View())")
def transpose_once(b: Builder) -> Result:
    """A run of views and transposes is one transpose, with at most a view on either side."""
    y, run, dying = b.root, [b.root], 1
    while len(run) < _LOOKBACK:
        x = b.operands(run[0])[0]
        if not (b.role(x, roles.View) or b.role(x, roles.Permutation)):
            break
        dying += dying == len(run) and b.has_single_use(x)
        run.insert(0, x)
    for start in range(len(run) - 1):
        x, steps = b.operands(run[start])[0], run[start:]
        if len(steps) == 2 and len(x.shape) != len(y.shape):
            return None
        if not any(b.role(each, roles.Permutation) for each in steps):
            return None
        if not all(map(_has_plain_data, [x, *steps])) or (axes := _traced(b, x, steps)) is None:
            continue
        options = []
        for shape, order in _spellings(x, axes):
            after = tuple(shape[axis] for axis in order)
            count = (shape != x.shape) + (order != sorted(order)) + (after != y.shape)
            is_spelled = shape == x.shape or b.dialect.reshape(x.ref, shape)
            is_shorter = count < min(dying, len(steps))
            if is_shorter and len(order) <= max(_MOST_AXES, len(x.shape)) and is_spelled:
                options.append((count, shape, order))
        if options:
            _, shape, order = min(options, key=lambda option: option[0])
            x = b.reshape(x, shape)
            return _reshaped(
                b, x if order == sorted(order) else b.op("Transpose", x, perm=order), y
            )
    return None


@rule(f"role.View(y := ({' | '.join(REDUCTIONS)} | ArgMax | ArgMin)(*_, **_))")
def reduce_without_view(b: Builder, y: Operand) -> Result:
    """The reduction keeps or drops its axes by itself."""
    if not _has_plain_data(y):
        return None
    if (keeps := keyword(b, y, "keepdims")) is not None:
        other = b.like(y, *b.operands(y), keepdims=int(not keeps))
    else:
        other = b.like(y, *b.operands(y), keep_dims=not keyword(b, y, "keep_dims"))
    return other if other.shape == b.root.shape else None


@rule("role.View(y := role.Elementwise())", phase="late")
def cancel_views_across_ops(b: Builder, y: Operand) -> Result:
    """The elementwise ops before it work on what their operands are views of."""
    inner, sources, queue = dict[Operand, None](), dict[Operand, Operand](), [y]
    lengths = set[Dim]()
    for x in queue:
        if x in inner or x in sources or x.shape == ():
            continue
        if x.fact.constant and len(x.shape) == 1:
            lengths.add(x.shape[0])
            continue
        if x.shape != y.shape or not _has_plain_data(x) or len(inner) > _MOST_ELEMENTWISE:
            return None
        if b.role(x, roles.View) and _has_plain_data(b.operands(x)[0]):
            sources[x] = b.operands(x)[0]
        elif is_elementwise(b, x):
            inner[x] = None
            queue += filter(None, b.operands(x))
        else:
            return None
    nodes = {b.root.ref.node, *(x.ref.node for x in inner)}
    if len(shapes := {x.shape for x in sources.values()}) != 1:
        return None
    [shape] = shapes
    if lengths and not b.dialect.broadcasts():
        return None
    if lengths and (not shape or (lengths != {1} and shape[-1:] != y.shape[-1:])):
        return None  # A constant vector would no longer meet the same elements.
    if not all(nodes.issuperset(b.scope.graph.successors(x.ref.node)) for x in [*inner, *sources]):
        return None
    new: dict[Any, Operand] = dict(sources)
    for x in sorted(inner, key=lambda each: each.ref.node.order):
        new[x] = b.like(x, *(new.get(each, each) for each in b.operands(x)))
    return _reshaped(b, new[y], b.root)
