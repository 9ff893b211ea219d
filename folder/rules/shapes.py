"""Computed shapes that can be constants, and taking the others from their cheapest source."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from folder.ir.dims import Dim, Expr
from folder.ir.facts import Elements, Fact
from folder.ir.nodes import Node, Value
from folder.ops import shapes
from folder.ops.dialect import Unspellable
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rewriting.scope import Scope

_CANDIDATES = 64
_COUNTED = 32


@rule("role.Reshape(x, target)")
def fix_reshape_target(b: Builder, x: Operand, target: Operand) -> Result:
    """Its target is the same at every size, written with 0 and -1."""
    if not _is_computed(b, target):
        return None
    elements, shape, filled = shapes.vector(target.fact) or (), b.root.shape, list[Dim]()
    if -1 in elements and b.dialect.refuses_rest_beside_zero(b.root.ref.node):
        filled = [dim for dim, element in zip(shape, elements) if element != -1]
    return b.reshape(x, shape, filled)


@rule("role.Expand(x, target)")
def fix_expand_target(b: Builder, x: Operand, target: Operand) -> Result:
    """Its target is the same at every size, written with 1 for each dim that is kept."""
    before = (1,) * (len(b.root.shape) - len(x.shape)) + x.shape
    sizes = [1 if new == old else new for old, new in zip(before, b.root.shape)]
    if not _is_computed(b, target) or not all(isinstance(size, int) for size in sizes):
        return None
    return b.like(b.root, x, b.constant(np.array(sizes, target.dtype), name="shape"))


@rule("tf.Slice(x, begin, size)")
def fix_slice_size(b: Builder, x: Operand, begin: Operand, size: Operand) -> Result:
    """Its size is the same at every size of its operand, written with -1 for the rest."""
    starts, lengths = shapes.vector(begin.fact), size.fact.content
    if starts is None or not isinstance(lengths, Elements):
        return None
    for dim, start, length in zip(x.shape, starts, lengths, strict=True):
        if not isinstance(length, int) and (start is None or length != dim - start):
            return None
    fixed = np.array([each if isinstance(each, int) else -1 for each in lengths], size.dtype)
    return b.like(b.root, x, begin, b.constant(fixed, name="size"))


def _is_computed(b: Builder, target: Operand) -> bool:
    return not target.ref.fact.known and not b.scope.policy.is_kept(target.ref.node)


def _is_symbolic(x: Fact) -> bool:
    return isinstance(x.content, Elements) and None not in x.content


@rule("role.Role()", phase="late", when=_is_symbolic)
def take_from_cheapest_source(b: Builder) -> Result:
    """Its elements have a source that frees other nodes."""
    node = b.root.ref.node
    if len(node.outputs) > 1 or node.bodies or b.scope.is_anchored(node):
        return None
    if not any(x and x.node.is_op and b.scope.has_single_use(x) for x in node.inputs):
        return None
    best, most, waited_for = None, 0, b.scope.waited_for([node])
    for new in _spellings(b, b.root):
        needed = {x.node for x in new.inputs if x} | waited_for
        dead = b.scope.dead_after([node], needed, _COUNTED)
        if (freed := sum(each.is_op for each, _ in dead)) > most:
            best, most = new, freed
    return best and b.add(best)


class _Sources:
    """The earliest values that hold a symbolic integer: among their elements, or their dims."""

    def __init__(self, scope: Scope) -> None:
        self.graph = scope.graph
        self._by_element: dict[Dim, list[Value]] = {}
        self._by_dim: dict[Dim, dict[object, Value]] = {}
        for node in scope.graph.nodes():
            if node.is_constant or not scope.is_shareable(node):
                continue
            for value in node.outputs:
                fact = value.fact
                if isinstance(fact.content, Elements) and fact.rank == 1 and value.name:
                    for element in set(fact.content):
                        if isinstance(element, Expr):
                            self._by_element.setdefault(element, []).append(value)
                elif fact.shape and value.name and fact.kind == "tensor":
                    for dim in fact.shape:
                        if isinstance(dim, Expr):
                            self._by_dim.setdefault(dim, {}).setdefault(fact.shape, value)

    def vectors(self, element: Dim, like: Value) -> list[Value]:
        found = self._usable(self._by_element.get(element, [])[:_CANDIDATES], like.node)
        typed = (x for x in found if x.fact.has_dtype(like.fact.dtype))
        return [x for x in typed if isinstance(x.fact.content, Elements)]

    def tensors(self, dim: Dim, before: Node) -> list[Value]:
        return self._usable(
            itertools.islice(self._by_dim.get(dim, {}).values(), _CANDIDATES), before
        )

    def _usable(self, values: Iterable[Value], before: Node) -> list[Value]:
        return [v for v in values if v.node in self.graph and v.node.order < before.order]


def _spellings(b: Builder, y: Operand) -> Iterator[Node]:
    """Single nodes that give the elements of `y`."""
    sources, wanted = b.scope.index(_Sources), tuple(y.fact.content)
    symbol = next(element for element in wanted if isinstance(element, Expr))
    for vector in sources.vectors(symbol, y.ref):
        if set(wanted) <= set(have := vector.fact.content):
            positions = np.array([have.index(element) for element in wanted])
            positions = positions.reshape(cast(tuple[int, ...], y.shape))
            yield from _node(b, "Gather", [vector, b.constant(positions, name="indices").ref])
    if len(y.shape) != 1:
        return
    for tensor in sources.tensors(symbol, y.ref.node):
        dims = tensor.fact.shape or ()
        for start in range(len(dims) - len(wanted) + 1):
            if dims[start : start + len(wanted)] == wanted:
                with suppress(Unspellable):
                    axes = range(start, start + len(wanted))
                    yield from filter(None, [b.dialect.dims_of(tensor, axes, y.dtype)])
    if parts := _parts(b, y, sources):
        yield from _node(b, "Concat", parts)


def _node(b: Builder, op_type: str, operands: Sequence[Value]) -> Iterator[Node]:
    """Without inferring its facts, since most are only weighed."""
    with suppress(Unspellable):
        yield b.dialect.node(b.dialect.translations(op_type)[0], operands, {"axis": 0})


def _parts(b: Builder, y: Operand, sources: _Sources) -> list[Value] | None:
    """Constants and existing vectors that join to `y`, the longest and earliest first."""
    rest: tuple[Any, ...] = tuple(y.fact.content)
    parts, operands = list[Value](), y.ref.node.inputs
    while rest:
        if numbers := tuple(itertools.takewhile(lambda element: isinstance(element, int), rest)):
            parts.append(b.constant(np.array(numbers, y.dtype), name="sizes").ref)
            rest = rest[len(numbers) :]
            continue
        vectors = sources.vectors(rest[0], y.ref)
        fitting = [x for x in vectors if rest[: len(x.fact.content)] == x.fact.content]
        if not fitting:
            return None
        shared = [x for x in fitting if not (x in operands and b.scope.has_single_use(x))]
        parts.append(longest := max(shared or fitting, key=lambda x: len(x.fact.content)))
        rest = rest[len(longest.fact.content) :]
    return parts if len(parts) > 1 else None
