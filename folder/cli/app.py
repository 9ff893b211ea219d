"""The commands, and how each ends."""

import os
import sys
import traceback
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from folder.cli import check, explain, fold, ops, partition, plan
from folder.cli.terminal import printable
from folder.ir.errors import FolderError

BAD_INPUT = 2
READER_GONE = 141
"""As a shell reports a program that a broken pipe has ended."""

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (fold.fold, check.check, explain.explain, partition.partition, plan.plan, ops.ops):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"folder {version('constant-folder')}")
        raise typer.Exit


@app.callback()
def _folder(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A constant folder for ONNX and TensorFlow graphs.

    Exit status: 0 done, 1 the models differ, 2 bad input or usage.
    """


def _status() -> int | None:
    try:
        status: int | None = app(
            sys.argv[1:] or ["--help"], prog_name="folder", standalone_mode=False
        )
    except SystemExit as end:  # typer and rich end with 1 on a broken pipe.
        if isinstance(end.__context__, BrokenPipeError):
            raise end.__context__ from None
        raise
    sys.stdout.flush()
    return status


def _drop_output() -> None:
    """What cannot be printed now would fail once more as Python ends."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> None:
    try:
        sys.exit(_status())
    except FolderError as error:
        message = str(error)
    except typer.TyperException as error:
        message = error.format_message()
    except MemoryError:
        message = "out of memory"
    except typer.Abort:
        sys.exit(130)
    except BrokenPipeError:
        _drop_output()
        sys.exit(READER_GONE)
    except OSError as error:
        _drop_output()
        message = str(error)
    except Exception as error:  # Python would end with 1, which says that the models differ.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}:{frame.lineno}"
        message = f"unexpected {type(error).__name__} at {where}: {error}"
    print(f"folder: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    sys.exit(BAD_INPUT)
