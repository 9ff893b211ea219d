"""What looks as if it could be simplified, and sometimes can."""

from dataclasses import replace

import ml_dtypes
import numpy as np
from onnx import NodeProto

from folder.testing.draft import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT64,
    SINGLE,
    WIDE,
    Draft,
    Tensor,
    broadcast,
    code,
    is_static,
    replaced,
)
from folder.testing.spreads import UNIT, Spread, need
from folder.testing.steps import shape_chains
from folder.testing.steps.arithmetic import combine
from folder.testing.steps.catalog import STEPS, step, take

_ON_LARGE_VALUES = {"Transpose", "Identity", "Cast", "Add", "Mul", "Neg", "Slice", "ReduceSum"}


@step("Add Sub Mul", 2)
def neutral(d: Draft, op: str) -> None:
    """x + 0 and x * 1, but also x * 0, 0 - x, x - x, and a 1 that broadcasts x."""
    x = d.pick(WIDE)
    dims = d.one_of([], d.narrowed(x.dims), [*d.fixed(d.between(1, 2)), *d.narrowed(x.dims)])
    y = x if d.chance(0.15) else d.leaf(x.dtype, dims, [d.one_of(0, 1)], constant=1)
    combine(d, op, *d.one_of((x, y), (y, x)))


@step("Div")
def signed_zeros(d: Draft, op: str) -> None:
    """0.0 and -0.0 are equal, but are not the same weight."""
    x = d.pick(FLOATS, exact=True)
    for zero in (0.0, -0.0):
        y = d.constant([zero], x.dtype)
        d.op(op, x, y, shapes=broadcast(x, y), spread=Spread(0, special=True))


@step("Log")
def tiny_epsilon(d: Draft, op: str) -> None:
    x = d.op("Abs", d.pick(FLOATS, exact=True, tame=True))
    [shifted] = d.node("Add", x, d.constant(1e-9, x.dtype))
    d.result(d.node(op, shifted)[0], x.dtype, x.shapes, x.spread.through(0, 21))


@step("Cast")
def lossy_round_trip(d: Draft, op: str) -> None:
    need(FLOAT16 in d.model.dtypes)
    x = d.leaf(d.dtype(SINGLE), [d.dim()], [1.004, 3.14159, -1000.7, 0.1])
    narrow = d.one_of(FLOAT16, np.dtype(ml_dtypes.bfloat16)) if d.opset >= 13 else FLOAT16
    [name] = d.node(op, *d.node(op, x, to=code(narrow)), to=code(FLOAT32))
    d.result(name, FLOAT32, x.shapes, Spread(1004, 0))


@step("Identity", 6)
def twin(d: Draft, op: str) -> None:
    """A node or a constant for the second time."""
    makers = {node.output[0]: node for node in d.nodes if len(node.output) == 1}
    x = d.find(lambda x: x.name in makers or x.name.startswith("w"))
    if x and x.name in makers:
        node = NodeProto()
        node.CopyFrom(makers[x.name])
        node.output[0] = d.name()
        d.nodes.append(node)
        d.offer(replace(x, name=node.output[0], tag=x.tag + 1))
    elif x and x.known:
        d.op(op, d.offer(d.constant(x.known[0])))
    need(x)


@step("Identity", 3)
def exported(d: Draft, op: str) -> None:
    """An output that is also read, or is an input or a constant."""
    d.exported.append(d.pick())


@step("Shape", 2)
def stale_annotation(d: Draft, op: str) -> None:
    """The dims were made dynamic by hand, and an annotation still has the old sizes."""
    x = d.pick(WIDE, fits=lambda x: x.name.startswith("x") and not all(map(is_static, x.dims)))
    need(not d.depth)
    hidden = replace(x, name=d.node("Neg", x)[0])
    d.annotations.append(hidden.info(x.shapes[0]))
    shape_chains.shape_of(d, hidden)


@step("ConstantOfShape Expand")
def blow_up(d: Draft, op: str) -> None:
    """A few bytes that describe more than the growth budget."""
    dtype, shape = d.dtype(FLOATS), [d.between(60, 90), 90]
    if op == "Expand":
        x = d.op(op, d.leaf(dtype, d.fixed(90), constant=1), dims=d.fixed(*shape), shape=shape)
    else:
        x = d.result(d.node(op, input=shape)[0], FLOAT32, d.shapes(d.fixed(*shape)), UNIT)
    d.pool.remove(x)  # Other steps would be slow on it.
    d.exported.append(x)


@step("Tile", 3)
def large_values(d: Draft, op: str) -> None:
    """Other steps work on a constant that is large enough to be computed late, and not stored."""
    first, small = len(d.pool), d.constant(d.array(d.dtype(WIDE), (3, 4), [-1, 0, 1, 2]))
    d.op(op, small, d.constant([20, 20], INT64), dims=d.fixed(60, 80))
    names = [name for name, each in STEPS.items() if each.op in _ON_LARGE_VALUES]
    for _ in range(d.between(1, 3)):
        take(d, d.one_of(*names))
    for x in [x for x in d.pool[first:] if x.size > 1000]:
        d.pool.remove(x)  # The remaining steps would be slow on it.
        if x.filled and d.chance(0.7):
            axis = x.dims.index(max(x.dims))
            d.op("Gather", x, d.constant(0, INT64), dims=replaced(x.dims, axis), axis=axis)


def _draw(d: Draft, op: str, like: Tensor) -> str:
    if op == "Dropout":
        return d.node(op, like, ratio=np.array(0.5, FLOAT32), training_mode=np.array(True))[0]
    return (d.node(op, like) if "Like" in op else d.node(op, shape=list(like.shapes[0])))[0]


@step("RandomUniform RandomNormal RandomUniformLike RandomNormalLike Dropout")
def two_draws(d: Draft, op: str) -> None:
    """Only whether they differ is seen, which is all but certain, so runtimes can be compared."""
    need(d.opset < 22 or op == "Dropout")  # ONNX Runtime has no kernels for the later versions.
    like = d.constant(np.ones(64), d.dtype(SINGLE))
    [gap] = d.node("Sub", _draw(d, op, like), _draw(d, op, like))
    [total] = d.node("ReduceL1", gap, keepdims=0)
    d.result(d.node("Greater", total, d.constant(0, FLOAT32))[0], BOOL, d.shapes([]), UNIT)
