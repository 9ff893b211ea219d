"""Hypothesis strategies for tensors and for graphs."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.typing import DTypeLike

from folder.ir.constants import Array
from folder.ir.errors import FolderError, unknown_name
from folder.ops.registry import op_names
from folder.testing.examples import Example
from folder.testing.generator import ALL, DTypes, extremes
from folder.testing.models import OPSETS, Config, StepSpec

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

    return st.one_of([of(dtype) for dtype in _checked(dtypes)])


def graphs(
    *,
    ops: Collection[str] | None = None,
    dtypes: Collection[DTypeLike] | None = None,
    opsets: Collection[int] | None = None,
    max_steps: int = 10,
    dynamic: bool = True,
    control_flow: bool = True,
) -> st.SearchStrategy[Example]:
    """Valid ONNX models with feeds. An example has a `graph`, a `model` and `feeds`.

    Only `ops` occur. Data has the types `dtypes`; positions and conditions keep their own. A step
    adds one node, or a few that belong together. `control_flow` covers local functions too.
    """
    if isinstance(ops, str):
        raise FolderError(f"ops takes a list of names: write [{ops!r}]")
    if unknown := sorted(set(ops or ()) - op_names()):
        raise unknown_name("ops", unknown[0], "op type", op_names())
    config = Config(
        None if ops is None else frozenset(ops), _checked(dtypes), dynamic, control_flow
    )
    if not config.steps:
        raise FolderError(f"no graph can be made of the ops {sorted(ops or ())}")
    if opsets is not None and not (opsets and all(7 <= each <= max(OPSETS) for each in opsets)):
        raise FolderError(f"opsets must be some of 7 to {max(OPSETS)}, not {opsets!r}")
    if max_steps < 1:
        raise FolderError(f"max_steps must be at least 1, not {max_steps!r}")
    reuses = st.sampled_from([False] + [True] * 9)
    steps = st.builds(StepSpec, st.sampled_from(config.steps), _SEEDS, reuses, st.integers(0, 3))
    versions = st.sampled_from(OPSETS if opsets is None else sorted(opsets))
    return st.builds(
        config.build, versions, _SEEDS, st.lists(steps, min_size=1, max_size=max_steps)
    )


def _checked(dtypes: Collection[DTypeLike] | None) -> DTypes:
    chosen = ALL if dtypes is None else tuple(np.dtype(each) for each in dtypes)
    if not chosen or not set(chosen) <= set(ALL):
        raise FolderError(f"dtypes must be some of {', '.join(each.name for each in ALL)}")
    return chosen
