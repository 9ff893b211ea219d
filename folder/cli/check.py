"""`folder check`."""

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Argument, Exit, Option

from folder.cli.flags import AsJson, Dims, InputShapes, Names, Outputs, fold_options
from folder.cli.terminal import print_json, say
from folder.ir.errors import FolderError

if TYPE_CHECKING:
    from folder.checking.checker import Settings
    from folder.checking.results import Comparison

MODELS_DIFFER = 1
_SHOWN = 10

FeedFiles: TypeAlias = Annotated[
    list[Path] | None,
    Option("--feed", metavar="FILE.npz", help="Real inputs, by name, instead of generated ones."),
]
Rtol: TypeAlias = Annotated[
    float | None, Option(metavar="X", help="Relative tolerance. Default: 1e-4 for float32.")
]
Atol: TypeAlias = Annotated[
    float | None,
    Option(metavar="X", help="Absolute tolerance. Default: rtol * min(median magnitude, 1)."),
]
Seed: TypeAlias = Annotated[int, Option(metavar="N", min=0, help="For the generated inputs.")]
Runtime: TypeAlias = Annotated[
    str, Option(metavar="auto|onnxruntime|evaluate", help="What runs the models.")
]


def check(
    original: Annotated[Path, Argument(metavar="A", help="The original.")],
    folded: Annotated[Path, Argument(metavar="B", help="What any tool made of it.")],
    *,
    feed: FeedFiles = None,
    rtol: Rtol = None,
    atol: Atol = None,
    seed: Seed = 0,
    runtime: Runtime = "auto",
    as_json: AsJson = False,
    input_shape: InputShapes = None,
    dim: Dims = None,
    trust_dim_names: Annotated[bool, Option(help="Input dims of one name are one size.")] = True,
    input_value: Annotated[
        Names, Option(metavar="NAME=VALUE", help="B has this value in place of an input of A.")
    ] = None,
    output: Outputs = None,
    freeze_initializers: Annotated[
        bool, Option("--freeze-initializers", help="B's weights can no longer be fed.")
    ] = False,
) -> None:
    """Compare two models' interfaces, and their results at several sizes.

    If B was made with flags that change the interface, give the same ones here.
    """
    from folder.checking.checker import Checker
    from folder.checking.subjects import Subject
    from folder.folding.options import Options

    options = fold_options(
        input_shape,
        dim,
        trust_dim_names,
        input_value,
        output,
        freeze_initializers=freeze_initializers,
    )
    settings = check_settings(feed, rtol, atol, seed, runtime)
    checker = Checker(Subject.of(original), Options(**options), settings)
    comparison = checker.compare(Subject.of(folded))
    if as_json:
        print_json(comparison.to_dict())
    else:
        print_comparison(comparison)
    if not comparison.ok:
        raise Exit(MODELS_DIFFER)


def check_settings(
    paths: list[Path] | None, rtol: float | None, atol: float | None, seed: int, runtime: str
) -> "Settings":
    from folder.checking.checker import Settings

    return Settings([_read_feed(path) for path in paths or ()], rtol, atol, seed, runtime)


def _read_feed(path: Path) -> dict[str, Any]:
    import numpy as np

    from folder.formats import files

    handle = files.open_data(path)
    if not zipfile.is_zipfile(handle.handle):
        raise FolderError(f"--feed {path}: it is not an .npz file; write one with numpy.savez")
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except Exception as error:  # zipfile, zlib and NumPy each have their own.
        raise FolderError(f"--feed {path}: {error}") from None
    if not arrays:
        raise FolderError(f"--feed {path}: it holds no arrays")
    return arrays


def print_comparison(comparison: "Comparison") -> None:
    from folder.checking.results import shapes_text

    _say_some("ran", [shapes_text(sizes) or "without inputs" for sizes in comparison.runs])
    skipped = [f"{shapes_text(each.sizes)}: {each.reason[:160]}" for each in comparison.skipped]
    _say_some("skipped", skipped, 3)
    _say_some("note:", list(comparison.notes))
    _say_some("MISMATCH:", list(map(str, comparison.mismatches)))
    if comparison.runtime is None:
        say("the interfaces differ; if they were meant to, see `folder check --help`")
        return
    runtime = "ONNX Runtime" if comparison.runtime == "onnxruntime" else "folder.evaluate"
    error = comparison.largest_error
    say(
        f"the models {'agree' if comparison.ok else 'differ'}: {len(comparison.runs)} ran with "
        f"{runtime}, {len(comparison.skipped)} skipped, largest error {error:.3g}"
    )


def _say_some(word: str, lines: list[str], most: int = _SHOWN) -> None:
    for line in lines[:most]:
        say(f"{word} {line}")
    if len(lines) > most:
        say(f"{word} {len(lines) - most:,} more, which --json lists")
