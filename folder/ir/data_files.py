"""The files that weights stay in.

Nothing here relies on a file's position: on Windows, mapping a file moves it.
"""

import mmap
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from folder.ir.errors import FolderError

COPIED_BYTES = 1 << 20
"""Only larger spans are mapped, since a mapping holds a descriptor and is slower to make."""
_ALIGNMENT = 64


class DataFile:
    """While it is held open, it stays readable even once it is replaced."""

    def __init__(self, handle: IO[bytes], name: str) -> None:
        self.name = name
        self._hold(handle)

    def _hold(self, handle: IO[bytes]) -> None:
        self._handle, self._close = handle, weakref.finalize(self, handle.close)
        self._status = os.fstat(handle.fileno())
        self._path: str | None = None
        _held.add(self)

    @classmethod
    def temporary(cls) -> "DataFile":
        return cls(tempfile.TemporaryFile(buffering=0), "a temporary file")

    def let_go(self) -> None:
        """Open it only while it is read, since a process may hold few descriptors."""
        self._path = os.path.realpath(self.name)
        self._close()
        _held.discard(self)

    @contextmanager
    def descriptor(self, needed: int = 0) -> Iterator[int]:
        """Of the file that was loaded, which must still have `needed` bytes."""
        if self._path is None:
            yield self._checked(self._handle.fileno(), needed)
            return
        try:
            handle = open(self._path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise FolderError(f"cannot read {self.name}: {error.strerror}") from error
        with handle:
            now = os.fstat(handle.fileno())
            if not _is_same(now, self._status) or now.st_mtime_ns != self._status.st_mtime_ns:
                raise FolderError(f"{self.name} has changed since its model was loaded")
            yield self._checked(handle.fileno(), needed)

    def _checked(self, descriptor: int, needed: int) -> int:
        if needed and os.fstat(descriptor).st_size < needed:
            raise self._too_short(needed)
        return descriptor

    def _too_short(self, end: int) -> FolderError:
        return FolderError(f"{self.name}: the file is shorter than its weights ({end:,} bytes)")

    @property
    def size(self) -> int:
        """As it was when it was opened."""
        return self._status.st_size

    def require(self, end: int) -> None:
        if self.size < end:
            raise self._too_short(end)

    def whole(self) -> mmap.mmap:
        with self.descriptor() as descriptor:
            return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)

    def map(self, offset: int, length: int) -> NDArray[Any]:
        """These bytes, in a mapping of their own: its pages leave memory with the last view."""
        if not length:
            return np.empty(0, np.uint8)
        lead = offset % mmap.ALLOCATIONGRANULARITY
        with self.descriptor(offset + length) as descriptor:
            if length <= COPIED_BYTES and sys.platform != "win32":
                return np.frombuffer(os.pread(descriptor, length, offset), np.uint8, length)
            start = offset - lead
            pages = mmap.mmap(descriptor, lead + length, access=mmap.ACCESS_READ, offset=start)
        data = np.frombuffer(pages, np.uint8, length, lead)
        return data.copy() if length <= COPIED_BYTES else data

    def append(self, data: memoryview) -> int:
        """For a temporary file. Returns where the data starts."""
        end = self._handle.seek(0, os.SEEK_END)
        offset = self._handle.seek(end + -end % _ALIGNMENT)
        while data:
            data = data[self._handle.write(data) :]
        return offset

    def _move_to_a_copy(self) -> None:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._handle.seek(0)
        shutil.copyfileobj(self._handle, copy)
        copy.flush()
        self._close()
        self._hold(copy)


_held: weakref.WeakSet[DataFile] = weakref.WeakSet()


def release(path: Path) -> None:
    """Let loaded graphs read from a copy of `path`: Windows replaces no file that is open."""
    status = path.stat()
    for file in list(_held):
        if _is_same(file._status, status):
            file._move_to_a_copy()


def _is_same(a: os.stat_result, b: os.stat_result) -> bool:
    return (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino)
