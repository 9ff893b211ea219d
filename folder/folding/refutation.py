"""Ruling out what would make the original model fail, since no promise covers those runs."""

import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence

from folder.evaluation.inference import Facts, Inference, Symbols
from folder.ir import dims
from folder.ir.dims import Dim
from folder.ir.facts import Fact
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value
from folder.ops.op import Invalid

_LOOKAHEAD = 256
"""How many nodes may be looked at for one question."""
_MOST_DIMS = 8


def _is_refuted(graph: Graph, symbols: Symbols, nodes: Iterator[Node], facts: Facts) -> bool:
    """Every node of a graph runs whenever the graph does, so one invalid node is proof."""
    inference = Inference(symbols, strict=True, allowance=_LOOKAHEAD)
    try:
        inference.extend(
            graph, itertools.takewhile(lambda _: inference.allowance > 0, nodes), facts
        )
    except Invalid:
        return True
    return False


def rule_out_empty_inputs(graph: Graph, symbols: Symbols) -> list[Value]:
    """Raise to 1 the lower bound of each input dim that the model refuses to be 0.

    This matters most to Reshape, whose 0 and -1 mean something else for an empty tensor.
    Returns the inputs whose facts changed.
    """
    early = _early_ops(graph)
    before = [x.fact for x in graph.inputs]
    unknowns = {d: None for x in graph.inputs for d in x.fact.shape or () if dims.atom_of(d)}
    doubtful = [dim for dim in unknowns if not dims.is_positive(dim)][:_MOST_DIMS]
    for dim in doubtful:
        if _refuses_zero(graph, early, dim):
            positive = dims.symbol(name := dims.name_of(dim), low=1)
            for x in graph.inputs:
                x.fact = _with(x.fact, dim, positive)
            if name:
                symbols.by_name[name] = positive
    return [x for x, fact in zip(graph.inputs, before) if x.fact.shape != fact.shape]


def has_lost_evidence(graph: Graph) -> bool:
    """Whether the nodes that refused an empty input have since been folded away."""
    sizes = {d for x in graph.inputs for d in x.fact.shape or () if dims.atom_of(d)}
    ruled_out = list(filter(dims.is_positive, sizes))
    early = _early_ops(graph) if ruled_out else []
    return not all(_refuses_zero(graph, early, dim) for dim in ruled_out)


def _early_ops(graph: Graph) -> list[Node]:
    return list(itertools.islice((node for node in graph.nodes() if node.is_op), _LOOKAHEAD))


def _refuses_zero(graph: Graph, nodes: list[Node], dim: Dim) -> bool:
    facts = {x: _with(x.fact, dim, 0) for x in graph.inputs}
    return _is_refuted(graph, Symbols(), iter(nodes), facts)


def _with(fact: Fact, old: Dim, new: Dim) -> Fact:
    return fact._replace(shape=fact.shape and tuple(new if d == old else d for d in fact.shape))


def only_viable_branch(
    graph: Graph, symbols: Symbols, node: Node, branches: Mapping[str, Sequence[Fact] | None]
) -> str | None:
    """The one branch that neither fails nor makes a later node invalid, if the others do."""
    possible = {name: facts for name, facts in branches.items() if facts is not None}
    if len(possible) == 1:
        return next(iter(possible))
    if len({tuple(fact.rank for fact in facts) for facts in possible.values()}) < 2:
        return None
    viable = [
        name
        for name, facts in possible.items()
        if not _is_refuted(
            graph, symbols, _descendants(graph, node), dict(zip(node.outputs, facts))
        )
    ]
    return viable[0] if len(viable) == 1 else None


def _descendants(graph: Graph, node: Node) -> Iterator[Node]:
    seen, waiting = {node, graph.sink}, list[tuple[object, Node]]()
    while True:
        for reader in itertools.islice(graph.successors(node), _LOOKAHEAD):
            if reader not in seen:
                seen.add(reader)
                heapq.heappush(waiting, (reader.rank, reader))
        if not waiting:
            return
        yield (node := heapq.heappop(waiting)[1])
