"""`partition`, and what can be done with its result."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from folder.evaluation.eager import bind, evaluate
from folder.evaluation.inference import infer
from folder.ir.collector import collector_paused
from folder.ir.errors import FolderError
from folder.ir.facts import Fact, Type
from folder.ir.graph import Graph
from folder.ir.nodes import Node
from folder.ops import ge
from folder.ops.registry import dialect_of
from folder.planning.cutting import Cutter
from folder.planning.joining import Joiner
from folder.planning.parts import Boundary, Part, is_boundary, is_input, peer_of, peers
from folder.planning.pictures import partitions_dot
from folder.planning.stages import stages

Assignment = Callable[[Node], str] | Mapping[str, str]


@dataclass(frozen=True)
class Partitioning:
    parts: tuple[Part, ...]
    """In an order that can be run."""
    _original: Graph = field(repr=False)
    _as_cut: tuple[Part, ...] = field(repr=False)

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        """By peerIndex."""
        return tuple(boundary for part in self.parts for boundary in part.incoming)

    def replace(self, index: int, graph: Graph) -> Partitioning:
        """With `graph` in place of `parts[index].graph`, whose boundaries it must keep."""
        require_graph(graph)
        if not isinstance(index, int) or not -len(self.parts) <= index < len(self.parts):
            raise FolderError(f"there is no part {index!r}; there are {len(self.parts)}")
        parts = list(self.parts)
        parts[index] = dataclasses.replace(parts[index], graph=graph)
        _check_replacement(parts[index], self._original)
        return dataclasses.replace(self, parts=tuple(parts))

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Evaluate the parts one by one. Returns the model's outputs by name."""
        require_ends(self.parts, "run")
        given = {value.name: fed for value, fed in bind(self._original, feeds).items()}
        in_transit: dict[int, Any] = {}
        results: dict[str, Any] = {}
        for part in self.parts:
            graph, nodes = part.graph, part.graph.nodes()
            arrived = {b.peer_index: in_transit.pop(b.peer_index) for b in part.incoming}
            own = {value.name: given[value.name] for value in graph.inputs if value.name in given}
            for peer, node in peers(nodes, ge.PLACEHOLDER, part.incoming).items():
                own.update((value.name, arrived[peer]) for value in node.inputs if value)
            outputs = evaluate(graph, own)
            for peer, node in peers(nodes, ge.END, part.outgoing).items():
                in_transit[peer] = outputs[node.outputs[0].name]
            results.update((name, outputs[name]) for name in part.results)
        return {port.name: results[port.name] for port in self._original.ports}

    def merge(self) -> Graph:
        """One graph again, without the Ends and PlaceHolders that `partition` made."""
        require_ends(self.parts, "merge")
        with collector_paused():
            return Joiner(self._original, self.parts, untouched=self.parts == self._as_cut).join()

    def to_dot(self) -> str:
        """The parts and what passes between them, for Graphviz."""
        return partitions_dot(self.parts, {value.name for value in self._original.inputs})


def require_ends(parts: Iterable[Part], action: str) -> None:
    nodes = [n for part in parts for n in part.graph.walk() if n.domain == ge.DOMAIN]
    ends = {peer_of(node) for node in nodes if is_boundary(node, ge.END)}
    for node in nodes:
        if is_boundary(node, ge.PLACEHOLDER) and peer_of(node) not in ends:
            raise FolderError(
                f"cannot {action} the partitions: the PlaceHolder {node.label!r} has no End "
                f"with its peerIndex, {peer_of(node)}"
            )


def partition(graph: Graph, assign: Assignment) -> Partitioning:
    """Split `graph` between engines. `graph` is left as it is.

    `assign` names each op's engine. It is a mapping by node name, or a function of a node, which
    has a `name`, an `op_type` and a `domain`. Bodies go with their node.
    """
    require_graph(graph)
    if not (callable(assign) or isinstance(assign, Mapping)):
        raise FolderError(f"assign must be a function or a mapping, not {type(assign).__name__}")
    engines = {node: _engine(node, assign) for node in graph.nodes() if node.is_op}
    with collector_paused():
        parts = Cutter(graph, stages(graph, engines) or [("host", [])]).parts()
    return Partitioning(parts, graph, parts)


def require_graph(graph: Graph) -> None:
    if not isinstance(graph, Graph):
        raise FolderError(f"expected a Graph, such as `load` gives, not {type(graph).__name__}")


def _engine(node: Node, assign: Assignment) -> str:
    try:
        engine = assign[node.label] if isinstance(assign, Mapping) else assign(node)
    except KeyError:
        if not isinstance(assign, Mapping):
            raise
        raise FolderError(f"assign has no engine for the node {node.label!r}") from None
    if not isinstance(engine, str) or not engine:
        raise FolderError(f"assign must name an engine for {node.label!r}, not give {engine!r}")
    return engine


def _check_replacement(part: Part, original: Graph) -> None:
    def refusal(why: str) -> FolderError:
        return FolderError(f"cannot replace {part.name}: {why}")

    graph, nodes, dialect = part.graph, part.graph.nodes(), dialect_of(original.header)
    if graph.header.dialect != original.header.dialect:
        raise refusal("the graph is of another dialect")
    for node in graph.walk():
        if node.is_op and node.domain in original.header.opsets and not dialect.adopts(node):
            theirs = original.header.opsets[node.domain]
            raise refusal(f"{node.label!r} is of opset {node.version}, and the model of {theirs}")
    allowed = Counter(value.name for value in original.inputs)
    for node in peers(nodes, ge.PLACEHOLDER, part.incoming).values():
        if len(node.inputs) != 1 or not node.inputs[0] or not is_input(node.inputs[0].node):
            raise refusal(f"the PlaceHolder {node.label!r} must read an input of the graph")
        allowed[node.inputs[0].name] += 1
    for value in graph.inputs:
        if allowed[value.name] != 1:
            raise refusal(f"the input {value.name!r} must be the model's, or one PlaceHolder's")
    outputs = {port.name for port in graph.ports}
    if missing := [name for name in part.results if name not in outputs]:
        raise refusal(f"the model's output {missing[0]!r} is missing")
    ends, facts = peers(nodes, ge.END, part.outgoing), infer(graph)
    for boundary in part.outgoing:
        end, peer = ends.get(boundary.peer_index), boundary.peer_index
        if end is None or not end.outputs or end.outputs[0].name not in outputs:
            raise refusal(f"the PlaceHolder with peerIndex {peer} needs an End among the outputs")
        if any(reader is not graph.sink for reader in graph.successors(end)):
            raise refusal(f"the End {end.label!r} must have no readers")
        if boundary.control == bool(end.inputs) or _differs(facts[end.outputs[0]], boundary.type):
            found = facts[end.outputs[0]]
            raise refusal(f"the End with peerIndex {peer} gives {found}, not {boundary.type}")


def _differs(fact: Fact, declared: Type) -> bool:
    """Only where both are known."""
    if fact.dtype is not None and declared.dtype is not None and fact.dtype != declared.dtype:
        return True
    if fact.shape is None or declared.shape is None:
        return False
    return len(fact.shape) != len(declared.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(fact.shape, declared.shape)
    )
