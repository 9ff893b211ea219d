"""Keeping a model loadable.

A runtime checks a model on loading as far as it can see shapes and constants. A fold lets it see
more, and it may then refuse a node that it used to run, or never had to run. So the result is
searched for such nodes. If there are any, the fold is repeated with the nodes kept that hid them.
Where nothing can hide one, as with pinned shapes, it is repeated with the rules of `_DISPUTES`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import networkx as nx
import numpy as np

from folder.analysis.analyzer import Analyzer
from folder.analysis.inference import Facts, Inference
from folder.analysis.transfer import Operands
from folder.folding.opset import opset_limit
from folder.folding.options import Options
from folder.folding.report.report import Report
from folder.ir.facts import MAX_ELEMENTS, UNKNOWN, Fact, tensor
from folder.ir.graph import Graph
from folder.ir.nodes import CAPTURE, Node, Value
from folder.ops.op import Invalid
from folder.ops.registry import dialect_of, lookup
from folder.ops.windows import cells
from folder.rewriting.reasons import SkipReason
from folder.targets import default_target
from folder.targets.forms import FORM_DEPTH, FORMS

_DISPUTES = "disputes"
"""The group of rules that write a node of disputed size in another form."""
_LOADING_FORMS = {name: form for name, form in FORMS.items() if form.fails_loading}
_OPS_OF_FORMS = frozenset().union(*(form.op_types for form in _LOADING_FORMS.values()))


Held = Mapping[str, SkipReason]
"""Why nodes must be kept, by the names of their outputs."""


def fold_loadably(
    original: Graph, options: Options, fold: Callable[[Options, Held], tuple[Graph, Report]]
) -> tuple[Graph, Report]:
    """Calls `fold` until the runtime would load its result, or warns that it may not."""
    held: dict[str, SkipReason] = {}
    warnings: list[str] = []
    own = dialect_of(original.header).version
    while True:
        folded, report = fold(options, held)
        limit = opset_limit(folded, own) if options.opset else None
        if limit and options.fuse:  # The opset is only a means, so it gives way.
            advice = "For another runtime, raise it without --fuse and then fuse the result"
            warnings = [f"{limit.why}, so the opset is {limit.last}, not {options.opset}. {advice}"]
            options = replace(options, opset=limit.last)
        elif limit:
            warnings.append(limit.why)
            break
        else:
            found = list(hazards(folded))
            if (hiding := _hiding_nodes(original, folded, found)).keys() - held.keys():
                held |= hiding
                continue
            exposed = _still_exposed(original, folded) if held or found else []
            if not exposed or _DISPUTES in (rules := options.rules or ()):
                warnings += exposed
                break
            options, held = replace(options, rules=[*rules, _DISPUTES]), {}
    return folded, replace(report, warnings=(*report.warnings, *warnings))


def _hiding_nodes(original: Graph, folded: Graph, found: list["Hazard"]) -> Held:
    """The nodes of `original` that hid the hazards of `folded`."""
    if not found:
        return {}
    before = _Original(original, folded)
    return {
        value.name: SkipReason("policy", f"folding it would expose {hazard}")
        for hazard in found
        for node in before.hiding(hazard)
        for value in node.outputs
        if value.name
    }


def _still_exposed(original: Graph, folded: Graph) -> list[str]:
    """A runtime folds the Shape of a pinned input by itself, and so sees past kept nodes."""
    before, after = (hazards(_as_loaded(x, folds_constants=True)) for x in (original, folded))
    known = {hazard.node.label for hazard in before}
    return [f"the model may not load with {x}" for x in after if x.node.label not in known]


class Hazard(NamedTuple):
    """A node that may stop a runtime from loading its model."""

    node: Node
    owners: tuple[Node, ...]
    """The nodes whose bodies it lies in, the outermost first."""
    why: str
    spreads: bool = False
    """The runtime infers a wrong size, which fails only where it meets a right one."""
    depth: int = 0
    """How many nodes before it are part of the hazard, at most."""

    def __str__(self) -> str:
        return f"the {self.node.op_type} {self.node.label!r}: {self.why}"


def hazards(graph: Graph, owners: tuple[Node, ...] = ()) -> Iterator[Hazard]:
    """The hazards of a graph whose values have their facts, and of its bodies."""
    dialect = dialect_of(graph.header)
    for node in graph.nodes():
        if not node.is_op:
            continue
        if dialect.has_disputed_size(node):
            why = "a runtime's shape inference and its kernel differ on it"
            yield Hazard(node, owners, why, spreads=True)
        elif owners and _fails_inference(graph, node):
            yield Hazard(node, owners, "a runtime refuses it even in a body that never runs")
        elif node.op_type in _OPS_OF_FORMS and (refusal := _refused_form(graph, node)):
            yield Hazard(node, owners, refusal, depth=FORM_DEPTH)
        for body in node.bodies.values():
            _show_outer_constants(node, body)
            yield from hazards(body, (*owners, node))


def _fails_inference(graph: Graph, node: Node) -> bool:
    if node.bodies or not node.outputs or node.outputs[0].fact.kind != "unknown":
        return False
    op, operands = lookup(node, graph.header), [x and x.fact for x in node.inputs]
    return op is not None and isinstance(Analyzer().analyse(op, node, operands).problem, Invalid)


def _refused_form(graph: Graph, node: Node) -> str | None:
    for name, form in _LOADING_FORMS.items():
        # The target is asked last, since most folds need not read its file.
        if form.matches(node) and (target := default_target(graph.header)) and name in target.avoid:
            return f"{target} {form.complaint}"
    return None


def _show_outer_constants(owner: Node, body: Graph) -> None:
    """A runtime sees these from within the body, so the captures get their facts."""
    captured = owner.inputs[len(owner.operands) :]
    for capture in body.capture_nodes():
        if (outer := captured[capture.attrs["slot"]]) and outer.fact.constant:
            capture.outputs[0].fact = outer.fact


@dataclass
class _Loading(Inference):
    """Infers only what a runtime does on loading."""

    folds_constants: bool = False

    def outputs(self, graph: Graph, node: Node, inputs: Operands) -> list[Fact]:
        facts = super().outputs(graph, node, inputs)
        if node.bodies or node.function:  # A runtime makes less of these than folder does.
            return [tensor(x.dtype, None) if x.kind == "tensor" else UNKNOWN for x in facts]
        keeps = self.folds_constants
        return [x if keeps and x.constant else x.without_content() for x in facts]


def _as_loaded(graph: Graph, *, folds_constants: bool) -> Graph:
    """A copy whose values have the facts that a runtime finds, with or without its optimiser."""
    graph, analyzer = graph.copy(), Analyzer()
    facts: Facts = analyzer.symbols.of_inputs(graph.inputs)
    loading = _Loading(analyzer, in_bodies=facts, folds_constants=folds_constants)
    with np.errstate(all="ignore"):
        loading.extend(graph, graph.nodes(), facts)
    for value, fact in facts.items():
        value.fact = fact
    return graph


class _Original:
    """The original model as a runtime sees it, beside what the fold has made of it."""

    def __init__(self, original: Graph, folded: Graph) -> None:
        graph = _as_loaded(original, folds_constants=False)
        self.hazards = {hazard.node for hazard in hazards(graph)}
        nodes = list(graph.walk())
        self.owners = {body: node for node in nodes for body in node.bodies.values()}
        self.producers = {x.name: node for node in nodes if node.is_op for x in node.outputs}
        self.producers.pop("", None)
        self.after = {x.name: x.fact for n in folded.walk() if n.is_op for x in n.outputs}

    def hiding(self, hazard: Hazard) -> set[Node]:
        """The nodes that kept the runtime from seeing `hazard`."""
        if (node := self._counterpart(hazard)) is None:
            return set()
        if node not in self.hazards:
            seeds = [node]
            for _ in range(hazard.depth):
                seeds += [x.node for each in seeds for x in each.inputs if x]
            return self._with_hiding_ancestors(seeds)
        if not hazard.spreads:
            return set()
        # The runtime saw the wrong size before. What it did not see are the sizes that this meets.
        later = _descendants(node)
        met = (x for each in later - {node} for x in each.inputs if x and x.node not in later)
        return self._with_hiding_ancestors(x.node for x in met if self._hides_a_size(x))

    def _counterpart(self, hazard: Hazard) -> Node | None:
        """The original's node of that name. For a new node, the first later one that it has."""
        for start in (hazard.node, *reversed(hazard.owners)):
            for node in sorted(_descendants(start), key=lambda each: each.order):
                for value in node.outputs:
                    if value.name in self.producers:
                        return self.producers[value.name]
        return None

    def _with_hiding_ancestors(self, nodes: Iterable[Node]) -> set[Node]:
        found, pending = set[Node](), list(nodes)
        while pending:
            if (node := pending.pop()) in found:
                continue
            found.add(node)
            pending += (inner for body in node.bodies.values() for inner in body.nodes())
            for value in filter(None, node.inputs):
                value = self._outside(value)
                if value.node.is_op and (value.name not in self.after or self._hides_a_size(value)):
                    pending.append(value.node)
        return {node for node in found if node.is_op}

    def _outside(self, value: Value) -> Value:
        """For a capture, the outer value that it stands for."""
        node = value.node
        if node.is_op or node.op_type != CAPTURE or node.graph is None:
            return value
        owner = self.owners[node.graph]
        return self._outside(owner.inputs[len(owner.operands) + node.attrs["slot"]] or value)

    def _hides_a_size(self, value: Value) -> bool:
        """Whether it is small enough to be shape arithmetic, or the fold may know more dims."""
        value = self._outside(value)
        seen, now = value.fact, self.after.get(value.name)
        if not value.node.is_op:
            return False
        if seen.static_shape is not None:
            return len(seen.static_shape) <= 1 and cells(seen) <= MAX_ELEMENTS
        return now is None or _static_dims(now) != _static_dims(seen)


def _static_dims(fact: Fact) -> list[int | None] | None:
    return None if fact.shape is None else [x if isinstance(x, int) else None for x in fact.shape]


def _descendants(node: Node) -> set[Node]:
    """With `node` itself, within its graph."""
    assert node.graph
    return {node, *nx.descendants(node.graph.digraph, node)}
