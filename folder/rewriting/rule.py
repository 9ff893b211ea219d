"""The rule type, and the decorators that make one."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

from folder.ir.errors import FolderError, suggestion
from folder.ir.facts import Fact
from folder.ir.nodes import Node
from folder.ops import registry
from folder.rewriting import patterns
from folder.rewriting.patterns import Call, Pattern

Function: TypeAlias = Callable[..., Any]
Phase: TypeAlias = Literal["first", "main", "late"]


class RuleError(FolderError):
    """A user's rule has failed. Nothing within a fold may catch this."""


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """A rewrite rule. Make one with `@folder.rule`."""

    name: str
    group: str
    pattern: str
    exact: bool
    function: Function
    tree: Pattern
    parameters: frozenset[str]
    optional: frozenset[str]
    """The parameters that have a default."""
    built_in: bool = False
    default: bool = True
    """Whether it is on unless it is skipped."""
    phase: Phase = "first"
    """First rules see the graph before main ones have changed it. Late ones wait until nothing
    else is left to do, so they see all of a node's readers."""
    shares: bool = False
    """It is worth applying although an inner node stays, for another reader."""
    moves_quantizers: bool = False
    """It may match ops that are kept only because they are quantisers."""
    when: Callable[[Fact], bool] | None = None
    """A quick test of the root's first output, for a pattern that matches many ops."""
    reads_constant: bool = False
    """Another: one of the root's operands is known, unless it has only one."""
    assumes: str | None = None
    """What must hold of the data for the results to stay the same. The report lists it."""

    def may_match(self, root: Node, phase: Phase) -> bool:
        if not self.built_in:  # Constant propagation has the first turn at a known value.
            return root.outputs[0].fact.known == (phase == "late")
        if self.reads_constant and len(root.inputs) > 1:
            for value in root.inputs:
                if value and value.fact.content is not None:
                    break
            else:
                return False
        return not self.when or self.when(root.outputs[0].fact)

    @cached_property
    def summary(self) -> str:
        """The first paragraph of the function's docstring."""
        return " ".join((inspect.getdoc(self.function) or "").partition("\n\n")[0].split())

    def __repr__(self) -> str:
        return f"<Rule {self.name}: {self.pattern}>"

    def __reduce__(self) -> str:
        return self.function.__qualname__  # By name, as the function that it replaces would be.


def rule(pattern: str, *, exact: bool = True) -> Callable[[Function], Rule]:
    """Make a rewrite rule of a function `(b, **names)`, which `fold` takes among its `rules`.

    `pattern` is a Python expression such as "x * Sigmoid(x)". The function gets a builder and
    what the pattern's names have matched. It returns the value that replaces the match (several,
    for several outputs), None if it does not apply, or a string: the reason why the nodes stay.

    A rule that may change rounding is not `exact`, and `absorb=False` skips it.
    """
    if not isinstance(pattern, str):
        raise FolderError('a rule needs a pattern: write @folder.rule("Relu(Relu(x))")')
    return lambda function: _made(pattern, function, exact=exact)


def built_in(
    pattern: str,
    *,
    exact: bool = True,
    default: bool = True,
    phase: Phase = "main",
    shares: bool = False,
    moves_quantizers: bool = False,
    when: Callable[[Fact], bool] | None = None,
    reads_constant: bool = False,
    assumes: str | None = None,
) -> Callable[[Function], Rule]:
    """Like `rule`, for `folder.rules`. A test checks the op names, so that importing is quick."""
    more: dict[str, Any] = {
        "default": default,
        "phase": phase,
        "shares": shares,
        "when": when,
        "built_in": True,
    }
    more |= {"exact": exact, "moves_quantizers": moves_quantizers, "assumes": assumes}
    return lambda function: _made(pattern, function, reads_constant=reads_constant, **more)


def _made(text: str, function: Function, **fields: Any) -> Rule:
    name = getattr(function, "__name__", "rule").strip("_<>").replace("_", "-")
    module = getattr(function, "__module__", None) or "rules"
    group = module.removeprefix("folder.rules.").split(".")[0 if fields.get("built_in") else -1]
    signature = list(inspect.signature(function).parameters.values())
    wanted = {each.name: each for each in signature[1:] if each.kind is not each.VAR_KEYWORD}
    optional = frozenset(key for key, each in wanted.items() if each.default is not each.empty)
    try:
        for key in (key for key, each in wanted.items() if each.kind is each.VAR_POSITIONAL):
            raise FolderError(f"its parameter {key!r} gets a tuple, so it takes no star")
        tree = patterns.parse(text, optional, built_in=bool(fields.get("built_in")))
        bound = patterns.names(tree)
        if not signature or signature[0].name in bound:
            raise FolderError("the function's first parameter must be the builder")
        for key in sorted(wanted.keys() - optional - patterns.names(tree, always=True)):
            why = "only some of its alternatives do" if key in bound else "it does not"
            raise FolderError(f"it must bind the parameter {key!r}, but {why}")
        takes_all = signature[-1].kind is signature[-1].VAR_KEYWORD
        if not fields.get("built_in"):
            for key in sorted(() if takes_all else bound - wanted.keys()):
                raise FolderError(f"the function has no parameter {key!r}")
            check_ops(tree)
    except FolderError as error:
        raise FolderError(f"the pattern {text!r} of the rule {name}: {error}") from None
    parameters = frozenset(bound if takes_all else bound & wanted.keys())
    group, text = group.strip("_").replace("_", "-"), " ".join(text.split())
    fields |= {"function": function, "tree": tree, "parameters": parameters, "optional": optional}
    return Rule(name, group, text, **fields)


def check_ops(tree: Pattern) -> None:
    """Refuse an op, a keyword or a count of operands that no dialect has."""
    for call in patterns.calls(tree):
        if call.role or (forms := _forms(call)) is None:
            continue
        if not forms:
            hint = suggestion(call.op_type, sorted(registry.op_names()))
            raise FolderError(f"there is no op {call.op_type!r}{hint}")
        if len(call.operands) > (most := max(most for most, _ in forms)):
            raise FolderError(f"{call.op_type} takes at most {most} operands")
        known = set[str]().union(*(keywords for _, keywords in forms))
        for key in sorted(call.keywords.keys() - known):
            raise FolderError(f"{call.op_type} has no attribute {key!r}{suggestion(key, known)}")


def _forms(call: Call) -> list[tuple[float, set[str]]] | None:
    """None for an op of a domain that folder need not know all of."""
    found = (
        each.parameters(call.op_type)
        for each in registry.dialects()
        if call.domain in (None, each.domain)
    )
    return [form for form in found if form] or (None if call.domain else [])
