"""A misspelt option in a call gets the nearest as a suggestion."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import ParamSpec, TypeVar

from folder.ir.errors import FolderError, suggestion

_P = ParamSpec("_P")
_R = TypeVar("_R")


class UnknownOption(FolderError, TypeError):
    """Also a TypeError, which is what Python raises for an unknown keyword."""


def check_option_names(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            hint = suggestion(name, known) or f"; the options are {', '.join(known)}"
            raise UnknownOption(f"there is no option {name!r}{hint}")


def suggests_options(function: Callable[_P, _R]) -> Callable[_P, _R]:
    @functools.wraps(function)
    def checked(*arguments: _P.args, **options: _P.kwargs) -> _R:
        if options:
            check_option_names(options, inspect.signature(function).parameters)
        return function(*arguments, **options)

    return checked
