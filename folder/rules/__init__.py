"""The built-in rules. Each file, or folder of files, is a group. Nothing else lists them."""

import pkgutil
from functools import cache
from importlib import import_module

from folder.rewriting.rule import Rule


@cache
def catalog() -> tuple[Rule, ...]:
    """By file and then as written, which is the order in which they are tried on a node."""
    modules = [import_module(m.name) for m in pkgutil.walk_packages(__path__, f"{__name__}.")]
    found = (each for module in modules for each in vars(module).values())
    return tuple(dict.fromkeys(each for each in found if isinstance(each, Rule)))
