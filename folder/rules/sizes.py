"""Arithmetic on sizes that takes scalars out of vectors, only to make vectors of the results."""

import numpy as np

from folder.ir.nodes import Node
from folder.ops import roles
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rewriting.scope import Scope
from folder.rules.pieces import piece_of


class _Seen(set[Node]):
    """The scalars that a round has looked at. The first view of a region answers for all."""

    def __init__(self, scope: Scope) -> None:
        super().__init__()


@rule("role.View(x)", phase="late", when=lambda y: y.shape == (1,))
def compute_on_vectors(b: Builder, x: Operand) -> Result:
    """The scalar arithmetic before it can be done on vectors of one element, with fewer views."""
    if x.shape != () or not b.dialect.broadcasts():
        return None
    region, graph = _region(b, x), b.scope.graph
    scalars = dict[Node, Operand]()
    for y in region:
        is_source = not b.role(y, roles.Elementwise)
        if is_source or any(each.ref.node in scalars for each in b.operands(y)):
            scalars[y.ref.node] = y
    views, needed, saved = dict[Operand, Operand](), list[Operand](), 0
    for node, y in scalars.items():
        readers = [reader for reader in graph.successors(node) if reader not in scalars]
        own = [view for reader in readers if (view := _as_vector(b, reader, y))]
        views |= dict.fromkeys(own, y)
        is_needed, is_view = len(own) < len(readers), bool(b.role(y, roles.View))
        needed += [y] * (is_needed and not is_view)
        saved += len(own) + is_view - is_needed
    if saved <= 0 or b.root not in views:
        return None
    vectors = dict[Operand, Operand]()
    for y in scalars.values():
        vector = _vector(b, y, vectors)
        vectors[y] = vectors[views[vector]] if vector in views else vector
    results = {view: vectors[y] for view, y in views.items()}
    return results | {y: b.reshape(vectors[y], ()) for y in needed}


def _region(b: Builder, start: Operand) -> list[Operand]:
    """The scalars that are connected to `start` by elementwise ops, operands first."""
    seen, found, stack = b.scope.index(_Seen), list[Operand](), [start.ref.node]
    while stack:
        if (node := stack.pop()) in seen or len(node.outputs) != 1:
            continue
        y = b.operand(node.outputs[0])
        if y.fact.shape != () or y.fact.known or not b.producer(y) or b.scope.is_anchored(node):
            continue
        seen.add(node)
        role = b.role(y, roles.Elementwise)
        if role and (role.broadcasts or len(node.inputs) == 1):
            stack += b.scope.graph.predecessors(node)
        elif not _is_element(b, y):
            continue
        found.append(y)
        stack += b.scope.graph.successors(node)
    return sorted(found, key=lambda y: y.ref.node.order)


def _is_element(b: Builder, y: Operand) -> bool:
    """Whether the scalar is taken from a vector by one node."""
    if b.role(y, roles.View):
        return bool(b.operands(y)[0].fact.shape == (1,))
    return piece_of(b, y) is not None


def _as_vector(b: Builder, reader: Node, x: Operand) -> Operand | None:
    y: Operand | None = b.operand(reader.outputs[0]) if reader.outputs else None
    is_view = y and y.fact.shape == (1,) and b.role(y, roles.View) and b.operands(y)[0] == x
    return y if is_view else None


def _vector(b: Builder, y: Operand, vectors: dict[Operand, Operand]) -> Operand:
    x, *rest = operands = b.operands(y)
    if b.role(y, roles.Elementwise):
        return b.like(y, *(vectors.get(each, each) for each in operands))
    if b.role(y, roles.View):
        return x
    return b.like(y, x, b.constant(np.reshape(rest[0].value, 1), name="indices"), *rest[1:])
