"""The graph. Its networkx DiGraph is the only store of topology."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, length_hint
from typing import Any

import networkx as nx

from folder.ir.errors import FolderError
from folder.ir.nodes import CAPTURE, OUTPUT, STRUCTURE, Node, Port, Rank, Value

MAX_NESTING = 24
"""How deep bodies and function calls may nest. Protobuf itself stops near 30."""
BACK_EDGE_SOURCES = frozenset({"NextIteration", "RefNextIteration"})
"""TensorFlow's while frames are cycles, closed by these ops."""


@dataclass(frozen=True)
class Header:
    """What a model says beside its graphs. Bodies share it with the graph around them."""

    dialect: str = "onnx"
    opsets: Mapping[str, int] = field(default_factory=dict)
    proto: Any = None
    """The model's message, without its graph."""
    stored_bytes: int | None = None
    weight_files: frozenset[str] = frozenset()
    """The real paths of the files that the model's external data is in."""
    folded: bool = False
    """Whether the facts of inner values are fresh, and may be written as annotations."""
    size_limit: int | None = None
    """The bytes that the model may take when saved."""

    @property
    def has_external_data(self) -> bool:
        return bool(self.weight_files)


class Graph:
    """A model, or the body of a node. Make one with `load`, `from_onnx` or `GraphBuilder`.

    An edge means "depends on". Its "operands" are the reader's positions that it serves, and
    "control" is set where it only orders two nodes.
    """

    def __init__(self, header: Header, proto: Any = None) -> None:
        self.header = header
        self.proto = proto
        """The graph's message, without nodes, values and weights."""
        self.inputs: list[Value] = []
        self.ports: list[Port] = []
        """The declaration of each output."""
        self.pinned: frozenset[str] = frozenset()
        """Values that the file names elsewhere, so that they must stay as they are."""
        self.sink = Node("", STRUCTURE, OUTPUT, 0, [], [])
        self.sink.rank = (1 << 62,)
        self._digraph: nx.DiGraph[Node] = nx.DiGraph()
        self._digraph.add_node(self.sink)
        self._placed = 0

    @property
    def digraph(self) -> nx.DiGraph[Node]:
        """A read-only view. Its nodes have a `name`, a `domain` and an `op_type`."""
        view: nx.DiGraph[Node] = self._digraph.copy(as_view=True)
        return view

    @property
    def outputs(self) -> list[Value]:
        return [value for value in self.sink.inputs if value]

    def __contains__(self, node: Node) -> bool:
        return self._digraph.has_node(node)

    def __repr__(self) -> str:
        ends = (", ".join(value.name for value in side) for side in (self.inputs, self.outputs))
        return "<Graph ({}) -> ({}): {} nodes>".format(*ends, sum(n.is_op for n in self.walk()))

    def nodes(self) -> list[Node]:
        """In an order that can be run, without the sink."""
        return sorted(self._digraph, key=attrgetter("rank"))[:-1]

    def walk(self) -> Iterator[Node]:
        """Its nodes and those of all bodies."""
        for node in self.nodes():
            yield node
            for body in node.bodies.values():
                yield from body.walk()

    def capture_nodes(self) -> list[Node]:
        return [node for node in self._digraph if node.op_type == CAPTURE and not node.is_op]

    def successors(self, node: Node) -> Iterator[Node]:
        return self._digraph.successors(node)

    def predecessors(self, node: Node) -> Iterator[Node]:
        return self._digraph.predecessors(node)

    def fan_out(self, node: Node) -> int:
        return length_hint(self._digraph.successors(node))  # Constant time, and no view is made.

    def has_edge(self, source: Node, target: Node) -> bool:
        return self._digraph.has_edge(source, target)

    def read_by(self, source: Node, reader: Node) -> list[Value]:
        """The outputs of `source` that `reader` reads, once for each position."""
        edge, inputs = self._digraph.get_edge_data(source, reader), reader.inputs
        return [value for at in edge["operands"] if (value := inputs[at])] if edge else []

    def uses(self, node: Node) -> Iterator[tuple[Node, Value]]:
        """Each reader with the output that it reads."""
        for reader in self._digraph.successors(node):
            for value in self.read_by(node, reader):
                yield reader, value

    def controls(self, node: Node) -> list[Node]:
        """The nodes that must run before `node` although it does not read them."""
        return [source for source, edge in self._digraph.pred[node].items() if "control" in edge]

    def controlled(self, node: Node) -> list[Node]:
        return [target for target, edge in self._digraph.succ[node].items() if "control" in edge]

    def add(self, node: Node, before: Node | None = None) -> Node:
        """Add `node` last, or just before another. Its operands must be in the graph."""
        self._placed += 1
        node.rank = (self._placed,) if before is None else _before(before.rank, self._placed)
        self._digraph.add_node(node)
        self._link(node)
        return node

    def remove(self, node: Node) -> None:
        self._digraph.remove_node(node)

    def set_inputs(self, node: Node, inputs: Iterable[Value | None]) -> None:
        for source in {value.node for value in node.inputs if value}:
            self._unlink(source, node, [])
        node.inputs = list(inputs)
        self._link(node)

    def set_outputs(self, values: Sequence[Value], ports: Sequence[Port]) -> None:
        self.set_inputs(self.sink, values)
        self.ports = list(ports)

    def redirect(
        self, node: Node, replacements: Mapping[Value, Value], spare: Node | None = None
    ) -> list[Node]:
        """Make the readers of `node`, but for `spare`, read other values. Returns those changed."""
        changed = []
        for reader in list(self._digraph.successors(node)):
            if reader is spare:
                continue
            inputs: Any = reader.inputs
            positions, staying = self._digraph.get_edge_data(node, reader)["operands"], []
            for position in positions:
                if (new := replacements.get(inputs[position])) is None:
                    staying.append(position)
                else:
                    inputs[position] = new
                    self._connect(new.node, reader, position)
            if len(staying) < len(positions):
                self._unlink(node, reader, staying)
                changed.append(reader)
        return changed

    def add_control(self, source: Node, target: Node) -> None:
        if not self._digraph.has_edge(source, target):
            self._digraph.add_edge(source, target, operands=[])
        self._digraph.get_edge_data(source, target)["control"] = True

    def remove_control(self, source: Node, target: Node) -> None:
        edge = self._digraph.get_edge_data(source, target)
        del edge["control"]
        self._unlink(source, target, edge["operands"])

    def _link(self, node: Node) -> None:
        for position, value in enumerate(node.inputs):
            if value is not None:
                self._connect(value.node, node, position)

    def _connect(self, source: Node, reader: Node, position: int) -> None:
        if (edge := self._digraph.get_edge_data(source, reader)) is None:
            self._digraph.add_edge(source, reader, operands=[position])
        else:
            edge["operands"].append(position)

    def _unlink(self, source: Node, reader: Node, staying: list[int]) -> None:
        edge = self._digraph.get_edge_data(source, reader)
        if staying or "control" in edge:
            edge["operands"] = staying
        else:
            self._digraph.remove_edge(source, reader)

    def is_back_edge(self, source: Node) -> bool:
        return source.op_type in BACK_EDGE_SOURCES and self.header.dialect == "tf"

    def sort(self) -> None:
        """Rank the nodes in topological order, moving as few as possible."""
        nodes = self.nodes()
        waiting = {
            node: sum(not self.is_back_edge(source) for source in self.predecessors(node))
            for node in nodes
        }
        ready = [(node.rank, node) for node in nodes if not waiting[node]]
        while ready:
            _, node = heapq.heappop(ready)
            del waiting[node]
            self._placed += 1
            node.rank = (self._placed,)
            for reader in () if self.is_back_edge(node) else self.successors(node):
                if reader is not self.sink:
                    waiting[reader] -= 1
                    if not waiting[reader]:
                        heapq.heappush(ready, (reader.rank, reader))
        if waiting:
            cycle = nx.find_cycle(self._digraph.subgraph(waiting))
            names = ", ".join(repr(edge[0].label) for edge in cycle[:5])
            raise FolderError(f"the graph has a cycle, through {names}")

    def copy(self, wanted: Callable[[Node], bool] | None = None) -> Graph:
        """A graph that shares no node with this one. Only constants keep their facts.

        `wanted` selects nodes; it must hold for all that a selected node or an output needs.
        """
        new = Graph(self.header, self.proto)
        new.pinned = self.pinned
        nodes = self.nodes() if wanted is None else list(filter(wanted, self.nodes()))
        values: dict[Any, Any] = {None: None}
        twins = {}
        for node in nodes:
            twin = twins[node] = node.twin()
            values.update(zip(node.outputs, twin.outputs))
        for place, (node, twin) in enumerate(twins.items(), 1):
            twin.inputs, twin.rank = [values[value] for value in node.inputs], (place,)
        new.inputs = [values[value] for value in self.inputs]
        new.sink.inputs, new.ports = [values[value] for value in self.outputs], list(self.ports)
        twins[self.sink], new._placed = new.sink, len(nodes)
        new._digraph.add_nodes_from(twins.values())
        for twin in twins.values():
            new._link(twin)
        if self.header.dialect != "onnx":
            for node, twin in twins.items():
                for source in self.controls(node):
                    new.add_control(twins[source], twin)
        return new

    def __getstate__(self) -> dict[str, Any]:
        nodes = [*self.nodes(), self.sink]
        wiring = [(node.inputs, self.controls(node)) for node in nodes]
        return {"nodes": nodes, "wiring": wiring, **self.__dict__, "_digraph": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        nodes, wiring = state.pop("nodes"), state.pop("wiring")
        self.__dict__.update(state, _digraph=nx.DiGraph())
        self._digraph.add_nodes_from(nodes)
        for node, (inputs, controls) in zip(nodes, wiring):
            node.inputs = inputs
            self._link(node)
            for source in controls:
                self.add_control(source, node)


def _before(rank: Rank, serial: int) -> Rank:
    """After everything that is before `rank` so far, because `serial` only ever grows."""
    return (*rank[:-1], rank[-1] - 1, serial)
