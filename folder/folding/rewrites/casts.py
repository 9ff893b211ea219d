"""Casts that undo each other."""

import numpy as np

from folder.folding.rewrites.engine import Change, Site, named, rule
from folder.ir.constants import DType
from folder.ir.nodes import Node
from folder.ops.op import Op
from folder_kernels.dtypes import COMPILED, FLOATS, INTEGERS

_is_cast = named("", "Cast")


@rule(_is_cast)
def skip_a_round_trip(site: Site, node: Node, _: Op) -> Change | None:
    """cast(cast(x, wider), type(x)) = x. One Cast fewer.

    ONNX Runtime drops such a pair even if a body reads it, and then fails. So the pair must not be
    left when what stood between it and the body is folded away.
    """
    wide = node.inputs[0]
    if wide is None or not (op := site.op(wide.node)) or not _is_cast(op):
        return None
    x, dtype = wide.node.inputs[0], node.outputs[0].fact.dtype
    if x is None or not x.fact.has_dtype(dtype) or not _holds_all(wide.fact.dtype, dtype):
        return None
    return Change("it undoes a cast that loses nothing", result=x)


def _holds_all(wide: DType | None, narrow: DType | None) -> bool:
    if wide is None or narrow is None or wide not in COMPILED or narrow not in COMPILED:
        return False
    if narrow in INTEGERS and wide in FLOATS and wide.itemsize <= narrow.itemsize:
        return False  # NumPy calls int64 to float64 safe.
    return np.can_cast(narrow, wide)
