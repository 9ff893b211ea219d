"""Runs of views and transposes, and targets that can be constants."""

from collections.abc import Sequence

import numpy as np

from folder.folding.rewrites.engine import Change, Site, rule, with_role
from folder.ir.constants import InMemory
from folder.ir.dims import Dim
from folder.ir.facts import PLAIN, Elements, Shape
from folder.ir.nodes import Node, Value
from folder.ops import roles, shapes
from folder.ops.dialect import Ingredient, Recipe
from folder.ops.op import Op

_LOOKBACK = 4


def _order(site: Site, node: Node) -> Sequence[int] | None:
    role = site.role(node)
    order = site.ask(role.order, node) if isinstance(role, roles.Permutation) else None
    return order if order is not None and sorted(order) == list(range(len(order))) else None


def _viewed(site: Site, node: Node) -> Value | None:
    """The operand whose elements `node` returns in the same order, if there is one."""
    role = site.role(node)
    if not isinstance(role, roles.View | roles.Permutation) or len(node.outputs) != 1:
        return None
    x = node.inputs[0]
    if x is None or x.fact.layout != PLAIN or x.fact.kind != "tensor":
        return None
    if isinstance(role, roles.View):
        return x
    order, shape = _order(site, node), x.fact.shape
    if order is None or shape is None:
        return None
    moved = [axis for axis in order if shape[axis] != 1]
    return x if moved == sorted(moved) else None


@rule(with_role(roles.Permutation))
def compose_transposes(site: Site, node: Node, _: Op) -> Change | None:
    """transpose(transpose(x, p), q) = transpose(x, p[q]). The path to x gets shorter."""
    order, x = _order(site, node), node.inputs[0]
    if order is None or x is None:
        return None
    inner, source = _order(site, x.node) if site.is_free(x.node) else None, x
    if inner is not None and len(inner) == len(order):
        order, source = [inner[axis] for axis in order], x.node.inputs[0] or x
    if list(order) == sorted(order):
        return Change("the transposes cancel" if inner else "it changes nothing", result=source)
    recipe = site.dialect.transpose(source, order) if source is not x else None
    return recipe and Change("two transposes are one", {node: recipe})


@rule(lambda op: bool(op.role(roles.View) or op.role(roles.Permutation)))
def collapse_views(site: Site, node: Node, op: Op) -> Change | None:
    """view(view(x)) = view(x). The path to x gets shorter."""
    result = node.outputs[0].fact
    if result.shape is None or (x := _viewed(site, node)) is None:
        return None
    chain = [x]
    while len(chain) <= _LOOKBACK and site.is_free(chain[-1].node):
        if (earlier := _viewed(site, chain[-1].node)) is None:
            break
        chain.append(earlier)
    for source in reversed(chain):
        if source.fact.shape == result.shape:
            return Change("the shape comes back to what it was", result=source)
    is_reshape = op.role(roles.Reshape)
    if len(chain) == 1 or isinstance(result.content, Elements):
        return None
    for source in reversed(chain[1:]) if is_reshape or site.is_private(x) else ():
        recipe = site.dialect.reshape(source, result.shape)
        if recipe is None and is_reshape:
            recipe = site.dialect.reshape_like(node, source)
        if recipe:
            return Change("a run of views is one", {node: recipe})
    return None


@rule(with_role(roles.Reshape))
def fix_reshape_target(site: Site, node: Node, _: Op) -> Change | None:
    """Write the target with 0 and -1. One fewer target is computed."""
    if len(node.inputs) != 2:
        return None
    (x, target), shape = node.inputs, node.outputs[0].fact.shape
    if x is None or target is None or shape is None or not _is_computed(site, target):
        return None
    elements = shapes.vector(target.fact) or ()
    filled: list[Dim] = []
    if -1 in elements and site.dialect.refuses_rest_beside_zero(node):
        filled = [dim for dim, element in zip(shape, elements) if element != -1]
    recipe = site.dialect.reshape(x, shape, filled)
    return recipe and Change("its target is the same at every size", {node: recipe})


@rule(with_role(roles.Expand))
def fix_expand_target(site: Site, node: Node, _: Op) -> Change | None:
    """Write 1 for each dim that is kept. One fewer target is computed."""
    (x, target), shape = node.inputs, node.outputs[0].fact.shape
    if x is None or target is None or shape is None or x.fact.shape is None:
        return None
    before = (1,) * (len(shape) - len(x.fact.shape)) + x.fact.shape
    sizes = [1 if new == old else new for old, new in zip(before, shape)]
    if not _is_computed(site, target) or not all(isinstance(size, int) for size in sizes):
        return None
    constant = InMemory(np.array(sizes, target.fact.dtype))
    recipe = Recipe(node.op_type, [x, constant], node.attrs)
    return Change("its target is the same at every size", {node: recipe})


def _is_computed(site: Site, target: Value) -> bool:
    return not target.fact.known and not site.editor.is_kept(target.node)


@rule(lambda op: bool((role := op.role(roles.Elementwise)) and role.broadcasts))
def leave_broadcasting_to_the_op(site: Site, node: Node, _: Op) -> Change | None:
    """f(expand(x), y) = f(x, y), where y spreads x as far. The path to x gets shorter."""
    for operand in node.inputs:
        if operand is None or not operand.node.is_op or not site.dialect.broadcasts():
            continue
        if site.is_private(operand) and (unspread := _unspread(site, operand.node)):
            small, own = unspread
            others = (value and value.fact.shape for value in node.inputs if value is not operand)
            shape = shapes.broadcast(own, *others)
            if shape is not None and shape == node.outputs[0].fact.shape:
                operands = [small if value is operand else value for value in node.inputs]
                recipe = Recipe(node.op_type, operands, node.attrs)
                return Change("it broadcasts its operand by itself", {node: recipe})
    return None


def _unspread(site: Site, node: Node) -> tuple[Ingredient, Shape | None] | None:
    """What `node` broadcasts, and the shape of that."""
    role = site.role(node)
    if isinstance(role, roles.Fill):
        return InMemory(site.ask(role.value, node)), ()
    x = node.inputs[0] if isinstance(role, roles.Expand) else None
    return (x, x.fact.shape) if x else None
