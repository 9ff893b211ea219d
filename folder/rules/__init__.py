"""The built-in rules. Each file, or folder of files, is a group. Nothing else lists them."""

import pkgutil
from functools import cache
from importlib import import_module

from folder.rewriting.rule import Rule

FUSIONS = "fusions"
"""The group that `fuse` turns on. It is large, so it is loaded only when asked for."""


@cache
def catalog(*, with_fusions: bool = True) -> tuple[Rule, ...]:
    """By file and then as written, which is the order in which they are tried on a node."""
    names = [each.name for each in pkgutil.walk_packages(__path__, f"{__name__}.")]
    modules = [import_module(name) for name in names if with_fusions or FUSIONS not in name]
    found = (each for module in modules for each in vars(module).values())
    return tuple(dict.fromkeys(each for each in found if isinstance(each, Rule)))
