"""Runs of views and transposes, and broadcasts that their readers would do anyway."""

from collections.abc import Sequence

import numpy as np

from folder.ir.constants import InMemory
from folder.ir.facts import PLAIN, Elements
from folder.ops import roles, shapes
from folder.ops.op import Op
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rules.neighbors import rebroadcast

_LOOKBACK = 4
_TRANSPOSE = Op(
    "",
    "Transpose",
    lambda *_: [],
    lambda k, x, order: k.transpose(x, order.tolist()),
    kernel="copy",
)


@rule("Transpose(x, perm=p)")
def drop_idle_transpose(b: Builder, x: Operand, p: Sequence[int] | None) -> Result:
    """It moves no dim, or only dims of size 1 among themselves."""
    is_sorted = p is not None and list(p) == list(range(len(p)))
    return x if is_sorted or (x.shape == b.root.shape and viewed(b, b.root)) else None


@rule("Transpose(Transpose(x, perm=p), perm=q)", shares=True)
def compose_transposes(b: Builder, x: Operand, p: Sequence[int], q: Sequence[int]) -> Result:
    """Two transposes are one, or none."""
    if p is None or q is None or len(p) != len(q):
        return None
    order = [p[axis] % len(p) for axis in q]
    return x if order == sorted(order) else b.op("Transpose", x, perm=order)


@rule("(role.View | role.Permutation)((role.View | role.Permutation)(_))", shares=True)
def collapse_views(b: Builder) -> Result:
    """A run of views is one, or none."""
    result, chain = b.root, [b.root]
    while len(chain) <= _LOOKBACK + 1 and (earlier := viewed(b, chain[-1])):
        chain.append(earlier)
    for source in reversed(chain[1:]):
        if source.fact.shape == result.shape:
            return source
    is_reshape = b.role(result, roles.Reshape)
    if len(chain) <= 2 or isinstance(result.fact.content, Elements):
        return None
    for source in reversed(chain[2:]) if is_reshape or b.has_single_use(chain[1]) else ():
        node = b.dialect.reshape(source.ref, result.shape)
        if node is None and is_reshape:
            node = b.dialect.reshape_like(result.ref.node, source.ref)
        if node:
            return b.with_shape(b.add(node), result.shape)
    return None


def viewed(b: Builder, y: Operand) -> Operand | None:
    """The operand whose elements `y` has in the same order, if there is one."""
    role = b.role(y, roles.View) or b.role(y, roles.Permutation)
    if role is None or len(y.ref.node.outputs) != 1:
        return None
    x: Operand | None = b.operands(y)[0]
    if x is None or x.layout != PLAIN or x.fact.kind != "tensor":
        return None
    if isinstance(role, roles.View):
        return x
    order, shape = b.ask(y, role.order), x.fact.shape
    if order is None or shape is None:
        return None
    moved = [axis for axis in order if shape[axis] != 1]
    return x if moved == sorted(moved) else None


def transposed_weight(b: Builder, weight: Operand, order: Sequence[int]) -> Operand:
    """A constant, broadcast to the rank of `order` and transposed when it is written."""
    constant = weight.fact.content
    padded = constant.reshaped((1,) * (len(order) - len(constant.shape)) + constant.shape)
    like = constant.reshaped(tuple(padded.shape[axis] for axis in order))
    operands = [padded, InMemory(np.array(order))]
    return b.weight(b.scope.analyzer.computer.derive(_TRANSPOSE, operands, like), weight)


_SPREAD = "(role.Expand | role.Fill)()"


@rule(
    f"role.Elementwise(x := {_SPREAD}) | role.Elementwise(_, x := {_SPREAD})"
    f" | role.Elementwise(_, _, x := {_SPREAD})"
)
def leave_broadcasting_to_reader(b: Builder, x: Operand) -> Result:
    """It broadcasts its operand by itself."""
    if not (b.role(b.root, roles.Elementwise).broadcasts and b.dialect.broadcasts()):
        return None
    if not b.has_single_use(x):
        return None
    fill = b.role(x, roles.Fill)
    small = b.constant(b.ask(x, fill.value)) if fill else b.operands(x)[0]
    operands = [small if each == x else each for each in b.operands(b.root)]
    fits = shapes.broadcast(*(each.shape for each in operands)) == b.root.shape
    return rebroadcast(b, b.root, operands) if fits else None
