"""Sliding windows, for any dialect: output sizes, convolutions and pools.

Arrays are (batch, channels, *spatial). A kernel is applied one tap at a time, to the part of the
input that the tap meets. So nothing is padded or unrolled, and memory follows the operands.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from folder.ir import dims
from folder.ir.constants import Array
from folder.ir.dims import Dim
from folder.ir.facts import Fact
from folder.ops.op import Unsupported
from folder_kernels import Kernels
from folder_kernels.dtypes import FLOAT64, extreme, widened

TAP_WORK = 20_000
"""Nanoseconds for one pass of a Python loop around a few kernels."""
PRODUCTS_PER_NANOSECOND = 16


@dataclass(frozen=True)
class Window:
    """How a kernel moves along one axis."""

    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def room(self, size: Dim) -> Dim:
        """How far the window can move. Negative if the input is too small."""
        return size + self.before + self.after - self.extent

    def count(self, size: Dim) -> Dim:
        """The number of places in which all of the window is within the padded input."""
        return dims.maximum(self.room(size) // self.stride + 1, 0)

    def same_count(self, size: Dim) -> Dim:
        """The number of places under SAME padding."""
        return dims.ceil_divide(size, self.stride)

    def covered(self, count: Dim) -> Dim:
        """The size that `count` places span, without the padding: a transposed convolution's."""
        return (count - 1) * self.stride + self.extent - self.before - self.after

    def padded(self, total: int, *, odd_first: bool = False) -> "Window":
        before = (total + odd_first) // 2
        return replace(self, before=before, after=total - before)

    def same_padding(self, size: int) -> int:
        """The padding that SAME needs in all. Negative if the last elements are never met."""
        return (-(-size // self.stride) - 1) * self.stride + self.extent - size

    def same(self, size: int, *, odd_first: bool = False) -> "Window":
        return self.padded(max(self.same_padding(size), 0), odd_first=odd_first)


def cells(x: Fact) -> int:
    """The number of elements, for an estimate of work."""
    return math.prod(dim for dim in x.shape or () if isinstance(dim, int))


def convolution_work(places: Fact, weight: Fact) -> int:
    """`places` is the output of a convolution, or the input of a transposed one."""
    shape = weight.static_shape or (1, 1)
    products = cells(places) * math.prod(shape[1:]) // PRODUCTS_PER_NANOSECOND
    return products + pool_work(places, shape[2:])


def pool_work(result: Fact, kernel: Sequence[int]) -> int:
    return math.prod(kernel) * (TAP_WORK + 4 * cells(result))


def _meetings(window: Window, size: int, count: int) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(window.taps):
        offset, step = tap * window.dilation - window.before, window.stride
        first, end = max(-(offset // step), 0), min(-((offset - size) // step), count)
        if first < end:
            yield tap, slice(first, end), slice(first * step + offset, end * step + offset, step)


def _taps(
    windows: Sequence[Window], sizes: Sequence[int], counts: Sequence[int]
) -> Iterator[tuple[Any, Any, Any]]:
    """For each tap: its index, the places where it meets an element, and those elements."""
    axes = (_meetings(*axis) for axis in zip(windows, sizes, counts, strict=True))
    for meeting in itertools.product(*axes):
        tap, places, elements = zip(*meeting)
        yield (..., *tap), (..., *places), (..., *elements)


def _counts(x: Array, windows: Sequence[Window], counts: Sequence[int] | None) -> list[Any]:
    return list(counts or (window.count(size) for window, size in zip(windows, x.shape[2:])))


def _mixed(k: Kernels, matrices: Array, x: Array) -> Array:
    """Each group of the channels of `x`, times its matrix in (groups, outputs, inputs)."""
    groups, outputs, inputs = matrices.shape
    columns = k.copy(x).reshape(len(x), groups, inputs, math.prod(x.shape[2:]))
    product = matrices * columns if inputs == 1 else k.matmul(k.copy(matrices), columns)
    return product.reshape(len(x), groups * outputs, *x.shape[2:])


def _grouped(weight: Array, groups: int) -> Array:
    return widened(weight).reshape(groups, len(weight) // groups, *weight.shape[1:])


def convolve(
    k: Kernels, x: Array, weight: Array, windows: Sequence[Window], groups: int = 1
) -> Array:
    """`weight` is (outputs, inputs / groups, *taps)."""
    wide, matrices, counts = widened(x), _grouped(weight, groups), _counts(x, windows, None)
    result = np.zeros((len(x), len(weight), *counts), wide.dtype)
    for tap, places, elements in _taps(windows, x.shape[2:], counts):
        result[places] += _mixed(k, matrices[tap], wide[elements])
    return k.cast(result, x.dtype)


def convolve_transposed(
    k: Kernels,
    x: Array,
    weight: Array,
    windows: Sequence[Window],
    sizes: Sequence[int],
    groups: int = 1,
) -> Array:
    """`weight` is (inputs, outputs / groups, *taps), and `sizes` are the result's spatial dims."""
    wide, matrices = widened(x), _grouped(weight, groups).swapaxes(1, 2)
    result = np.zeros((len(x), weight.shape[1] * groups, *sizes), wide.dtype)
    for tap, places, elements in _taps(windows, sizes, x.shape[2:]):
        result[elements] += _mixed(k, matrices[tap], wide[places])
    return k.cast(result, x.dtype)


def _pool(
    k: Kernels, combine: str, start: Any, x: Array, windows: Sequence[Window], counts: list[int]
) -> Array:
    result = np.full((*x.shape[:2], *counts), start, x.dtype)
    for _, places, elements in _taps(windows, x.shape[2:], counts):
        result[places] = k.binary(combine, result[places], x[elements])
    return result


def _populations(
    k: Kernels, sizes: Sequence[int], windows: Sequence[Window], counts: list[int]
) -> Array:
    """The number of elements that each window holds."""
    ones = k.fill((1, 1, *sizes), np.ones((), np.int64))
    found = _pool(k, "add", 0, ones, windows, counts)
    if not found.all():
        raise Unsupported("runtimes differ on a window that holds only padding")
    return found


def sum_pool(
    k: Kernels, x: Array, windows: Sequence[Window], counts: Sequence[int] | None = None
) -> Array:
    """In float64. `counts` may ask for windows that pass the end of the padding."""
    return _pool(k, "add", 0, k.cast(x, FLOAT64), windows, _counts(x, windows, counts))


def average_pool(
    k: Kernels,
    x: Array,
    windows: Sequence[Window],
    counts: Sequence[int] | None = None,
    *,
    counts_padding: bool = False,
) -> Array:
    counts, sizes, counted = _counts(x, windows, counts), list(x.shape[2:]), windows
    if counts_padding:
        sizes = [size + window.before + window.after for window, size in zip(windows, sizes)]
        counted = [window.padded(0) for window in windows]
    divisors = _populations(k, sizes, counted, counts)
    return k.cast(sum_pool(k, x, windows, counts) / divisors, x.dtype)


def max_pool(
    k: Kernels, x: Array, windows: Sequence[Window], counts: Sequence[int] | None = None
) -> Array:
    counts, wide = _counts(x, windows, counts), widened(x)
    _populations(k, x.shape[2:], windows, counts)
    if np.isnan(wide).any():
        raise Unsupported("runtimes differ on the maximum of a window that holds NaN")
    lowest = extreme(wide.dtype, highest=False)
    return k.cast(_pool(k, "maximum", lowest, wide, windows, counts), x.dtype)


def labels_of_maxima(x: Array, labels: Array, maxima: Array, windows: Sequence[Window]) -> Array:
    """For each window, the label of the first element that equals its maximum. Labels are >= 0."""
    found = np.full(maxima.shape, -1, labels.dtype)
    for _, places, elements in _taps(windows, x.shape[2:], maxima.shape[2:]):
        first = (found[places] < 0) & (x[elements] == maxima[places])
        np.copyto(found[places], labels[elements], where=first)
    return found
