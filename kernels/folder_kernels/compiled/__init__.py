"""The numba kernels, with the signatures of their twins. Importing this imports llvmlite.

These functions lay out the work, and the machine code of `folder_kernels.loops` does it. A loop
gets addresses and a range of jobs, so rank and strides make no new variants and threads can share.
"""

from folder_kernels.compiled.blocks import block, unblock
from folder_kernels.compiled.elementwise import (
    binary,
    cast,
    concat,
    copy,
    dequantize,
    quantize,
    unary,
    where,
)
from folder_kernels.compiled.indexing import arange, gather, pack, scatter, unpack
from folder_kernels.compiled.reduction import reduce, scan

__all__ = [
    "arange",
    "binary",
    "block",
    "cast",
    "concat",
    "copy",
    "dequantize",
    "gather",
    "pack",
    "quantize",
    "reduce",
    "scan",
    "scatter",
    "unary",
    "unblock",
    "unpack",
    "where",
]
