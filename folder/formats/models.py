"""Loading and saving, whatever the format."""

import os
from pathlib import Path

from folder.formats import files
from folder.formats.onnx import reading, writing
from folder.ir.errors import FolderError
from folder.ir.graph import Graph

SIZE_THRESHOLD = 1024


def load(path: Path) -> Graph:
    file = files.open_data(path)
    if not os.fstat(file.handle.fileno()).st_size:
        raise FolderError(f"{path} is empty")
    try:
        return reading.read(path, file)
    except FolderError as error:
        if str(error).startswith(str(path) + " "):
            raise
        raise FolderError(f"{path}: {error}") from None


def save(
    graph: Graph,
    path: Path,
    external_data: bool | str | None = None,
    size_threshold: int = SIZE_THRESHOLD,
    progress: writing.Progress = lambda done, total: None,
) -> int:
    """Returns the bytes written."""
    return writing.write(graph, path, external_data, size_threshold, progress)
