"""Hypothesis strategies for tensors and for graphs."""

from collections.abc import Collection, Sequence
from typing import Any, Unpack

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.typing import DTypeLike

from folder.ir.constants import Array
from folder.testing.config import Config, GraphOptions, ModelSpec, StepSpec, checked_dtypes
from folder.testing.examples import Example
from folder.testing.generator import extremes

_SEEDS = st.integers(0, 2**16)


def tensors(
    *,
    dtypes: Collection[DTypeLike] | None = None,
    shape: Sequence[int] | st.SearchStrategy[tuple[int, ...]] | None = None,
    special: bool = True,
) -> st.SearchStrategy[Array]:
    """Arrays of small numbers. By default they have any type, up to 4 dims, and may be empty.

    With `special` they also hold NaN, infinities, -0.0 and the extremes of integer types.
    """
    if shape is None:
        shape = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
    shapes = shape if isinstance(shape, st.SearchStrategy) else tuple(shape)

    def of(dtype: np.dtype[Any]) -> st.SearchStrategy[Array]:
        if dtype.kind == "b":
            return arrays.arrays(dtype, shapes)
        usual: Any = st.integers(0 if dtype.kind == "u" else -64, 64)
        usual = usual.map(lambda n: n / 8) if dtype.kind == "f" else usual
        elements = usual | st.sampled_from(extremes(dtype)) if special else usual
        return arrays.arrays(dtype, shapes, elements=elements)

    return st.one_of([of(dtype) for dtype in checked_dtypes(dtypes)])


def graphs(**options: Unpack[GraphOptions]) -> st.SearchStrategy[Example]:
    """Valid models with feeds. An example has a `graph`, a `model`, `feeds` and `outputs`.

    `GraphOptions` describes the options.
    """
    config = Config.of(**options)
    reuses = st.sampled_from([False] + [True] * 9)
    step = st.builds(StepSpec, st.sampled_from(config.weighted), _SEEDS, reuses, st.integers(0, 3))
    steps = st.lists(step, min_size=1, max_size=config.max_steps).map(tuple)
    specs = st.builds(ModelSpec, st.sampled_from(config.opsets), _SEEDS, steps)

    def built(spec: ModelSpec) -> Example:
        return config.build(spec) or reject()

    return specs.map(built)
