"""The options of a fold as flags, for every command that folds."""

import functools
import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Option

from folder.ir.errors import FolderError

Names: TypeAlias = list[str] | None
AsJson: TypeAlias = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
InputShapes: TypeAlias = Annotated[
    Names, Option(metavar="NAME:DIMS", help="Fix or name an input's dims, as x:1,3,h,w.")
]
Dims: TypeAlias = Annotated[
    Names, Option(metavar="NAME=SIZE", help="Pin a named dim everywhere, as batch=1.")
]
Outputs: TypeAlias = Annotated[
    Names, Option(metavar="NAME", help="Keep only these outputs; they may be inner values.")
]

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def fold_options(
    input_shape: InputShapes = None,
    dim: Dims = None,
    trust_dim_names: Annotated[bool, Option(help="Input dims of one name are one size.")] = True,
    input_value: Annotated[
        Names,
        Option(metavar="NAME=VALUE", help="Make an input a constant: JSON, or a .npy file."),
    ] = None,
    output: Outputs = None,
    max_growth: Annotated[
        str,
        Option(metavar="BYTES", help="As 500000, 2MB or none. auto is 1%, and at least 16 KiB."),
    ] = "auto",
    keep: Annotated[Names, Option(metavar="NAME", help="Leave this node or weight alone.")] = None,
    keep_op: Annotated[Names, Option(metavar="TYPE", help="Leave ops of this type alone.")] = None,
    fold_quantized: Annotated[
        bool, Option("--fold-quantized", help="Fold QuantizeLinear and DequantizeLinear too.")
    ] = False,
    freeze_initializers: Annotated[
        bool, Option("--freeze-initializers", help="Treat weights that can be fed as constants.")
    ] = False,
    absorb: Annotated[bool, Option(help="Absorb constants into weights, and drop x + 0.")] = True,
    kernels: Annotated[str, Option(metavar="auto|numba|numpy", help="Force one path.")] = "auto",
) -> dict[str, Any]:
    """The library's keyword arguments."""
    return {
        "input_shapes": _by_name("--input-shape", _shape, input_shape),
        "dims": _by_name("--dim", _dim, dim),
        "trust_dim_names": trust_dim_names,
        "input_values": _by_name("--input-value", _value, input_value),
        "outputs": output or None,
        "max_growth": _growth(max_growth),
        "keep": keep,
        "keep_ops": [name.strip() for names in keep_op or () for name in names.split(",")],
        "fold_quantized": fold_quantized,
        "freeze_initializers": freeze_initializers,
        "absorb": absorb,
        "kernels": kernels,
    }


def with_fold_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` all flags of `fold_options`. It gets their result as `options`."""
    shared = inspect.signature(fold_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        options = fold_options(**{name: arguments.pop(name) for name in shared})
        command(**arguments, options=options)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper


def _by_name(flag: str, parse: Callable[[str], tuple[str, Any]], texts: Names) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in map(parse, dict.fromkeys(texts or ())):
        if name in found:
            raise FolderError(f"{flag} is given twice for {name!r}")
        found[name] = value
    return found


def _shape(text: str) -> tuple[str, list[int | str]]:
    name, _, dims = text.rpartition(":")  # The name may hold colons itself.
    parts = [part.strip() for part in dims.strip().strip("[]()").split(",")]
    parts = [] if parts == [""] else parts
    numbers = [int(part) if re.fullmatch(r"-?\d{1,19}", part) else part for part in parts]
    # A name that starts with a digit is a slip, such as 1x3x224x224.
    if not name or any(isinstance(n, str) and (not n or n[0] in "-0123456789") for n in numbers):
        raise FolderError(f"--input-shape {text!r}: write NAME:DIMS, as in x:1,3,224,224")
    return name, numbers


def _dim(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+)[=:](\d{1,19})", text)):
        raise FolderError(f"--dim {text!r}: write NAME=SIZE, as in batch=1")
    return match[1], int(match[2])


def _value(text: str) -> tuple[str, Any]:
    import numpy as np

    name, _, value = text.partition("=")
    try:
        return name, np.load(Path(value)) if value.endswith(".npy") else json.loads(value)
    except (OSError, ValueError, EOFError) as error:
        hint = "write NAME=JSON or NAME=FILE.npy"
        raise FolderError(f"--input-value {text!r}: {error}; {hint}") from None


def _growth(text: str) -> int | str | None:
    if (word := text.strip().lower()) in ("auto", "none"):
        return None if word == "none" else word
    if not (match := re.fullmatch(r"(\d{1,19}(?:\.\d+)?) ?([kmg]i?)?b?", word)):
        raise FolderError(f"--max-growth {text!r}: write bytes, as in 500000, 2MB or none")
    return int(float(match[1]) * _UNITS[match[2] or ""])
