"""Giving the chosen nodes their new type, with a Cast wherever the two types meet."""

from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, field

import numpy as np

from folder.analysis.computing import Computer
from folder.ir.constants import SMALL_BYTES, Array, Constant, DType, InMemory
from folder.ir.facts import of_constant
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value, constant_node
from folder.ops import roles
from folder.ops.dialect import Dialect
from folder.ops.registry import lookup
from folder.passes.precision.flow import Flow
from folder.passes.precision.magnitudes import mask_limit
from folder.passes.precision.regions import takes_any_type
from folder.passes.precision.retypings import Choices


@dataclass
class Conversion:
    flow: Flow
    choices: Choices
    old: DType
    new: DType
    chosen: Container[Node]
    ports: Collection[str]
    """The inputs and outputs of the main graph that get the new type."""
    dialect: Dialect
    computer: Computer
    fresh: Callable[[str], str]
    is_mask: Callable[[Value], bool] = lambda _: False
    """Whether the large numbers in a constant or a fill are to be replaced."""
    needs_digits: Container[Node] = ()
    """The nodes that must not get a weight which has been rounded to the new type."""
    casts: list[Node] = field(default_factory=list)
    """Those that it has added."""

    def run(self) -> None:
        flow = self.flow
        wanted = {
            (node, at): self._wanted(node, at)
            for x in self._old(flow.uses)
            for node, at in flow.uses[x]
        }
        for graph in flow.graphs:
            for node in graph.nodes():
                self._retype(graph, node, wanted)
        for graph in flow.graphs:
            made: dict[Value, Value] = {}
            for node in [*graph.nodes(), graph.sink]:
                self._connect(graph, node, wanted, made)
            self._declare_outputs(graph)
        for graph in flow.graphs:
            _drop_idle_casts(flow, graph)

    def _old(self, values: Collection[Value]) -> list[Value]:
        return [x for x in values if x.fact.has_dtype(self.old)]

    def _wanted(self, node: Node, at: int) -> DType | None:
        """None if the node takes either type."""
        flow = self.flow
        if node is flow.graph.sink:
            is_new = flow.graph.ports[at].name in self.ports
        elif node in flow.owners:
            is_new = flow.owners[node] in self.chosen
        elif takes_any_type(flow, node) and node in self.choices.retypings:
            return None
        else:
            is_new = node in self.chosen and at in self.choices.retypings[node].operands
        return self.new if is_new else self.old

    def _retype(
        self, graph: Graph, node: Node, wanted: dict[tuple[Node, int], DType | None]
    ) -> None:
        x = node.outputs[0] if node.outputs else None
        if x and node.is_constant:
            self._retype_constant(x, wanted)
        elif x and not node.is_op and (outer := self.flow.source(x)) is not x:
            x.fact = outer.fact
        elif x and not node.is_op and x.fact.has_dtype(self.old):
            owner = self.flow.owners.get(graph.sink)
            if owner in self.chosen if owner else x.name in self.ports:
                x.fact = x.fact._replace(dtype=self.new)
                x.declared = x.declared and x.declared.with_dtype(self.new)
        elif node.is_op:
            self._retype_op(node)

    def _retype_op(self, node: Node) -> None:
        retyping = self.choices.retypings.get(node)
        if self.flow.has(node, roles.Fill) and self.is_mask(node.outputs[0]):
            arrays = {k: x for k, x in node.attrs.items() if isinstance(x, np.ndarray)}
            node.attrs = {**node.attrs, **{k: self._clipped(x) for k, x in arrays.items()}}
            node.edited = True
            retyping = retyping and self.dialect.retyping(node, self.old, self.new)
        if retyping and node in self.chosen:
            attrs = retyping.attrs
            if any(x is not node.attrs.get(key) for key, x in attrs.items()):
                node.attrs, node.edited = attrs, True
            for y in node.outputs:
                if y in self.choices.outputs:
                    y.fact = y.fact.without_content()._replace(dtype=self.new)

    def _retype_constant(self, x: Value, wanted: dict[tuple[Node, int], DType | None]) -> None:
        """A weight is stored once. `_connect` copies a small one that is wanted in both types."""
        if not ((constant := x.fact.constant) and constant.dtype == self.old):
            return
        if self.is_mask(x):
            self._store(x, constant := InMemory(self._clipped(constant.read())))
        uses = self.flow.uses.get(x, ())
        others = [use[0] for use in uses if wanted[use] is not self.new]
        may_round = constant.nbytes >= SMALL_BYTES and not any(
            n in self.needs_digits for n in others
        )
        if len(others) < len(uses) and (may_round or not others):
            self._store(x, self._converted(constant, self.new))

    def _clipped(self, array: Array) -> Array:
        limit = mask_limit(self.new)
        return np.where(np.isfinite(array), np.clip(array, -limit, limit), array)

    def _store(self, x: Value, constant: Constant) -> None:
        x.fact, x.declared = of_constant(constant, x.fact.layout), None
        x.node.proto, x.node.name = None, x.name
        x.node.size = self.dialect.node_bytes(x.node)

    def _converted(self, constant: Constant, dtype: DType) -> Constant:
        """A large one is cast only while it is being written."""
        cast = self.dialect.node("Cast", [constant_node("", constant).outputs[0]], {"to": dtype})
        op = lookup(cast, self.flow.graph.header)
        assert op is not None
        return self.computer.derive(op, [constant], Constant(dtype, constant.shape), cast.attrs)

    def _connect(
        self,
        graph: Graph,
        node: Node,
        wanted: dict[tuple[Node, int], DType | None],
        made: dict[Value, Value],
    ) -> None:
        inputs = list(node.inputs)
        for at, x in enumerate(node.operands):
            if x and (dtype := wanted.get((node, at))) is not None and x.fact.dtype != dtype:
                inputs[at] = made[x] = made.get(x) or self._cast(graph, x, dtype, node)
                if node is self.flow.graph.sink and x.name == graph.ports[at].name:
                    made[x].name, x.name = x.name, self.fresh(f"{x.name}_{x.fact.dtype}")
                    for each in (x, made[x]):
                        each.node.name = each.name if each.node.is_constant else each.node.name
        if inputs != node.inputs:
            graph.set_inputs(node, inputs)

    def _cast(self, graph: Graph, x: Value, dtype: DType, before: Node) -> Value:
        name, constant = self.fresh(f"{x.name}_{dtype}"), x.fact.constant
        if constant and x.node.is_constant and constant.nbytes < SMALL_BYTES:
            node = constant_node(name, self._converted(constant, dtype))
        else:
            self.casts.append(node := self.dialect.node("Cast", [x], {"to": dtype}))
            node.outputs[0].name = name
            node.outputs[0].fact = x.fact.without_content()._replace(dtype=dtype)
        node.size, node.meta = self.dialect.node_bytes(node), before.meta
        return graph.add(node, None if before is graph.sink else before).outputs[0]

    def _declare_outputs(self, graph: Graph) -> None:
        for at, (port, y) in enumerate(zip(graph.ports, graph.outputs)):
            if y.fact.dtype is not None and (
                y.fact.has_dtype(self.new) or y.fact.has_dtype(self.old)
            ):
                port = port._replace(type=port.type or y.fact.as_type())
                graph.ports[at] = port.with_dtype(y.fact.dtype)._replace(name=y.name)


def _drop_idle_casts(flow: Flow, graph: Graph) -> None:
    """The model's own Casts between the two types may now change nothing."""
    for node in graph.nodes():
        if flow.has(node, roles.Conversion) and (x := node.inputs[0]):
            [y] = node.outputs
            if x.fact.has_dtype(y.fact.dtype) and not graph.has_edge(node, graph.sink):
                graph.redirect(node, {y: x})
                graph.remove(node)
