"""Printing. Text from a model never becomes markup or an escape sequence."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 0.5


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding or "ascii"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def warn(text: str) -> None:
    print(f"folder: warning: {printable(text)}", file=sys.stderr)


class Notices(logging.Handler):
    """Within a `with` block, each distinct message of a logger is printed once."""

    def __init__(self, logger: str) -> None:
        super().__init__()
        self._logger, self._said = logging.getLogger(logger), set[str]()

    def __enter__(self) -> None:
        self._logger.addHandler(self)
        self._logger.setLevel(logging.INFO)

    def __exit__(self, *_: object) -> None:
        self._logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._said:
            self._said.add(text)
            print(f"folder: {printable(text)}", file=sys.stderr)


def print_json(data: Any) -> None:
    print(json.dumps(data))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of integers are aligned to the right."""
    rows = list(rows)
    cells = [[f"{x:,}" if isinstance(x, int) else printable(str(x)) for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *cells)]
    sides = [
        ">" if all(isinstance(row[at], int) for row in rows) else "<" for at in range(len(header))
    ]
    for line in (header, ["-" * width for width in widths], *cells):
        say("   ".join(f"{x:{side}{n}}" for x, side, n in zip(line, sides, widths)).rstrip())


def size_text(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:,.0f} bytes"


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields `update(done, total)`. The bar shows on a terminal only, once the work is long."""
    due, on_terminal = time.monotonic() + _QUIET_SECONDS, sys.stderr.isatty()
    bars: list[Any] = []

    def update(done: int, total: int) -> None:
        nonlocal due
        if on_terminal and (now := time.monotonic()) >= due:
            due = now + 0.1
            if not bars:
                bars.append(_bar(title))
            bars[0].update(bars[0].task_ids[0], completed=min(done, total), total=total)
            bars[0].start()

    try:
        yield update
    finally:
        for bar in bars:
            bar.stop()


def _bar(title: str) -> Any:
    from rich.console import Console  # Only now, since importing it takes as long as a small fold.
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (TextColumn(title), BarColumn(), TaskProgressColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    bar.add_task(title)
    return bar
