"""Layout propagation: moving transposes through the ops between them, until they cancel.

A region is a connected set of nodes whose role `Axes` lets them all work in another layout. It is
rewritten as a whole, and only if fewer transposes are then left, so the pass ends.
"""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from folder.ir.nodes import Node
from folder.ops import roles
from folder.ops.axes import Axes, AxisMap, Edits, Order, axis_map
from folder.ops.op import Op
from folder.ops.registry import lookup, role_of
from folder.passes.transposed_weights import transposed_weight
from folder.rewriting.api import Operand, RuleBuilder, rule
from folder.rewriting.scope import Scope
from folder.rewriting.search import Pass, Replacements
from folder.rules.views import unpacks_recurrence
from folder_kernels.dtypes import is_float

_TYPICAL_SIZE = 32
"""What a dynamic dim counts as, to weigh the data that transposes move."""
_MOST_OUTPUTS = 64
"""Each consumer of a wider Split would look at all of its outputs, which is quadratic."""
_MOST_BROADCAST_AXES = 5
"""TensorFlow has kernels for no more."""
_EXACT: tuple[Any, ...] = (roles.Elementwise, roles.Moves, roles.Padding, roles.Quantizer)
"""Ops with these roles combine no elements, so their bits do not depend on the layout."""


class _Move(NamedTuple):
    """How a node works on transposed data."""

    data: Sequence[int]
    """The operands that are transposed."""
    edits: Edits
    dropped: Sequence[int]
    """The axes that the outputs lack. The region ends at such a node."""
    exact: bool


@lru_cache(maxsize=256)
def _inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _then(first: Order, second: Order) -> Order:
    return tuple(first[axis] for axis in second)


def _is_identity(order: Order) -> bool:
    return list(order) == sorted(order)


def _leaves_alone(order: Order, x: Operand) -> bool:
    """Whether `order` moves only axes that `x` lacks, so that `x` broadcasts as before."""
    lacking = len(order) - len(x.shape)
    return order[lacking:] == tuple(range(lacking, len(order)))


def _size(x: Operand) -> int:
    return math.prod(dim if isinstance(dim, int) else _TYPICAL_SIZE for dim in x.shape)


class LayoutPropagation(Pass):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._rejected: set[tuple[Node, Order]] = set()
        """So that a region is walked once in a round, and not once for each transpose round it."""
        self.normalizing: set[tuple[Node, Order]] = set()
        """The nodes of regions that hold a normalisation, at which later walks stop at once."""
        self._moves: dict[Hashable, _Move | None] = {}
        """The answers of `_move_by_facts`, which are the same in each of a model's layers."""

    @rule("y := Permutation(x, order=order)", exact=False, group="transposes", portable=True)
    def cancel_transposes_across_ops(
        self, build: RuleBuilder, y: Operand, x: Operand, order: Order
    ) -> Replacements:
        """Transpose(Relu(Transpose(x))) → Relu(x), for any ops that can work in either layout"""
        if y.is_constant or not y.shape:
            return None
        seeds, back = [(x.ref.node, order)], _inverse(order)
        consumers = list(self.graph.successors(y.ref.node))
        for node in consumers:  # Unless all of them can move, this transpose stays.
            if (node, back) in self._rejected or not self.move(node, back):
                self._rejected.add((node, back))
                break
        else:
            seeds += [(node, back) for node in consumers[:1]]
        for seed in seeds:
            if seed not in self._rejected:
                region = _Region(self, build, *seed)
                self._rejected.update((node, region.order) for node in region.moves)
                if not region.has_normalization and region.is_profitable():
                    build.exact = all(move.exact for move in region.moves.values())
                    return region.rewritten()
        return None

    def result(self, node: Node) -> Operand | None:
        return self.scope.operand(node.outputs[0]) if node.is_op and node.outputs else None

    def move(self, node: Node, order: Order) -> _Move | None:
        """None if the node cannot work on operands that are transposed by `order`."""
        scope, y = self.scope, self.result(node)
        if not y or y.fact.content is not None or len(node.outputs) > _MOST_OUTPUTS:
            return None
        op = self.op(y) or self._quantizer(node)
        if not op or not (Axes in op.kinds or roles.Elementwise in op.kinds):
            return None
        scope.look_into(node)
        results = [each.fact for each in node.outputs]
        key = (op, scope.analyzer.attrs_key(node), *scope.facts(node), order, *results)
        if key not in self._moves:
            self._moves[key] = self._move_by_facts(y, op, order)
        move = self._moves[key]
        # The engine asks only about what follows the region, but a quantiser may lie within it.
        return None if move and not move.exact and scope.sensitivity.hazard(node.outputs) else move

    def _move_by_facts(self, y: Operand, op: Op, order: Order) -> _Move | None:
        rank = len(order)
        if any(each.fact.shape is None for each in y.ref.node.outputs) or len(y.shape) > rank:
            return None
        mapping = self.ask(y, lambda *facts, **attrs: axis_map(op, facts, attrs))
        if not (mapping and mapping.transposed and self._takes_rank(y, op, mapping, rank)):
            return None
        if (edits := mapping.transposed(order)) is None:
            return None
        exact = any(map(op.role, _EXACT)) or not is_float(self.operands(y)[0].fact.dtype)
        lacking = (axis for axis in range(rank) if mapping.becomes(mapping.data[0], axis) is None)
        return _Move(mapping.data, edits, list(lacking) if len(y.shape) < rank else [], exact)

    def _quantizer(self, node: Node) -> Op | None:
        """A quantiser is never folded, but it may change its layout."""
        op = lookup(node, self.graph.header)
        return (
            op if op and op.role(roles.Quantizer) and not self.scope.policy.is_kept(node) else None
        )

    def _takes_rank(self, y: Operand, op: Op, mapping: AxisMap, rank: int) -> bool:
        """Whether the node's data operands can all be transposed in this rank."""
        operands, role = self.operands(y), op.role(roles.Elementwise)
        data = [operands[at] for at in mapping.data]
        if role and any(mapping.data) and op.role(roles.Clamp) and not role.broadcasts:
            return False  # Clip's bounds must stay scalars.
        if len({x.shape for x in data}) > 1:
            if op.kernel == "power":
                return False  # ONNX Runtime multiplies or calls `pow`, by how it broadcasts.
            if mapping.broadcasts and rank > _MOST_BROADCAST_AXES:
                return False
        if all(at in mapping.broadcasts for at in mapping.data) and len(y.shape) == rank:
            return True
        return bool(data) and all(len(x.shape) == rank for x in data)

    def is_variance(self, y: Operand) -> bool:
        """Runtimes fuse a written-out normalisation only on the last axes, so it stays there."""
        if self._kernel(y) != "reduce" or y.shape[-1:] != (1,):
            return False
        kernel = self._kernel(x := self.operands(y)[0])
        is_square = kernel == "multiply" and len(set(self.operands(x))) == 1
        return is_square or kernel in ("square", "power")

    def _kernel(self, y: Operand) -> str | None:
        return op.kernel if (op := self.op(y)) else None


class _Region:
    """The nodes round `seed` that can work on values that are transposed by `order`."""

    def __init__(
        self, search: LayoutPropagation, build: RuleBuilder, seed: Node, order: Order
    ) -> None:
        self.search, self.graph, self.build, self.order = search, search.graph, build, order
        self.moves: dict[Node, _Move] = {}
        self.inputs: dict[Operand, None] = {}
        self.outputs: dict[Operand, Order] = {}
        """Each value that the region makes, and how its replacement is transposed."""
        self.has_normalization = False
        queue, seen = [seed], {seed}
        for node in queue:
            if (move := search.move(node, order)) and (y := search.result(node)):
                self.moves[node] = move
                if (node, order) in search.normalizing or search.is_variance(y):
                    search.normalizing.update((each, order) for each in self.moves)
                    self.has_normalization = True
                    return
                found = dict.fromkeys(n for n in self._add(y, move) if n not in seen)
                queue += found
                seen.update(found)
        self.inputs = {x: None for x in self.inputs if self.outputs.get(x) != order}

    def _add(self, y: Operand, move: _Move) -> list[Node]:
        """Returns the neighbours that may join the region."""
        search, order, node = self.search, self.order, y.ref.node
        operands = [search.scope.operand(node.operands[at]) for at in move.data]
        operands = [x for x in dict.fromkeys(operands) if x not in self.inputs]
        self.inputs |= dict.fromkeys(operands)
        kept = _inverse(_inverse(tuple([axis for axis in order if axis not in move.dropped])))
        self.outputs |= dict.fromkeys(search.outputs(y), kept)
        found = [] if move.dropped else list(self.graph.successors(node))
        for x in (x for x in operands if len(x.shape) == len(order)):
            found.append(x.ref.node)
            if self._order_of(x):  # That transpose goes only if all of its consumers move.
                found += self.graph.successors(x.ref.node)
        return found

    def _order_of(self, y: Operand) -> Order | None:
        """None unless `y` is a transpose that may be merged with another."""
        role = self.search.role(y, roles.Permutation)
        if not role or not y.fact.shape or y.is_constant or unpacks_recurrence(self.build, y):
            return None
        order = self.search.ask(y, role.order)
        return order and tuple(axis % len(order) for axis in order)

    def _outside_consumers(self, x: Operand) -> list[Node]:
        return [
            node
            for node, at in self.graph.uses_of(x.ref)
            if not (node in self.moves and at in self.moves[node].data)
        ]

    def _closing(self, y: Operand) -> tuple[dict[Operand, Order], bool]:
        """The transposes that consume `y`, and whether anything else outside the region does."""
        found, others = {}, False
        for node in self._outside_consumers(y):
            if (t := self.search.result(node)) and (order := self._order_of(t)):
                found[t] = order
            else:
                others = True
        return found, others

    def _touches_quantizer(self, x: Operand) -> bool:
        """Back ends fuse a quantiser with its neighbours, so no new transpose may come between."""
        nodes = [x.ref.node, *(consumer for consumer, _ in self.graph.uses_of(x.ref))]
        return any(role_of(node, self.graph.header, roles.Quantizer) for node in nodes)

    def is_profitable(self) -> bool:
        """Whether fewer transposes would be left, which move no more data."""
        order, removed, added = self.order, list[Operand](), list[Operand]()
        for x in self.inputs:
            earlier = self._order_of(x) if len(x.shape) == len(order) else None
            if x in self.outputs or (earlier and self.search.operands(x)[0] in self.outputs):
                return False
            if earlier and not (self._outside_consumers(x) or self.graph.controlled(x.ref.node)):
                removed.append(x)
            cancels = earlier and _is_identity(_then(earlier, order))
            if not (x.fact.constant or cancels or _leaves_alone(order, x)):
                added += [x] * (1 + (len(x.shape) < len(order)))
        for y, moved in self.outputs.items():
            if any(node in self.moves for node in self._outside_consumers(y)):
                return False
            closing, has_others = self._closing(y)
            added += [y] * (has_others and not _is_identity(moved))
            removed += [t for t, later in closing.items() if later == moved]
        if len(added) >= len(removed) or sum(map(_size, added)) > sum(map(_size, removed)):
            return False
        return not any(map(self._touches_quantizer, added))

    def rewritten(self) -> dict[Operand, Operand]:
        search, results = self.search, {}
        new = {x: self._entering(x) for x in self.inputs}
        for node in sorted(self.moves, key=lambda each: each.order):
            move, y = self.moves[node], search.scope.operand(node.outputs[0])
            given = [new[x] if at in move.data else x for at, x in enumerate(search.operands(y))]
            new |= zip(search.outputs(y), self._rebuilt(y, given, move.edits), strict=True)
        # A node's outputs are replaced all together, or not at all.
        replaced = {y.ref.node for y in self.outputs if self._closing(y)[1]}
        for y, moved in self.outputs.items():
            for t, later in self._closing(y)[0].items():
                results[t] = self._transposed(new[y], _then(_inverse(moved), later), t)
            if y.ref.node in replaced:
                results[y] = self._transposed(new[y], _inverse(moved), y)
        return results

    def _rebuilt(self, y: Operand, operands: list[Any], edits: Edits) -> tuple[Operand, ...]:
        """The node of `y` on these operands. An edit may name an operand by its keyword."""
        node, attrs = y.ref.node, {}
        places = self.search.scope.dialect.operand_keywords(node.domain, node.op_type, node.version)
        for key, value in edits.items():
            at = places.get(key, key) if isinstance(key, str) else key
            if isinstance(at, str):
                attrs[at] = value
            else:
                operands += [None] * (at + 1 - len(operands))
                dtype = (operands[at] or operands[1]).dtype  # A node's indices have one type.
                operands[at] = self.build.constant(np.array(value, dtype))
        return self.build.copy(y, *operands, **attrs)

    def _entering(self, x: Operand) -> Operand:
        order = self.order
        if x.fact.constant:
            return transposed_weight(self.search.scope, self.build, x, order)
        if _leaves_alone(order, x):
            return x
        if len(x.shape) == len(order) and (earlier := self._order_of(x)):
            return self._transposed(self.search.operands(x)[0], _then(earlier, order))
        shape = (1,) * (len(order) - len(x.shape)) + x.shape
        return self._transposed(self.build.op("View", x, shape=shape), order)

    def _transposed(self, x: Operand, order: Order, old: Operand | None = None) -> Operand:
        y: Operand = self.build.op("Permutation", x, order=order)
        return self.build.with_shape(y, old.shape) if old else y
