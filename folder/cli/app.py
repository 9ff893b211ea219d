"""The commands, and how each ends."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from folder.cli import check, explain, fold, ops, partition, plan
from folder.cli.terminal import printable
from folder.ir.errors import FolderError

BAD_INPUT = 2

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


def main() -> None:
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="folder", standalone_mode=False))
    except FolderError as error:
        message = str(error)
    except typer.TyperException as error:
        message = error.format_message()
    except MemoryError:
        message = "out of memory"
    except typer.Abort:
        sys.exit(130)
    print(f"folder: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    sys.exit(BAD_INPUT)
