"""One fold from start to end."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from folder.evaluation.inputs import specialize_inputs
from folder.folding import outputs
from folder.folding.blame import reasons_to_stay
from folder.folding.editing import FOLDED_SUFFIX
from folder.folding.options import Options
from folder.folding.refutation import has_new_evidence
from folder.folding.report import Decision, Report
from folder.folding.run import Controls, Run
from folder.folding.visitor import Visitor
from folder.ir.collector import collector_paused
from folder.ir.facts import UNKNOWN
from folder.ir.graph import Graph
from folder.ir.nodes import Node
from folder.ops.dialect import Dialect
from folder.ops.registry import dialect_of
from folder.ops.shapes import TO_THE_END
from folder_kernels import reusing_buffers


@dataclass(frozen=True)
class Folded:
    graph: Graph
    report: Report


def fold(original: Graph, options: Options, controls: Controls = Controls()) -> Folded:  # noqa: B008
    with collector_paused(), np.errstate(all="ignore"), reusing_buffers():
        graph, dialect = original.copy(), dialect_of(original.header)
        nodes = list(graph.walk())
        before = _op_counts(nodes, dialect)
        stored = sum(node.size for node in nodes)
        run = Run(graph, nodes, options, controls)
        if options.outputs is not None:
            outputs.select_outputs(graph, options.outputs, dialect)
        pinned = specialize_inputs(
            graph,
            input_shapes=options.input_shapes,
            dims=options.dims,
            input_values=options.input_values,
            trust_dim_names=options.trust_dim_names,
            freeze_initializers=options.freeze_initializers,
        )
        # What is known at the end must follow from the folded model alone.
        while _visit(graph, run) and (
            run.has_unproved_facts or has_new_evidence(graph, run.symbols)
        ):
            _forget_facts(graph, run)

        refined = bool(pinned or options.input_shapes or options.input_values)
        outputs.refine_outputs(graph, pinned, all_of_them=refined)
        corrections = list(outputs.correct_outputs(graph))
        _name_folded_weights(graph, run)
        stays = list(reasons_to_stay(graph, run))
        nodes = list(graph.walk())
        size = run.size + sum(node.size for node in nodes) - stored
        limit = None if math.isinf(run.allowed_growth) else run.size + int(run.allowed_growth)
        graph.header = replace(graph.header, stored_bytes=size, size_limit=limit, folded=True)
        constants = [node.outputs[0].fact.content for node in nodes if node.is_constant]
        _forget_contents(nodes)
        report = Report(
            ops_before=before,
            ops_after=_op_counts(nodes, dialect),
            bytes_before=run.size,
            bytes_after=size,
            computed_bytes=run.computer.tally(constants),
            assumptions=(*_assumed_of_dims(graph, options), *run.assumptions, *corrections),
            decisions=(*_edits(run), *stays),
            _graphs=(original, graph),
        )
        return Folded(graph, report)


def _visit(graph: Graph, run: Run) -> bool:
    """Returns whether the graph changed."""
    before = len(run.events)
    for value in graph.inputs:
        value.fact = run.symbols.of_input(value)
    Visitor(run, graph).fold()
    return len(run.events) > before


def _forget_facts(graph: Graph, run: Run) -> None:
    run.symbols.by_name.clear()
    run.symbol_owners.clear()
    run.has_unproved_facts = False
    run.invalid.clear()
    run.pure.clear()
    for node in graph.walk():
        for value in () if node.is_constant else node.outputs:
            value.fact = UNKNOWN


def _op_counts(nodes: list[Node], dialect: Dialect) -> dict[str, int]:
    if dialect.values_name_nodes:
        return dict(Counter(map(dialect.op_type_in_file, nodes)).most_common())
    return dict(Counter(node.op_type for node in nodes if node.is_op).most_common())


def _name_folded_weights(graph: Graph, run: Run) -> None:
    exported = set(graph.outputs)
    for node in graph.nodes():
        for body in node.bodies.values():
            _name_folded_weights(body, run)
        if node.is_constant and node.proto is None:
            value = node.outputs[0]
            if value in run.origins and value not in exported:
                value.name = run.names.fresh(run.origins[value] + FOLDED_SUFFIX)
            node.name = value.name


def _forget_contents(nodes: list[Node]) -> None:
    """What was known but not written would only hold memory."""
    for node in nodes:
        if not node.is_constant:
            for value in node.outputs:
                if value.fact.content is not None:
                    value.fact = value.fact.without_content()


def _edits(run: Run) -> Iterator[Decision]:
    for label, op_type, outcome, detail, result, cause in run.events:
        yield Decision(label, op_type, outcome, detail, result and result.current().name, cause)


def _assumed_of_dims(graph: Graph, options: Options) -> Iterator[str]:
    types = [value.declared.type for value in graph.inputs if value.declared]
    declared = [dim for each in types if each for dim in each.shape or ()]
    for name, count in Counter(dim for dim in declared if isinstance(dim, str)).items():
        if count > 1 and options.trust_dim_names:
            yield f"the {count} input dims named {name!r} are one size"
    if not all(isinstance(dim, int) for dim in declared):
        yield f"dynamic dims are below {TO_THE_END:,}, and arithmetic on them does not overflow"
