"""Rewriting a node on whose output size ONNX's shape inference and a kernel disagree.

The new node gives the size that ONNX Runtime's kernel gave. Another runtime may have given the
other size, so these rules are off until `folding/loading.py` finds that a model may not load.
"""

from functools import partial
from typing import Any, cast

import numpy as np

from folder.dialects.onnx.disputes import has_disputed_size
from folder.dialects.onnx.ops.sliding import windows_of
from folder.rewriting import api
from folder.rewriting.api import Operand, Result, RuleBuilder

rule = partial(api.rule, group="disputes", default=False)


@rule("y := (MaxPool | AveragePool | LpPool)(x, ceil_mode=1, **_)")
def pad_instead_of_ceil_mode(build: RuleBuilder, y: Operand, x: Operand) -> Result:
    """A pool that drops a window past its input → the pool with pads that fit its windows"""
    attrs, sizes = y.ref.node.attrs, [size for size in x.shape[2:] if isinstance(size, int)]
    if not has_disputed_size(y.ref.node) or attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    windows, ends = windows_of(attrs["kernel_shape"], **attrs), []
    if len(sizes) != len(windows):
        return None
    for window, size in zip(windows, sizes):
        room, stride = cast(int, window.room(size)), window.stride
        # `ceil_mode` rounds the steps up, but the kernel drops a window that starts past the input.
        steps = min(-(-room // stride), (size + window.before - 1) // stride)
        end = max(steps * stride - room + window.after, 0)
        # What `ceil_mode` adds is no part of an average, but a pad may be.
        is_counted = end > window.after and attrs.get("count_include_pad")
        if steps < 0 or end >= window.taps or is_counted:
            return None
        ends.append(end)
    return build.copy(y, x, ceil_mode=0, pads=(*(window.before for window in windows), *ends))


@rule("y := Resize(x, roi, scales, **attrs)")
def resize_by_sizes(
    build: RuleBuilder,
    y: Operand,
    x: Operand,
    scales: Operand,
    attrs: dict[str, Any],
    roi: Operand | None = None,
) -> Result:
    """Resize(x, scales=19 / 10) of 10 elements → Resize(x, sizes=19)"""
    factors, is_plain = scales.small_value, not {"axes", "keep_aspect_ratio_policy"} & attrs.keys()
    if factors is None or len(factors) != len(x.shape) or not has_disputed_size(y.ref.node):
        return None
    if not is_plain or attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    old = np.array([size if isinstance(size, int) else 1 for size in x.shape], np.float32)
    new, is_dynamic = np.floor(old * factors), [not isinstance(size, int) for size in x.shape]
    # The kernel samples by `new / old` once it is given sizes, so that must be the same scale.
    if (new / old != factors).any() or (factors[is_dynamic] != 1).any() or old.max() >= 2**24:
        return None
    sizes = build.constant(np.where(is_dynamic, 0, new).astype(np.int64), name="sizes")
    if any(is_dynamic):
        kept = build.op("Mul", build.op("Shape", x), build.constant(np.array(is_dynamic, np.int64)))
        sizes = build.op("Add", kept, sizes)
    return build.like(y, x, roi, build.constant(np.zeros(0, np.float32), name="scales"), sizes)
