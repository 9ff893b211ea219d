"""Changes of element type."""

from typing import Any

from folder.ir.constants import Array
from folder.ir.facts import Fact
from folder.ops.families import cast_elements
from folder.ops.onnx.domain import ONNX
from folder.ops.onnx.messages import dtype_of
from folder.ops.op import Same, Unsupported
from folder_kernels import Kernels
from folder_kernels.dtypes import COMPILED


def _if_type_is_kept(result: Fact, x: Fact, *_: Any, **__: Any) -> Same | None:
    return Same(0) if x.has_dtype(result.dtype) else None


@ONNX.op(
    "Cast",
    lambda x, *, to, **_: Fact(dtype_of(to), x.shape, layout=x.layout),
    fold=_if_type_is_kept,
    trace=lambda k, x, *, to, **_: cast_elements(x, dtype_of(to)),
    total=lambda x, *, to, **_: x.dtype in COMPILED and dtype_of(to).kind in "fb",
    kernel="cast",
    since=6,
)
def cast(k: Kernels, x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    if not {x.dtype, dtype_of(to)} <= COMPILED:
        raise Unsupported(f"no cast from {x.dtype} to {dtype_of(to)}")
    return k.cast(x, dtype_of(to))
