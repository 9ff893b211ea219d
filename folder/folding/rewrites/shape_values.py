"""Computing each shape expression from its cheapest source.

These rules run late, when the expressions that nothing needs have gone. Each makes one node into
another and frees at least one of its operands, so the number of nodes falls.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from folder.folding.rewrites.engine import Change, Site, rule
from folder.ir.constants import InMemory
from folder.ir.dims import Dim, Expr
from folder.ir.facts import Elements
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.dialect import Ingredient, Recipe
from folder.ops.op import Op

_CANDIDATES = 8


class Sources:
    """The earliest values that hold a symbolic integer: among their elements, or their dims."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self._by_element: dict[Dim, list[Value]] = {}
        self._by_dim: dict[Dim, dict[object, Value]] = {}
        for node in site.graph.nodes():
            if node.is_constant or not site.editor.is_shareable(node):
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

    def vectors(self, element: Dim, before: Node) -> list[Value]:
        return self._usable(self._by_element.get(element, [])[: 8 * _CANDIDATES], before)

    def tensors(self, dim: Dim, before: Node) -> list[Value]:
        found = itertools.islice(self._by_dim.get(dim, {}).values(), 8 * _CANDIDATES)
        return self._usable(found, before)

    def _usable(self, values: Iterable[Value], before: Node) -> list[Value]:
        graph = self.site.graph
        return [v for v in values if v.node in graph and v.node.order < before.order]


@rule(lambda op: op.trace is not None or bool(op.role(roles.ShapeOf)), late=True)
def take_from_the_cheapest_source(site: Site, node: Node, _: Op) -> Change | None:
    value = node.outputs[0]
    content = value.fact.content
    if len(node.outputs) > 1 or not isinstance(content, Elements) or None in content:
        return None
    if site.editor.is_anchored(node):
        return None
    best, most = None, 0
    for recipe in _recipes(site, node, value):
        if (freed := site.freed_by(node, recipe)) > most:
            best, most = recipe, freed
    return best and Change("its elements have a cheaper source", {node: best})


def _recipes(site: Site, node: Node, value: Value) -> Iterator[Recipe]:
    sources, dialect = site.index(Sources), site.dialect
    wanted, shape = tuple(value.fact.content), value.fact.static_shape
    symbol = next(element for element in wanted if isinstance(element, Expr))
    for vector in sources.vectors(symbol, node):
        have = vector.fact.content
        if (
            isinstance(have, Elements)
            and vector.fact.has_dtype(value.fact.dtype)
            and set(wanted) <= set(have)
        ):
            positions = np.array([have.index(element) for element in wanted], np.int64)
            if recipe := dialect.pick(vector, InMemory(positions.reshape(shape))):
                yield recipe
    if value.fact.rank != 1:
        return
    for tensor in sources.tensors(symbol, node):
        dims = tensor.fact.shape or ()
        for start in range(len(dims) - len(wanted) + 1):
            axes = range(start, start + len(wanted))
            if dims[start : axes.stop] == wanted and (
                recipe := dialect.dims_of(tensor, axes, value)
            ):
                yield recipe
    if (parts := _parts(site, node, value)) and (recipe := dialect.concat(parts, value)):
        yield recipe


def _parts(site: Site, node: Node, value: Value) -> list[Ingredient] | None:
    """Constants and existing vectors that join to `value`, the longest and earliest first."""
    rest, parts = tuple(value.fact.content), list[Ingredient]()
    while rest:
        if numbers := tuple(itertools.takewhile(lambda element: isinstance(element, int), rest)):
            parts.append(InMemory(np.array(numbers, value.fact.dtype)))
            rest = rest[len(numbers) :]
            continue
        fitting = [
            vector
            for vector in site.index(Sources).vectors(rest[0], node)
            if isinstance(content := vector.fact.content, Elements)
            and vector.fact.has_dtype(value.fact.dtype)
            and rest[: len(content)] == content
        ]
        if not fitting:
            return None
        shared = [vector for vector in fitting if not site.dies_with(node, vector)] or fitting
        parts.append(longest := max(shared, key=lambda vector: len(vector.fact.content)))
        rest = rest[len(longest.fact.content) :]
    return parts if len(parts) > 1 else None
