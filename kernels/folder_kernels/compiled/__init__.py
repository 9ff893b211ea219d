"""The numba kernels, with the signatures of their twins. Importing this imports numba.

Loops see flat arrays and a range of the output, so rank and strides make no new signatures and
threads can share the work.
"""

from folder_kernels.compiled.elementwise import (
    arange,
    binary,
    cast,
    dequantize,
    quantize,
    unary,
    where,
)
from folder_kernels.compiled.indexing import concat, gather, pack, scatter, unpack
from folder_kernels.compiled.reduction import reduce, scan
from folder_kernels.compiled.strided import copy

__all__ = [
    "arange",
    "binary",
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
    "unpack",
    "where",
]
