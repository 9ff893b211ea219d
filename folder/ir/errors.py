"""The errors that users see."""

import difflib
from collections.abc import Iterable


class FolderError(Exception):
    """Bad input: a file, a model, an option or a feed. The message names the cause."""


def unknown_name(option: str, name: str, what: str, names: Iterable[str]) -> FolderError:
    choices = list(names)
    close = difflib.get_close_matches(str(name), choices[:5000], 1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    hint = hint or (f"; it has {', '.join(map(repr, choices))}" if 0 < len(choices) <= 8 else "")
    return FolderError(f"{option}: the model has no {what} {name!r}{hint}")
