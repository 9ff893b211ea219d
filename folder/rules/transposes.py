"""Moving transposes through the ops between them, until they cancel.

A region is a connected set of nodes that can all work in another layout. It is rewritten as a
whole, and only if fewer nodes are then left, so this ends.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from folder.ir.nodes import Node
from folder.ops import roles
from folder.ops.operand import NotKnown
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rewriting.scope import Scope
from folder.rules.layout import transposed_weight
from folder.rules.neighbors import (
    MOST_NEIGHBORS,
    is_a,
    is_elementwise,
    keyword,
    made_by,
    result_of,
    with_keywords,
)
from folder_kernels.dtypes import FLOAT16

Order: TypeAlias = tuple[int, ...]

_ALONG_AN_AXIS = (
    *("Concat", "Split", "Gather", "ArgMax", "ArgMin", "TopK", "LpNormalization"),
    *("tf.Split", "tf.SplitV"),
)
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
REDUCTIONS = (
    *(f"Reduce{name}" for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2")),
    *("ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"),
    *(f"tf.{name}" for name in ("Sum", "Mean", "Max", "Min", "Prod", "All", "Any")),
)
_OPERANDS_BY_AXIS = {"Tile": [1], "tf.Slice": [1, 2], "tf.Pad": [1], "tf.PadV2": [1]}
_OPERANDS_BY_AXIS |= {"tf.MirrorPad": [1]}
_BY_ROW = ("MatMul", "LayerNormalization", "RMSNormalization", "tf.Softmax", "tf.LogSoftmax")
_WITH_AXES = (
    *(*_ALONG_AN_AXIS, *_SOFTMAXES, *REDUCTIONS, *_OPERANDS_BY_AXIS, *_BY_ROW),
    *("Slice", "Pad", "Squeeze", "tf.StridedSlice"),
)
_TYPICAL_SIZE = 32
"""Of a dynamic dim, to weigh the data that transposes move."""
_MOST_BROADCAST_AXES = 5
"""TensorFlow has kernels for no more."""


class _Move(NamedTuple):
    """How a node works on transposed data."""

    data: Sequence[int]
    """The operands that are transposed."""
    rebuild: Callable[[list[Any]], tuple[Operand, ...]]
    """The new outputs, given all operands."""
    dropped: Sequence[int] = ()
    """The axes that the outputs lack. The region ends at such a node."""


@lru_cache(maxsize=256)
def _inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _then(first: Order, second: Order) -> Order:
    return tuple(first[axis] for axis in second)


def _is_identity(order: Order) -> bool:
    return list(order) == sorted(order)


def _order_of(b: Builder, y: Operand) -> Order | None:
    role = b.role(y, roles.Permutation)
    order: Order | None = role and b.ask(y, role.order)
    return order if order and y.fact.shape and not y.fact.known else None


def _move(b: Builder, y: Operand, order: Order) -> _Move | None:
    """None if the producer of `y` cannot work on operands that are transposed by `order`."""
    op, node, rank = b.producer(y), y.ref.node, len(order)
    if not op or y.fact.content is not None or len(node.outputs) > MOST_NEIGHBORS:
        return None
    if not (is_elementwise(b, y) or is_a(b, node, *_WITH_AXES)):
        return None
    if not (operands := b.operands(y)):
        return None
    if None in [each.fact.shape for each in (*node.inputs, *node.outputs) if each]:
        return None
    if op.role(roles.Elementwise):
        tensors = [at for at, x in enumerate(operands) if x and set(x.shape) - {1}]
        is_broadcast = len({operands[at].shape for at in tensors}) > 1
        if len(y.shape) != rank or (rank > _MOST_BROADCAST_AXES and is_broadcast):
            return None
        return _Move(tensors, lambda new: b.copy(y, *new))
    joined, window = op.role(roles.Concatenation), op.role(roles.Window)
    first = window.operand if window else 0
    data = range(len(operands))[joined.parts if joined else slice(first, first + 1)]
    if any(len(operands[at].shape) != rank for at in data):
        return None
    try:
        return _move_axes(b, y, order, data)
    except NotKnown:
        return None


def _move_axes(b: Builder, y: Operand, order: Order, data: range) -> _Move | None:
    node, rank, places = y.ref.node, len(order), _inverse(order)
    drops = len(y.shape) < rank

    def changed(dropped: Sequence[int] = (), **keywords: Any) -> _Move:
        rebuild = partial(with_keywords, b, y, **keywords)
        return _Move(data, rebuild, [axis % rank for axis in dropped] if drops else ())

    if is_a(b, node, "Gather"):
        table, indices, *_ = b.operands(y)
        if table.fact.known or len(indices.shape) > 1 or keyword(b, y, "batch_dims"):
            return None
        if table.dtype.hasobject:
            return None  # ONNX Runtime gathers strings rightly only on the last axis.
    if is_a(b, node, *_BY_ROW) and _needs_only_last_axis(b, y):
        return changed() if order[-1] == rank - 1 and not drops else None
    if is_a(b, node, *_SOFTMAXES) and b.dialect.default(node, b.producer(y), "axis") != -1:
        return None  # Before opset 13 they work on all axes from theirs on, by default from 1.
    if is_a(b, node, *_ALONG_AN_AXIS, *_SOFTMAXES):
        is_number = isinstance(axis := keyword(b, y, "axis"), int) and -rank <= axis < rank
        return changed([axis], axis=places[axis]) if is_number else None
    if is_a(b, node, "tf.Sum", "tf.Mean") and y.dtype == FLOAT16:
        return None  # Along an outer axis TensorFlow adds in float16, and a long sum stalls.
    if is_a(b, node, *REDUCTIONS, "Slice", "Pad", "Squeeze"):
        axes = keyword(b, y, "axes")
        if axes is None and is_a(b, node, "Slice"):
            axes = range(len(keyword(b, y, "starts")))
        if axes := [axes] if isinstance(axes, int) else axes:
            return changed(axes, axes=[places[axis] for axis in axes])
        if is_a(b, node, "Pad"):
            return changed(
                pads=np.reshape(keyword(b, y, "pads"), (2, -1))[:, order].ravel().tolist()
            )
        if is_a(b, node, *REDUCTIONS) and not y.shape:
            return changed(range(rank))
    if is_a(b, node, "tf.StridedSlice") and (cuts := b.ask(y, b.role(y, roles.Slicing).cuts)):
        cuts = {places[axis]: cut for axis, cut in cuts.items()}
        if all(isinstance(bound, int) for cut in cuts.values() for bound in cut):
            return _Move(data, lambda new: (b.add(b.dialect.sliced(new[0].ref, cuts)),))
    for name, positions in _OPERANDS_BY_AXIS.items():
        if is_a(b, node, name) and all(b.operands(y)[at].fact.constant for at in positions):
            return _Move(data, partial(_with_rows_permuted, b, y, positions, order))
    return None


def _needs_only_last_axis(b: Builder, y: Operand) -> bool:
    """Whether the producer of `y` works on each row by itself, and on no other axis."""
    x, *others = b.operands(y)
    if made_by(b, y, "MatMul"):
        is_plain = not any(b.dialect.attributes(y.ref.node).values())
        return is_plain and len(x.shape) > 2 and len(others[0].shape) == 2
    if made_by(b, y, "LayerNormalization", "RMSNormalization"):
        is_last = keyword(b, y, "axis") in (-1, len(x.shape) - 1)
        return is_last and all(len(each.shape) == 1 for each in others if each)
    return True


def _with_rows_permuted(
    b: Builder, y: Operand, positions: list[int], order: Order, operands: list[Any]
) -> tuple[Operand, ...]:
    for at in positions:
        operands[at] = b.constant(operands[at].value[list(order)])
    return b.copy(y, *operands)


def _is_variance(b: Builder, y: Operand) -> bool:
    """Runtimes fuse a spelt-out normalisation only on the last axes, so it must stay there."""
    if not made_by(b, y, "ReduceMean", "tf.Mean") or y.shape[-1:] != (1,):
        return False
    x = b.operands(y)[0]
    is_product = made_by(b, x, "Mul") and len(set(b.operands(x))) == 1
    return is_product or made_by(b, x, "Pow", "tf.Square", "tf.SquaredDifference")


def _size(x: Operand) -> int:
    return math.prod(dim if isinstance(dim, int) else _TYPICAL_SIZE for dim in x.shape)


class _Region:
    """The nodes around `seed` that can work on values that are transposed by `order`."""

    def __init__(self, b: Builder, seed: Operand, order: Order) -> None:
        self.b, self.order = b, order
        self.moves: dict[Node, _Move] = {}
        self.inputs: dict[Operand, None] = {}
        self.outputs: dict[Operand, Order] = {}
        """Each value that the region makes, and how its replacement is transposed."""
        self.has_normalization = False
        normalized = b.scope.index(_normalized)
        queue, seen = [seed.ref.node], {seed.ref.node}
        for node in queue:
            if (y := result_of(b, node)) and (move := _move(b, y, order)):
                self.moves[node] = move
                if (node, order) in normalized or _is_variance(b, y):
                    normalized.update((each, order) for each in self.moves)
                    self.has_normalization = True
                    return
                found = dict.fromkeys(n for n in self._add(node, move) if n not in seen)
                queue += found
                seen.update(found)
        self.inputs = {x: None for x in self.inputs if self.outputs.get(x) != order}

    def _add(self, node: Node, move: _Move) -> list[Node]:
        """Returns the neighbours that may join the region."""
        b, order = self.b, self.order
        operands = [b.operand(node.operands[at]) for at in move.data]
        operands = [x for x in dict.fromkeys(operands) if x not in self.inputs]
        self.inputs |= dict.fromkeys(operands)
        kept = _inverse(_inverse(tuple([axis for axis in order if axis not in move.dropped])))
        self.outputs |= dict.fromkeys(map(b.operand, node.outputs), kept)
        found = [] if move.dropped else list(b.scope.graph.successors(node))
        for x in (x for x in operands if len(x.shape) == len(order)):
            found.append(x.ref.node)
            if _order_of(b, x):  # It goes only if all of its readers are in the region.
                found += b.scope.graph.successors(x.ref.node)
        return found

    def _outside_readers(self, x: Operand) -> list[Node]:
        graph, moves = self.b.scope.graph, self.moves
        return [
            reader
            for reader, at in graph.uses_of(x.ref)
            if not (reader in moves and at in moves[reader].data)
        ]

    def _closing(self, y: Operand) -> tuple[dict[Operand, Order], bool]:
        """The transposes that read `y`, and whether anything else outside the region does."""
        b, found, others = self.b, {}, False
        for reader in self._outside_readers(y):
            if (t := result_of(b, reader)) and (order := _order_of(b, t)):
                found[t] = order
            else:
                others = True
        return found, others

    def is_profitable(self) -> bool:
        """Whether fewer transposes would be left, which move no more data."""
        b, order = self.b, self.order
        removed, added = list[Operand](), list[Operand]()
        for x in self.inputs:
            earlier = _order_of(b, x) if len(x.shape) == len(order) else None
            if x in self.outputs or (earlier and b.operands(x)[0] in self.outputs):
                return False
            if (
                earlier
                and not self._outside_readers(x)
                and not b.scope.graph.controlled(x.ref.node)
            ):
                removed.append(x)
            if not (x.fact.constant or (earlier and _is_identity(_then(earlier, order)))):
                added += [x] * (1 + (len(x.shape) < len(order)))
        for y, moved in self.outputs.items():
            if any(reader in self.moves for reader in self._outside_readers(y)):
                return False
            closing, has_others = self._closing(y)
            added += [y] * (has_others and not _is_identity(moved))
            removed += [t for t, later in closing.items() if later == moved]
        return len(added) < len(removed) and sum(map(_size, added)) <= sum(map(_size, removed))

    def rewritten(self) -> dict[Operand, Operand]:
        b, results = self.b, {}
        new = {x: self._entering(x) for x in self.inputs}
        for node in sorted(self.moves, key=lambda each: each.order):
            move, operands = self.moves[node], b.operands(b.operand(node.outputs[0]))
            given = [new[x] if at in move.data else x for at, x in enumerate(operands)]
            new |= zip(map(b.operand, node.outputs), move.rebuild(given), strict=True)
        # A node's outputs are replaced all together, or not at all.
        replaced = {y.ref.node for y in self.outputs if self._closing(y)[1]}
        for y, moved in self.outputs.items():
            for t, later in self._closing(y)[0].items():
                results[t] = self._transposed(new[y], _then(_inverse(moved), later), t)
            if y.ref.node in replaced:
                results[y] = self._transposed(new[y], _inverse(moved), y)
        return results

    def _entering(self, x: Operand) -> Operand:
        b, order = self.b, self.order
        if x.fact.constant:
            return transposed_weight(b, x, order)
        if len(x.shape) == len(order) and (earlier := _order_of(b, x)):
            return self._transposed(b.operands(x)[0], _then(earlier, order))
        return self._transposed(b.reshape(x, (1,) * (len(order) - len(x.shape)) + x.shape), order)

    def _transposed(self, x: Operand, order: Order, old: Operand | None = None) -> Operand:
        y: Operand = x if _is_identity(order) else self.b.op("Transpose", x, perm=order)
        return self.b.with_shape(y, old.shape) if old else y


def _normalized(_: Scope) -> set[tuple[Node, Order]]:
    """So that the readers of a value that many normalised regions share are not walked for each."""
    return set()


def _rejected(_: Scope) -> set[tuple[Node, Order]]:
    """So that a region is walked once in a round, and not once for each transpose around it."""
    return set()


@rule("role.Permutation()", exact=False, phase="late")
def cancel_transposes_across_ops(b: Builder) -> Result:
    """The nodes next to it work in the other layout, where transposes cancel."""
    if (order := _order_of(b, b.root)) is None:
        return None
    graph, rejected = b.scope.graph, b.scope.index(_rejected)
    seeds, after = [(b.operands(b.root)[0], order)], list(graph.successors(b.root.ref.node))
    back = _inverse(order)
    for reader in after:  # Unless all of them can move, the root stays.
        if (reader, back) in rejected or not ((y := result_of(b, reader)) and _move(b, y, back)):
            rejected.add((reader, back))
            break
    else:
        seeds += [(b.operand(reader.outputs[0]), back) for reader in after[:1]]
    for seed, moved in seeds:
        if (seed.ref.node, moved) not in rejected:
            region = _Region(b, seed, moved)
            rejected.update((node, moved) for node in region.moves)
            if not region.has_normalization and region.is_profitable():
                return region.rewritten()
    return None
