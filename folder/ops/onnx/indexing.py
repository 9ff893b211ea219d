"""Gathers and scatters."""

from folder.ir.constants import Array
from folder.ir.facts import Fact, tensor
from folder.ops import shapes
from folder.ops.onnx.domain import ONNX
from folder_kernels import Kernels


def _gather_type(x: Fact, indices: Fact, *, axis: int = 0) -> Fact:
    return tensor(x.dtype, shapes.gathered(x.shape, indices.shape, axis))


@ONNX.mover("Gather", _gather_type, kernel="gather")
def gather(k: Kernels, x: Array, indices: Array, *, axis: int = 0) -> Array:
    return k.gather(x, indices, axis)
