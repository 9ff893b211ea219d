"""Ops on many dims, as the same ops on views of fewer.

Each rule leaves a view in the old rank for the node's consumers. It goes once they are lowered too.
The batch stays a dim of its own where the rank allows, since some back ends treat it apart.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import Any

from folder import dims
from folder.rewriting.api import Operand, Result, RuleBuilder
from folder.rules.lowerings.building import aligned, lowering

Groups = list[list[int]]
"""The axes that each dim of a view is merged from."""


def _view(build: RuleBuilder, x: Operand, shape: Sequence[dims.Dim]) -> Any:
    """It starts from what `x` is a view of, so that a view of too many dims loses its consumer."""
    while m := build.match(x, "View(x)"):
        x = m.x
    if x.value is not None:
        return build.constant(x.value.reshape(shape))
    build.assume("a tensor that is reshaped to fewer dims is not empty")
    return build.op("View", x, shape=shape, nonzero=shape)


def _merged(build: RuleBuilder, x: Operand, groups: Groups) -> Any:
    """An operand of lower rank is aligned at its last axis."""
    shape = aligned(x, groups[-1][-1] + 1)
    return _view(build, x, [dims.product(shape[axis] for axis in group) for group in groups])


def _in_fewer_dims(
    build: RuleBuilder, y: Operand, kinds: Sequence[Hashable], rebuild: Callable[[Groups], Any]
) -> Result:
    """Merges neighbouring axes of one kind. `rebuild` makes the node on such views."""
    for keys in ([None, *kinds[1:]], kinds):
        groups = [list(run) for _, run in groupby(range(len(keys)), keys.__getitem__)]
        if len(groups) < len(keys):
            made = rebuild(groups)
            results = made if isinstance(made, tuple) else (made,)
            if build.is_taken(results[0]):
                return [_view(build, new, old.shape) for new, old in zip(results, build.outputs(y))]
    return None


def _around(build: RuleBuilder, y: Operand, x: Operand, axis: int, make: Callable[..., Any]) -> Any:
    """For an op that works along one axis. `make` gets the groups and the new axis."""
    kinds = [(at > axis) - (at < axis) for at in range(len(x.shape))]
    return _in_fewer_dims(build, y, kinds, lambda groups: make(groups, groups.index([axis])))


@lowering("y := Elementwise(*operands)")
def elementwise_in_fewer_dims(build: RuleBuilder, y: Operand, operands: Sequence[Any]) -> Result:
    """Axes along which the same operands are broadcast become one."""
    rank, tensors = len(y.shape), [x for x in operands if x and x.shape]
    if len(tensors) > 1 and not build.broadcasts(y):
        return None
    shapes = [aligned(x, rank) for x in tensors]
    if any(size not in (1, whole) for shape in shapes for size, whole in zip(shape, y.shape)):
        return None
    kinds = [tuple(shape[axis] == 1 for shape in shapes) for axis in range(rank)]
    for axis in (axis for axis in range(rank) if y.shape[axis] == 1):  # It can join either side.
        others = [*range(axis - 1, -1, -1), *range(axis + 1, rank)]
        kinds[axis] = kinds[next((at for at in others if y.shape[at] != 1), axis)]

    def rebuild(groups: Groups) -> Any:
        return build.like(y, *(_merged(build, x, groups) if x in tensors else x for x in operands))

    return _in_fewer_dims(build, y, kinds, rebuild)


@lowering("y := Expand(x, _)", portable=True)
def expand_in_fewer_dims(build: RuleBuilder, y: Operand, x: Operand) -> Result:
    """Neighbouring axes that all grow, or that all stay, become one."""
    old = aligned(x, len(y.shape))
    if not all(a == b or (a == 1 and isinstance(b, int)) for a, b in zip(old, y.shape)):
        return None

    def rebuild(groups: Groups) -> Any:
        grown = ([y.shape[at] for at in group if old[at] != y.shape[at]] for group in groups)
        return build.op("Expand", _merged(build, x, groups), shape=list(map(dims.product, grown)))

    return _in_fewer_dims(build, y, [a == b for a, b in zip(old, y.shape)], rebuild)


@lowering("y := Concatenation(*parts, axis=axis)")
def concat_in_fewer_dims(build: RuleBuilder, y: Operand, parts: Sequence[Any], axis: int) -> Result:
    """The axes before a Concat's axis become one, and so do those after it."""

    def make(groups: Groups, at: int) -> Any:
        return build.op("Concatenation", *(_merged(build, x, groups) for x in parts), axis=at)

    return _around(build, y, y, axis, make)


@lowering("y := Splitting(x, axis=axis)")
def split_in_fewer_dims(build: RuleBuilder, y: Operand, x: Operand, axis: int) -> Result:
    """The axes before a Split's axis become one, and so do those after it."""
    sizes = [part.shape[axis] for part in build.outputs(y)]

    def make(groups: Groups, at: int) -> Any:
        return build.op("Splitting", _merged(build, x, groups), axis=at, sizes=sizes)

    return _around(build, y, x, axis, make)


@lowering("y := Slicing(x, cuts=cuts)")
def slice_in_fewer_dims(build: RuleBuilder, y: Operand, x: Operand, cuts: dict[int, Any]) -> Result:
    """Neighbouring axes that a Slice takes whole become one."""

    def rebuild(groups: Groups) -> Any:
        moved = {groups.index([axis]): cut for axis, cut in cuts.items()}
        return build.op("Slicing", _merged(build, x, groups), cuts=moved)

    kinds = [axis if axis in cuts else -1 for axis in range(len(x.shape))]
    return _in_fewer_dims(build, y, kinds, rebuild) if cuts else None


@lowering("y := Lookup(x, indices, axis=axis)")
def gather_in_fewer_dims(
    build: RuleBuilder, y: Operand, x: Operand, indices: Operand, axis: int
) -> Result:
    """The axes before a Gather's axis become one, and so do those after it."""

    def make(groups: Groups, at: int) -> Any:
        return build.op("Lookup", _merged(build, x, groups), indices, axis=at)

    return _around(build, y, x, axis, make)


@lowering("y := (Softmax | LogSoftmax)(x, axis=axis)", exact=False)
def softmax_in_fewer_dims(build: RuleBuilder, y: Operand, x: Operand, axis: int) -> Result:
    """The axes before a Softmax's axis become one, and so do those after it."""

    def make(groups: Groups, at: int) -> Any:
        return build.like(y, _merged(build, x, groups), axis=at)

    return _around(build, y, x, axis % len(x.shape), make)


@lowering(
    "y := (ReduceSum | ReduceMean | ReduceMax | ReduceMin)(x, axes=axes, keepdims=_)", exact=False
)
def reduce_in_fewer_dims(build: RuleBuilder, y: Operand, x: Operand, axes: Any) -> Result:
    """Neighbouring axes that are all reduced, or all kept, become one."""
    kinds = [not axes or at in axes or at - len(x.shape) in axes for at in range(len(x.shape))]

    def rebuild(groups: Groups) -> Any:
        merged = [at for at, group in enumerate(groups) if kinds[group[0]]]
        return build.like(y, _merged(build, x, groups), axes=merged)

    return _in_fewer_dims(build, y, kinds, rebuild)


@lowering("y := MatMul(a, b)", portable=True, exact=False)
def matmul_in_fewer_dims(build: RuleBuilder, y: Operand, a: Operand, b: Operand) -> Result:
    """The batch axes of a MatMul become one."""
    if min(len(a.shape), len(b.shape)) < 2 or b.shape[:-2] not in ((), a.shape[:-2]):
        return None

    def rebuild(groups: Groups) -> Any:
        right = b if len(b.shape) == 2 else _merged(build, b, groups)
        return build.like(y, _merged(build, a, groups), right)

    return _in_fewer_dims(build, y, [*[0] * (len(y.shape) - 2), 1, 2], rebuild)


@lowering("y := View(Permutation(x, order=order)) | Permutation(x, order=order)")
def transpose_in_fewer_dims(build: RuleBuilder, y: Operand, x: Operand, order: Any) -> Result:
    """A Transpose → several, each of which exchanges two neighbouring blocks of axes"""
    batch = [0] if order and order[0] == 0 else []
    for apart in (batch, []):
        steps = _block_swaps(build, x, order, apart)
        if all(build.is_taken(each) and len(each.shape) < len(order) for each in steps):
            return _view(build, steps[-1] if steps else x, y.shape)
    return None


def _block_swaps(build: RuleBuilder, x: Operand, order: Sequence[int], apart: list[int]) -> Any:
    """Each in turn brings the next axes of `order` to their place. Dims of 1 are left out."""
    sizes, steps = x.shape, []
    wanted = [axis for axis in order if sizes[axis] != 1 and axis not in apart]
    now = sorted(wanted)
    for place, axis in enumerate(wanted):
        if (start := now.index(axis)) == place:
            continue
        end = start + 1
        while end < len(now) and now[end] == wanted[place + end - start]:
            end += 1
        blocks = [apart, now[:place], now[place:start], now[start:end], now[end:]]
        first = sum(map(bool, blocks[:2]))
        shape = [dims.product(sizes[each] for each in block) for block in blocks if block]
        swap = [*range(first), first + 1, first, *range(first + 2, len(shape))]
        steps.append(x := build.op("Permutation", _view(build, x, shape), order=swap))
        now[place:end] = [*now[start:end], *now[place:start]]
    return steps
