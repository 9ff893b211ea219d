"""Writing a file of bytes and constants, each of which is read or computed when its turn comes."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import BinaryIO

from folder.ir.constants import Array, Constant, Span
from folder_kernels import reusing_buffers

Progress = Callable[[int, int], None]
_Job = tuple[int, Constant]
"""A place in the file, and what goes there."""

_CHUNK_BYTES = 1 << 24
_OVERLAPPED_BYTES = 1 << 26
"""Two tensors larger than this are never computed at once, to keep memory low."""


class Streamer:
    """Two threads share the constants, so that one computes while the other writes."""

    def __init__(self, total: int, progress: Progress, encode: Callable[[Array], Array]) -> None:
        self.done, self.total, self.progress, self.encode = 0, total, progress, encode
        self._writing, self._large = threading.Lock(), threading.Lock()

    def write(self, pieces: Iterable[bytes | Constant], target: BinaryIO) -> None:
        """The second thread starts with the copies, so the first has time to load the kernels."""
        jobs, end = deque[_Job](), 0
        for piece in pieces:
            if isinstance(piece, bytes):
                target.seek(end)
                end += target.write(piece)
            else:
                (jobs.append if isinstance(piece, Span) else jobs.appendleft)((end, piece))
                end += piece.nbytes
        if jobs:
            with ThreadPoolExecutor(1) as pool:
                other = pool.submit(self._work, jobs, jobs.pop, target)
                self._work(jobs, jobs.popleft, target)
                other.result()

    def _work(self, jobs: deque[_Job], take: Callable[[], _Job], target: BinaryIO) -> None:
        try:
            with reusing_buffers():
                for at, constant in _until_empty(take):
                    if isinstance(constant, Span):
                        self._copy(constant, target, at)
                    else:
                        self._compute(constant, target, at)
        finally:
            jobs.clear()  # After a failure the other thread stops too.

    def _compute(self, constant: Constant, target: BinaryIO, at: int) -> None:
        with self._large if constant.nbytes > _OVERLAPPED_BYTES else nullcontext():
            data = self.encode(constant.read()).data
            with self._writing:
                target.seek(at)
                self._count(target.write(data))

    def _copy(self, span: Span, target: BinaryIO, at: int) -> None:
        """File to file, so that the bytes never count as our memory."""
        start, end = span.offset, span.offset + span.nbytes
        while start < end:
            count = min(end - start, _CHUNK_BYTES)
            with self._writing:
                target.seek(at + start - span.offset)
                if sys.platform == "linux":
                    with span.file.descriptor(end) as source:
                        count = os.sendfile(target.fileno(), source, start, count)
                else:
                    target.write(span.file.map(start, count).data)
                self._count(count)
            start += count

    def _count(self, size: int) -> None:
        self.done += size
        self.progress(self.done, self.total)


def _until_empty(take: Callable[[], _Job]) -> Iterator[_Job]:
    with suppress(IndexError):
        while True:
            yield take()
