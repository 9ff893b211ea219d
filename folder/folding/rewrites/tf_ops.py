"""Rewrites of particular TensorFlow ops."""

import numpy as np

from folder.folding.rewrites.engine import Change, Site, named, rule
from folder.ir.constants import InMemory
from folder.ir.facts import Elements
from folder.ir.nodes import Node
from folder.ops.dialect import Recipe
from folder.ops.op import Op
from folder.ops.shapes import vector


@rule(named("tf", "Slice"))
def fix_slice_size(site: Site, node: Node, _: Op) -> Change | None:
    """Write -1 for each size that reaches the end. One fewer size is computed."""
    x, begin, size = node.inputs
    if not (x and begin and size and x.fact.shape) or (starts := vector(site.fact(begin))) is None:
        return None
    if not isinstance(lengths := site.fact(size).content, Elements):
        return None
    fixed = []
    for dim, start, length in zip(x.fact.shape, starts, lengths, strict=True):
        if not isinstance(length, int) and (start is None or length != dim - start):
            return None
        fixed.append(length if isinstance(length, int) else -1)
    recipe = Recipe(
        node.op_type, [x, begin, InMemory(np.array(fixed, size.fact.dtype))], node.attrs
    )
    return Change("its size is the same at every size of its operand", {node: recipe})
