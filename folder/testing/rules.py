"""The property test of a rewrite rule."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from folder import api
from folder.checking import Comparison, Inconclusive, check
from folder.checking.signatures import declared
from folder.checking.subjects import Model, Subject
from folder.ir.errors import FolderError
from folder.ir.graph import Graph
from folder.ir.invariants import verify
from folder.rewriting.rule import Rule
from folder.testing.assertions import failure_message
from folder.testing.matches import instance_of
from folder.testing.mutations import mutated
from folder_kernels.dtypes import FLOATS

_SPECIAL = (np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0)
_TRIES_PER_EXAMPLE = 2


def assert_rule_holds(
    rule: Rule,
    matches: Sequence[Model] = (),
    near_misses: Sequence[Model] = (),
    *,
    max_examples: int = 100,
    feeds: Sequence[Mapping[str, Any]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> None:
    """Hold `rule` against eager evaluation. Fails if it changes a result, raises or never fires.

    It must fire on each of `matches` and on none of `near_misses`. Without `matches`, graphs are
    made from its pattern. Each is then varied: another axis, dtype or constant, a second reader,
    dims of 0 and 1. An exact rule must give equal numbers, unless `rtol` or `atol` is set.
    `feeds` are for inputs that cannot be guessed, and `options` are those of `fold`.
    """
    if not isinstance(rule, Rule):
        raise FolderError(f"{rule!r} is no rule; see `folder.rule`")
    if rule.exact and rtol is None and atol is None:
        rtol = atol = 0
    options = {"absorb": not rule.exact, **options, "rules": [rule, *options.get("rules", ())]}
    trial = _Trial(rule, options, {"feeds": feeds, "rtol": rtol, "atol": atol})
    seeds = [Subject.of(model).graph for model in (*matches, *near_misses)]
    for at, graph in enumerate(seeds):
        if trial.fires(graph, must_run=True) != (is_match := at < len(matches)):
            what = f"does not fire on match {at}" if is_match else "fires on a near miss"
            raise AssertionError(failure_message([f"{rule.name} {what}"], graph, {}))

    # The graphs are small from the start, so they need no shrinking: the least changed come first.
    for number in range(total := max_examples * (1 if matches else _TRIES_PER_EXAMPLE)):
        random, changes = Random(number), bool(matches) + max(4 * number // total - 1, 0)
        if drawn := random.choice(seeds) if matches else instance_of(rule, random):
            trial.fires(mutated(drawn, random, changes))
    if not trial.compared:
        raise AssertionError(
            f"{rule.name} never fired on a graph that runs; give it `matches` on which it should"
        )


@dataclass
class _Trial:
    rule: Rule
    options: dict[str, Any]
    settings: dict[str, Any]
    compared: int = 0

    def fires(self, graph: Graph, *, must_run: bool = False) -> bool:
        folded = api.fold(graph, **self.options)
        own = [each for each in folded.report.decisions if each.rule == self.rule.name]
        faults = [each.detail for each in own if each.reason == "error"]
        if faults := faults or verify(folded.graph):
            raise AssertionError(failure_message(faults, graph, {}))
        if all(each.outcome == "stayed" for each in own):
            return False
        with suppress(*[Inconclusive] * (not must_run)):
            for comparison in self._comparisons(graph, folded.graph):
                if found := comparison.mismatches:
                    lines = [f"{self.rule.name} changes the results", *map(str, found)]
                    raise AssertionError(failure_message(lines, graph, found[0].feeds))
            self.compared += 1
        return True

    def _comparisons(self, graph: Graph, folded: Graph) -> Iterator[Comparison]:
        types = {value.name: declared(value) for value in graph.inputs}
        try:
            yield (first := check(graph, folded, runtime="evaluate", **self.settings))
        except FolderError as error:  # The feeds may not suit a variation.
            raise Inconclusive(str(error)) from None
        if self.rule.exact and not self.settings["feeds"]:
            feed = {
                name: np.resize(np.array(_SPECIAL[at % 3 :], dtype), shape)
                for at, (name, shape) in enumerate(first.runs[0].items())
                if types[name].kind == "tensor" and (dtype := types[name].dtype) in FLOATS
            }
            settings: dict[str, Any] = {**self.settings, "feeds": feed}
            with suppress(Inconclusive):
                yield check(graph, folded, runtime="evaluate", **settings)
