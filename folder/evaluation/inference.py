"""Facts for a whole graph, without changing it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from folder.evaluation.eager import as_results, attributes
from folder.evaluation.rules import Operands, apply_rule, is_pure
from folder.evaluation.values import concrete, fact_of
from folder.ir import dims
from folder.ir.constants import SMALL_BYTES
from folder.ir.dims import Dim
from folder.ir.facts import UNKNOWN, Fact, Type, with_symbols
from folder.ir.graph import Graph
from folder.ir.nodes import CAPTURE, Node, Value
from folder.ops import roles
from folder.ops.op import Body, Invalid, Op
from folder.ops.registry import dialect_of, lookup
from folder_kernels import NUMPY

Facts = dict[Value, Fact]
BodyInputs = Mapping[str, Sequence[Fact]]
Watcher = Callable[[Node, Operands], None]


@dataclass
class Symbols:
    """What all inference on one model shares: symbols for its named dims, and a limit on calls."""

    trusted: bool = True
    by_name: dict[str, Dim] = field(default_factory=dict)
    calls_left: int = 5000
    """Functions that call functions can spell exponentially many nodes, so few are entered."""

    def of_input(self, value: Value) -> Fact:
        declared = (value.declared and value.declared.type) or Type(kind="unknown")
        for dim in (self.trusted and declared.kind == "tensor" and declared.shape) or ():
            if isinstance(dim, str) and dim not in self.by_name:
                self.by_name[dim] = dims.symbol(dim)
        return with_symbols(self.of_type(declared))

    def of_type(self, declared: Type) -> Fact:
        """Only the names of the inputs' dims mean anything."""
        if declared.shape is None or declared.kind != "tensor":
            return Fact(declared.dtype, None, None, declared.kind, declared.layout)
        shape: Any = tuple(self.by_name.get(d) if isinstance(d, str) else d for d in declared.shape)
        return Fact(declared.dtype, shape, layout=declared.layout)

    def believed(self, graph: Graph, value: Value) -> Fact:
        """What the model says of the output of an op that folder has no rule for."""
        declared = value.declared and dialect_of(graph.header).declared_type(value.declared)
        return self.of_type(declared) if declared else UNKNOWN


def infer(graph: Graph, watcher: Watcher | None = None) -> Facts:
    """A fact for each value of `graph`, flowing from its declared inputs."""
    symbols = Symbols()
    facts = {value: symbols.of_input(value) for value in graph.inputs}
    with np.errstate(all="ignore"):
        Inference(symbols, watcher=watcher).extend(graph, graph.nodes(), facts)
    return facts


@dataclass
class Inference:
    symbols: Symbols
    strict: bool = False
    """Raise Invalid where a node is sure to fail, rather than knowing nothing of its outputs."""
    allowance: float = math.inf
    """How many more nodes may be looked at. Nothing is known of the rest."""
    probing: bool = False
    watcher: Watcher | None = None
    """Sees each node with the facts of its inputs, in bodies and functions too."""

    def extend(self, graph: Graph, nodes: Iterable[Node], facts: Facts) -> None:
        """Add the outputs of `nodes` to `facts`. A value that is not there has its own fact."""
        for node in nodes:
            if node.is_constant:
                facts[node.outputs[0]] = node.outputs[0].fact
            elif node.is_op:
                inputs = [value and facts.get(value, value.fact) for value in node.inputs]
                results = self.outputs(graph, node, inputs)
                facts.update(zip(node.outputs, map(with_symbols, results)))

    def outputs(self, graph: Graph, node: Node, inputs: Operands) -> list[Fact]:
        self.allowance -= 1
        op, nothing = lookup(node, graph.header), [UNKNOWN] * len(node.outputs)
        if self.allowance < 0:
            return nothing
        if self.watcher:
            self.watcher(node, inputs)
        try:
            if node.function and not node.bodies:
                self.symbols.calls_left -= 1
                if self.symbols.calls_left < 0:
                    return nothing
                body = node.function.instantiate(node)
                return [*(self.body(body, (), [x for x in inputs if x]) or ()), *nothing]
            if op is None:
                return [self.symbols.believed(graph, value) for value in node.outputs]
            return self._apply(op, node, inputs)
        except Invalid:
            if self.strict:
                raise
        except Exception:  # A malformed node is its runtime's business.
            pass
        return nothing

    def _apply(self, op: Op, node: Node, inputs: Operands) -> list[Fact]:
        operands, attrs = inputs[: len(node.operands)], attributes(op, node)
        if node.bodies:
            captured = inputs[len(operands) :]
            given = self.body_inputs(op, node, inputs)
            bodies = {name: self.body(g, captured, given[name]) for name, g in node.bodies.items()}
            return apply_rule(op, operands, {**attrs, **bodies}, len(node.outputs))
        results = apply_rule(op, operands, attrs, len(node.outputs))
        ready = all(x.known and _is_small(x) for x in operands if x) and is_pure(
            op, operands, attrs
        )
        if ready and op.compute and not op.work and all(map(_is_small, results)):
            with suppress(Exception):
                computed = as_results(op.compute(NUMPY, *map(concrete, operands), **attrs))
                results[: len(computed)] = map(fact_of, computed[: len(results)])
        return results

    def body_inputs(self, op: Op, node: Node, inputs: Operands) -> BodyInputs:
        operands, captured = inputs[: len(node.operands)], inputs[len(node.operands) :]
        probes = {
            name: Body(partial(self._probe, g, captured), g) for name, g in node.bodies.items()
        }
        role = op.role(roles.HasBodies)
        return role.inputs(*operands, **node.attrs, **probes) if role else {}

    def _probe(self, body: Graph, captured: Operands, given: Sequence[Fact]) -> list[Fact] | None:
        if self.probing:  # Probes within probes would take exponential time.
            return None
        self.probing = True
        try:
            return self.body(body, captured, given)
        finally:
            self.probing = False

    def body(self, body: Graph, captured: Operands, given: Sequence[Fact]) -> list[Fact] | None:
        """The facts of the body's outputs, or None if it cannot succeed."""
        facts, nodes = dict(zip(body.inputs, given, strict=True)), body.nodes()
        for node in nodes:
            if node.op_type == CAPTURE and not node.is_op:
                facts[node.outputs[0]] = captured[node.attrs["slot"]] or UNKNOWN
        try:
            self.extend(body, nodes, facts)
        except Invalid:
            return None
        return [facts[value] for value in body.outputs]


def _is_small(fact: Fact) -> bool:
    shape = fact.static_shape
    return shape is not None and math.prod(shape) * 8 <= SMALL_BYTES
