"""An If whose branches differ in rank, as PyTorch exports `squeeze`.

A reader that refuses one rank proves which branch is taken. One that accepts both, or that may not
run, proves nothing.
"""

import math
from dataclasses import replace

from folder.testing.draft import BOOL, SINGLE, Draft, Shape, Size, Tensor, replaced
from folder.testing.spreads import need
from folder.testing.steps import shape_chains
from folder.testing.steps.catalog import step
from folder.testing.steps.control import as_graph


def _squeezed_if_one(d: Draft, x: Tensor, axis: int) -> tuple[str, list[Shape]]:
    then, otherwise = Draft(d.model, d), Draft(d.model, d)
    squeezed = then.op("Squeeze", x, dims=replaced(x.dims, axis), axes=[axis])
    bodies = as_graph(then, [], [squeezed]), as_graph(otherwise, [], [x])
    for body in bodies:
        body.output[0].type.tensor_type.ClearField("shape")
    [is_one] = d.node("Equal", shape_chains.dim_of(d, x, axis), d.constant([1]))
    [name] = d.node("If", is_one, then_branch=bodies[0], else_branch=bodies[1])
    return name, [
        short if full[axis] == 1 else full for short, full in zip(squeezed.shapes, x.shapes)
    ]


def _read(d: Draft, like: Tensor, shapes: list[Shape]) -> Tensor:
    """Read `like`, which has these shapes, in a way that all of them allow. Gives a vector."""
    ranks, sizes = set(map(len, shapes)), [math.prod(shape) for shape in shapes]
    op = d.one_of("Transpose", "Gather", "Flatten", "Concat", "Unsqueeze", "Add")
    if op == "Transpose":
        need(len(ranks) == 1 and min(ranks))
        [name] = d.node(op, like, perm=d.shuffled(min(ranks)))
    elif op == "Gather":
        axis = d.one_of(-1, min(ranks) - 1)
        need(min(ranks))
        sizes = [size // shape[axis] for size, shape in zip(sizes, shapes)]
        [name] = d.node(op, like, d.constant(0), axis=axis)
    elif op == "Concat":
        need(min(ranks))
        sizes = [2 * size for size in sizes]
        [name] = d.node(op, like, like, axis=min(ranks) - 1)
    elif op == "Add":
        [name] = d.node(op, like, d.constant([[0]], like.dtype))
    else:
        [name] = d.node(
            op, like, **{"axis": min(ranks)} if op == "Flatten" else {"axes": [min(ranks)]}
        )
    return d.op("Reshape", replace(like, name=name), dims=[tuple(sizes)], shape=[-1])


@step("If", 4, nests=True)
def uncertain_rank(d: Draft, op: str) -> None:
    need(d.opset >= 11 and d.model.sizes and not d.closed)
    feeds = range(d.model.feeds)
    # The input does not declare this dim, even where every feed has the same size.
    size: Size = d.one_of(*d.fixed(1, 2), tuple(1 + feed % 2 for feed in feeds))
    dims = [d.dim(filled=True) for _ in range(d.between(0, 2))]
    dims.insert(axis := d.between(0, len(dims)), size)
    x = d.leaf(d.dtype(SINGLE), dims, constant=0)
    d.model.inputs[-1].type.tensor_type.shape.dim[axis].Clear()
    name, shapes = _squeezed_if_one(d, x, axis)
    y = replace(x, name=name, known=None)
    if d.chance(0.3):  # The reader runs only in the feeds that it suits.
        then, otherwise = Draft(d.model, d), Draft(d.model, d)
        suits = [len(shape) == len(shapes[0]) for shape in shapes]
        a = _read(then, y, [shape if fits else shapes[0] for shape, fits in zip(shapes, suits)])
        b = otherwise.op("Reshape", y, shapes=[(math.prod(s),) for s in shapes], shape=[-1])
        flag = d.input([d.array(BOOL, (), [fits]) for fits in suits])
        bodies = as_graph(then, [], [a]), as_graph(otherwise, [], [b])
        [name] = d.node(op, flag, then_branch=bodies[0], else_branch=bodies[1])
        taken = [(a if fits else b).shapes[feed] for feed, fits in enumerate(suits)]
        d.result(name, x.dtype, taken, x.spread)
    else:
        _read(d, y, shapes)
