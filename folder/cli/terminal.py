"""Printing. Text from a model never becomes markup or an escape sequence."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table
from rich.text import Text

_QUIET_SECONDS = 0.5


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding or "ascii"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def print_json(data: Any) -> None:
    print(json.dumps(data))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of integers are aligned to the right."""
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, title in enumerate(header):
        numeric = all(isinstance(row[at], int) for row in rows)
        table.add_column(title, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{x:,}" if isinstance(x, int) else printable(str(x))) for x in row))
    Console(highlight=False).print(table)


def size_text(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:,.0f} bytes"


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields `update(done, total)`. The bar shows on a terminal only, once the work is long."""
    columns = (TextColumn(title), BarColumn(), TaskProgressColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task, due = bar.add_task(title), time.monotonic() + _QUIET_SECONDS
    on_terminal = sys.stderr.isatty()

    def update(done: int, total: int) -> None:
        nonlocal due
        if on_terminal and (now := time.monotonic()) >= due:
            due = now + 0.1
            bar.update(task, completed=min(done, total), total=total)
            bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
