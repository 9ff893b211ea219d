"""`plan_memory`, and its result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from folder.evaluation.gates import Gates
from folder.evaluation.inference import infer
from folder.evaluation.inputs import specialize_inputs
from folder.ir.collector import collector_paused
from folder.ir.errors import FolderError
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value
from folder.planning.arena import Layout, Packer
from folder.planning.execution import Execution, Program
from folder.planning.lifetimes import Tensor, gather_loops, survey
from folder.planning.partitions import require_graph
from folder.planning.pictures import arena_svg
from folder.planning.subtensors import Alias, Analysis, Copy, Kind

_MAX_BYTES = 1 << 62


@dataclass(frozen=True)
class View:
    kind: Kind
    parent: str
    coordinates: tuple[int, ...]
    """Of its first element, in the parent."""
    strides: tuple[int, ...]
    """In bytes of the arena."""


@dataclass(frozen=True)
class Plan:
    """Sizes and offsets are in bytes. Values go by their names."""

    size: int
    lower_bound: int
    """The most bytes that live at once."""
    size_without_reuse: int
    alignment: int
    steps: tuple[str, ...] = field(repr=False)
    """The ops, in the order that the plan is for."""
    tensors: Mapping[str, Tensor] = field(repr=False)
    offsets: Mapping[str, int] = field(repr=False)
    """Of each tensor's first element, views included."""
    views: Mapping[str, View] = field(repr=False)
    skipped: tuple[int, ...] = field(repr=False)
    """The steps that views leave nothing to do."""
    copies: tuple[Copy, ...] = field(repr=False)
    outside: Mapping[str, str] = field(repr=False)
    """Why a result of an op has no place in the arena."""
    _program: Program = field(repr=False, compare=False)

    @property
    def copies_saved(self) -> int:
        return len(self.views)

    @property
    def bytes_saved(self) -> int:
        """What those copies would have moved."""
        return sum(self.tensors[name].size for name in self.views)

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Evaluate with every planned tensor in one buffer. Returns the outputs by name."""
        buffer = np.zeros(self.size, np.uint8)
        slots = {}
        for name, tensor in self.tensors.items():
            strides = self.views[name].strides if name in self.views else None
            try:
                slots[name] = np.ndarray(
                    tensor.shape, tensor.dtype, buffer.data, self.offsets[name], strides
                )
            except (TypeError, ValueError):
                raise FolderError(f"the plan puts {name!r} outside its arena") from None
        return Execution(self._program, slots, buffer).results(feeds)

    def to_dict(self) -> dict[str, Any]:
        """For JSON."""
        totals = ("size", "lower_bound", "size_without_reuse", "alignment")
        tensors = [
            {
                "name": name,
                "dtype": tensor.dtype.name,
                "shape": list(tensor.shape),
                "offset": self.offsets[name],
                "size": tensor.size,
                "first": tensor.first,
                "last": tensor.last,
                "view": _listed(asdict(self.views[name])) if name in self.views else None,
            }
            for name, tensor in self.tensors.items()
        ]
        return {
            "format_version": 1,
            **{key: getattr(self, key) for key in (*totals, "copies_saved", "bytes_saved")},
            "steps": list(self.steps),
            "skipped": list(self.skipped),
            "tensors": tensors,
            "copies": [copy._asdict() for copy in self.copies],
            "outside": [{"name": name, "reason": why} for name, why in self.outside.items()],
        }

    def to_svg(self) -> str:
        """A picture of offset against time."""
        return arena_svg(self.to_dict())


def _listed(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: list(x) if isinstance(x, tuple) else x for key, x in fields.items()}


def plan_memory(
    graph: Graph,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    alignment: int = 64,
    strided: bool = False,
) -> Plan:
    """Lay out the results of all ops in one arena. Inputs and constants stay where they are.

    `dims` and `input_shapes` give dynamic dims their values, as for `fold`. `strided` allows
    views that are not contiguous.
    """
    require_graph(graph)
    if not isinstance(alignment, Integral) or not 0 < alignment <= 1 << 32:
        raise FolderError(f"alignment must be from 1 to 2**32 bytes, not {alignment!r}")
    alignment = int(alignment)
    with collector_paused():
        graph = graph.copy()
        specialize_inputs(graph, input_shapes=input_shapes, dims=dims)
        gather_loops(graph)
        facts, steps = infer(graph), [node for node in graph.nodes() if node.is_op]
        tensors, outside = survey(graph, steps, facts)
        without_reuse = sum(t.size + -t.size % alignment for t in tensors.values())
        if without_reuse >= _MAX_BYTES:
            raise FolderError(f"the tensors take {without_reuse:,} bytes, too many for any arena")
        analysis = Analysis(graph, facts, tensors, strided=strided)
        layout = Packer(tensors, alignment).best(analysis.aliases)
        kept = [place.alias for place in layout.positions.values() if place.alias]
        program = _program(graph, analysis, kept)
        return Plan(
            size=layout.size,
            lower_bound=layout.lower_bound,
            size_without_reuse=without_reuse,
            alignment=alignment,
            steps=tuple(node.label for node in steps),
            tensors={value.name: tensor for value, tensor in tensors.items()},
            offsets={value.name: offset for value, offset in layout.offsets.items()},
            views={
                value.name: View(alias.kind, alias.parent.name, alias.coordinates, place.strides)
                for value, place in layout.positions.items()
                if (alias := place.alias)
            },
            skipped=tuple(at for at, node in enumerate(steps) if node in program.skipped),
            copies=(*analysis.copies, *_given_up(analysis, kept, layout)),
            outside=outside,
            _program=program,
        )


def _saved(alias: Alias) -> tuple[Node, Value]:
    """The op and the value whose copy is saved, whichever way a reshape's view points."""
    return alias.node, alias.node.outputs[0] if alias.kind == "reshape" else alias.child


def _program(graph: Graph, analysis: Analysis, kept: list[Alias]) -> Program:
    in_place = {value for node, value in map(_saved, kept) if value.node is node}
    placed = {(alias.node, alias.coordinates) for alias in kept}
    joins = {
        node: [join for join in joins if (node, join.coordinates) not in placed]
        for node, joins in analysis.joins.items()
    }
    sized = Counter(value.node for value, tensor in analysis.tensors.items() if tensor.size)
    done = Counter(value.node for value in in_place)
    skipped = {node for node, count in done.items() if count == sized[node]}
    skipped = {n for n in skipped if all(v in analysis.tensors for v in n.outputs if v.name)}
    skipped |= {node for node, left in joins.items() if not left}
    return Program(
        graph, frozenset(skipped), frozenset(in_place), joins, frozenset(Gates(graph).loops)
    )


def _given_up(analysis: Analysis, kept: list[Alias], layout: Layout) -> list[Copy]:
    saved = set(map(_saved, kept))
    copies = []
    for alias in analysis.aliases:
        if _saved(alias) not in saved:
            is_strided = alias.kind == "reshape" and not all(
                analysis.tensors[value].is_dense(layout.positions[value].strides)
                for value in (alias.child, alias.parent)
            )
            reason = "a strided tensor cannot be reshaped" if is_strided else "the arena would grow"
            copies.append(Copy(alias.child.name, alias.node.label, reason))
    return copies
