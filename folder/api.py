"""The public functions that join formats and folding."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from folder.folding import driver
from folder.folding.driver import Folded
from folder.folding.options import OptionArguments, Options
from folder.formats import models
from folder.formats.onnx import encoding, reading
from folder.ir.errors import FolderError
from folder.ir.graph import Graph
from folder.ops.onnx_package import ModelProto


def load(path: str | os.PathLike[str]) -> Graph:
    """Read an ONNX model or a frozen GraphDef, binary or text. ONNX weights stay on disk."""
    return models.load(Path(path))


def save(
    graph: Graph,
    path: str | os.PathLike[str],
    *,
    external_data: bool | str | None = None,
    size_threshold: int = models.SIZE_THRESHOLD,
) -> None:
    """Write `graph` in the format that the suffix names. A failure leaves old files as they were.

    ONNX tensors of at least `size_threshold` bytes go to a weight file if `external_data` is True
    or a file name. By default they go where the source had them, or outside if over 2 GB.
    """
    models.save(_checked(graph), Path(path), external_data, size_threshold)


def fold(graph: Graph, **options: Unpack[OptionArguments]) -> Folded:
    """Compute all that does not depend on the input values. `graph` is left as it is."""
    return driver.fold(_checked(graph), Options(**options))


def simplify(model: ModelProto, **options: Unpack[OptionArguments]) -> ModelProto:
    """`fold`, from one ModelProto to a new one."""
    return to_onnx(fold(_decoded(model), **options).graph)


def from_onnx(model: ModelProto) -> Graph:
    """A graph that is independent of `model`. Weights that are in other files stay unread."""
    copy = ModelProto()
    copy.CopyFrom(_checked_model(model))
    return _decoded(copy)


def to_onnx(graph: Graph) -> ModelProto:
    """A model with all of its weights in it."""
    return encoding.encode(_checked(graph))


def _decoded(model: ModelProto) -> Graph:
    try:
        graph = reading.decode(_checked_model(model))
    except FolderError as error:
        raise FolderError(f"the model: {error}") from None
    # ByteSize would serialise the whole model, and fails past 2 GB.
    ports = [*(value.declared for value in graph.inputs), *graph.ports]
    parts = [graph.header.proto, graph.proto, *model.graph.value_info]
    parts += [port.proto for port in ports if port]
    size = sum(node.size for node in graph.walk()) + sum(part.ByteSize() for part in parts)
    graph.header = replace(graph.header, stored_bytes=size)
    return graph


def _checked_model(model: ModelProto) -> ModelProto:
    if not isinstance(model, ModelProto):
        raise FolderError(f"expected an onnx.ModelProto, not {type(model).__name__}: see `load`")
    return model


def _checked(graph: Graph) -> Graph:
    if not isinstance(graph, Graph):
        raise FolderError(
            f"expected a Graph from `load` or `from_onnx`, not {type(graph).__name__}"
        )
    return graph
