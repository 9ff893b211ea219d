"""A generated model with its feeds, and how it prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto

from folder import api
from folder.ir.constants import Array
from folder.ir.graph import Graph


@dataclass(frozen=True, repr=False, eq=False)
class Example:
    """A valid model, and inputs that it accepts. It prints as Python that makes both."""

    model: ModelProto
    feeds: Sequence[Mapping[str, Array]]
    atol: Mapping[str, float]
    """For each output, how far apart rounding can put two correct results. Mostly 0."""

    @cached_property
    def graph(self) -> Graph:
        return api.from_onnx(self.model)

    def __repr__(self) -> str:
        return as_python(self.model, self.feeds)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"\n{self!r}\n")  # Hypothesis would print the fields.


def as_python(model: ModelProto, feeds: Sequence[Mapping[str, Any]]) -> str:
    text = onnx.printer.to_text(model).replace("\\", "\\\\").replace("'", "\\'")
    rows = (", ".join(f"{name!r}: {literal(x)}" for name, x in feed.items()) for feed in feeds)
    listed = "".join(f"    {{{row}}},\n" for row in rows)
    return (
        "import numpy as np, onnx.parser\nfrom numpy import inf, nan\n"
        f"model = onnx.parser.parse_model('''\n{text}\n''')\nfeeds = [\n{listed}]"
    )


def literal(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    if not value.size:
        return f"np.zeros({value.shape}, {value.dtype.name!r})"
    return f"np.array({value.tolist()}, {value.dtype.name!r})"
