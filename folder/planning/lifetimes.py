"""Which values get a place in the arena, how large they are, and when they live."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from folder.evaluation.gates import Gates
from folder.evaluation.inference import Facts
from folder.ir.constants import DType
from folder.ir.errors import FolderError
from folder.ir.facts import Fact, Type
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value

_BY_DATA = "its size depends on data"


@dataclass(frozen=True)
class Tensor:
    dtype: DType
    shape: tuple[int, ...]
    first: int
    last: int
    """It lives from the step that makes it through the last that reads it."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def dense_strides(self) -> tuple[int, ...]:
        axes = range(len(self.shape))
        return tuple(math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in axes)

    def is_dense(self, strides: Sequence[int]) -> bool:
        return all(n == 1 or a == b for n, a, b in zip(self.shape, strides, self.dense_strides))


def gather_loops(graph: Graph) -> None:
    """Reorder the nodes so that those of each while loop follow one another."""
    if not (loops := Gates(graph).loops):
        return
    nodes, members = graph.nodes(), dict[object, list[Node]]()
    for node in nodes:
        members.setdefault(loops.get(node, node), []).append(node)
    order: nx.DiGraph[object] = nx.DiGraph()
    order.add_nodes_from(members)
    edges = ((loops.get(a, a), loops.get(b, b)) for b in nodes for a in graph.predecessors(b))
    order.add_edges_from((a, b) for a, b in edges if a != b)
    if not nx.is_directed_acyclic_graph(order):
        raise FolderError("a while loop needs one of its own results in order to start")
    units = nx.lexicographical_topological_sort(order, lambda unit: members[unit][-1].order)
    for place, node in enumerate([node for unit in units for node in members[unit]], 1):
        node.order = (place,)


def survey(
    graph: Graph, steps: Sequence[Node], facts: Facts
) -> tuple[dict[Value, Tensor], dict[str, str]]:
    """The tensors of the arena, and for each other result of an op the reason why it is not."""
    gates, tensors, outside = Gates(graph), {}, {}
    # The nodes of a loop take turns, so what goes in or comes out lives through all of them.
    moments: dict[object, list[int]] = {}
    for step, node in enumerate(steps):
        moments.setdefault(gates.loops.get(node, node), []).append(step)
    spans = {node: moments[gates.loops.get(node, node)] for node in steps}
    last = _last_reads(graph, {node: span[-1] for node, span in spans.items()})
    for node, span in spans.items():
        for value in filter(lambda value: value.name, node.outputs):
            fact = facts[value]
            if gates.in_frame(value):
                outside[value.name] = "it belongs to a while loop"
            elif reason := _obstacle(fact):
                outside[value.name] = reason
            else:
                assert fact.dtype is not None and fact.static_shape is not None
                life = span[0], last.get(value, span[-1])
                tensors[value] = Tensor(fact.dtype, fact.static_shape, *life)
    if _BY_DATA in outside.values():
        _require_sizes(graph)
    return tensors, outside


def _last_reads(graph: Graph, steps: Mapping[Node, int]) -> dict[Value | None, int]:
    last = {value: step for node, step in steps.items() for value in node.inputs}
    # An input's default is handed on as it is, so it must stay for the input's readers.
    defaults = (default for value in graph.inputs for default in value.node.inputs)
    return last | dict.fromkeys([*graph.outputs, *defaults], len(steps) - 1)


def _obstacle(fact: Fact) -> str | None:
    if fact.kind not in ("tensor", "unknown"):
        return f"it is no tensor ({fact.kind})"
    if fact.dtype is None:
        return "its type is unknown"
    if fact.dtype.hasobject:
        return "it holds strings"
    if fact.static_shape is None:
        return _BY_DATA
    return "its shape is not valid" if min(fact.static_shape, default=0) < 0 else None


def _require_sizes(graph: Graph) -> None:
    """A size can be blamed on the data only once those of the inputs are known."""
    names: dict[str, None] = {}
    for value in graph.inputs:
        declared = (value.declared and value.declared.type) or Type(kind="unknown")
        if declared.kind != "tensor" or not graph.fan_out(value.node):
            continue
        if declared.shape is None or None in declared.shape:
            what = "rank" if declared.shape is None else f"dim {declared.shape.index(None)}"
            raise FolderError(
                f"{what} of the input {value.name!r}, {declared}, has no value: "
                f"give one with --input-shape {value.name}:DIMS (input_shapes= in Python)"
            )
        names.update((dim, None) for dim in declared.shape if isinstance(dim, str))
    if names:
        flags = " ".join(f"--dim {name}=SIZE" for name in names)
        raise FolderError(
            f"a plan needs a value for each dynamic dim ({', '.join(map(repr, names))}): "
            f"give {flags} (dims= in Python)"
        )
