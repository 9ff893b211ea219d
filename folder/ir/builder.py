"""Making a Graph by hand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from folder.ir.constants import as_constant, as_dtype
from folder.ir.errors import FolderError
from folder.ir.facts import PLAIN, Type, of_constant
from folder.ir.graph import MAX_NESTING, Graph, Header
from folder.ir.names import Namespace
from folder.ir.nodes import (
    CAPTURE,
    STRUCTURE,
    Node,
    Port,
    Value,
    constant_node,
    input_node,
    plain_attribute,
)

_DEFAULT_DOMAINS = {"onnx": "", "tf": "tf"}
_DEFAULT_OPSET = 21
_ENTRY_BYTES = 8


class GraphBuilder:
    """Builds a graph node by node. Values are referred to by their names.

    `dialect` is "onnx" or "tf". `opsets` gives the version of a domain: by default 21 for
    ONNX's own, and 1 for any other.
    """

    def __init__(self, *, dialect: str = "onnx", opsets: Mapping[str, int] | None = None) -> None:
        if dialect not in _DEFAULT_DOMAINS:
            raise FolderError(f"the dialect must be 'onnx' or 'tf', not {dialect!r}")
        self._opsets = {**({"": _DEFAULT_OPSET} if dialect == "onnx" else {}), **(opsets or {})}
        self._graph = Graph(Header(dialect, self._opsets))
        self._values: dict[str, Value] = {}
        self._named: dict[str, Node] = {}
        self._names = Namespace()
        self._outer: tuple[GraphBuilder, ...] = ()

    def input(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Sequence[int | str | None] | None,
        *,
        layout: str = PLAIN,
    ) -> str:
        """A dim is a size, a name, or None for unknown. A shape of None is an unknown rank."""
        dims = None if shape is None else tuple(map(_dim, shape))
        port = Port(self._claim(name), Type(as_dtype(dtype), dims, "tensor", layout))
        self._graph.inputs.append(self._add(input_node(port)).outputs[0])
        return name

    def constant(self, value: ArrayLike, *, name: str | None = None, layout: str = PLAIN) -> str:
        constant = as_constant(value)
        name = self._claim(name) if name else self._names.fresh("constant")
        node = constant_node(name, constant, size=constant.nbytes + len(name) + _ENTRY_BYTES)
        node.outputs[0].fact = of_constant(constant, layout)
        return self._add(node).outputs[0].name

    def op(
        self,
        op_type: str,
        /,
        *operands: str | None,
        domain: str | None = None,
        name: str | None = None,
        outputs: int | Sequence[str] = 1,
        after: Sequence[str] = (),
        **attrs: Any,
    ) -> Any:
        """Add a node. Returns its output's name, or a tuple if it has not exactly one.

        An operand of None is omitted. `outputs` is their number or their names; by default they
        are `name`, `name:1` and so on. `after` names nodes that must run first, in a TensorFlow
        graph. An attribute may be a graph from `body`.
        """
        dialect = self._graph.header.dialect
        if after and dialect != "tf":
            raise FolderError("only TensorFlow graphs have control edges")
        inputs = [None if operand is None else self._find(operand) for operand in operands]
        controls = [self._named.get(source) or self._find(source).node for source in after]
        if isinstance(outputs, int):
            name = self._claim(name) if name else self._names.fresh(op_type)
            outputs = [self._claim(f"{name}:{at}") if at else name for at in range(outputs)]
        else:
            outputs = [output and self._claim(output) for output in outputs]
            name = name or (outputs[0] if outputs else self._names.fresh(op_type))
        domain = _DEFAULT_DOMAINS[dialect] if domain is None else domain
        plain = {key: plain_attribute(v) for key, v in attrs.items() if not isinstance(v, Graph)}
        version = self._opsets.setdefault(domain, 1)
        node = Node(name, domain, op_type, version, inputs, outputs, plain)
        texts = [name, op_type, *plain, *outputs, *filter(None, operands)]
        node.size = sum(len(text) + 2 for text in texts)
        if bodies := {key: body.copy() for key, body in attrs.items() if isinstance(body, Graph)}:
            self._attach(node, bodies)
        self._add(node)
        for source in controls:
            self._graph.add_control(source, node)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def body(self) -> GraphBuilder:
        """A builder for a branch or a loop body, which may read this graph's values."""
        if len(self._outer) >= MAX_NESTING:
            raise FolderError(f"graphs are nested more than {MAX_NESTING} deep")
        inner = GraphBuilder(dialect=self._graph.header.dialect)
        inner._opsets, inner._names, inner._outer = self._opsets, self._names, (*self._outer, self)
        return inner

    def build(self, outputs: Sequence[str]) -> Graph:
        """The graph so far, with these outputs. The builder can go on."""
        names = [outputs] if isinstance(outputs, str) else list(outputs)
        values = list(map(self._find, names))
        for at, value in enumerate(values):
            if self._outer and not (value.node.is_op or value.node.is_constant):
                values[at] = self._find(self.op("Identity", value.name))  # Runtimes require it.
        self._graph.set_outputs(values, [Port(value.name) for value in values])
        graph = self._graph.copy()
        graph.header = replace(graph.header, opsets=dict(self._opsets))
        return graph

    def _claim(self, name: str) -> str:
        if not name or self._names.fresh(name) != name:
            raise FolderError(f"the name {name!r} is empty or taken")
        return name

    def _add(self, node: Node) -> Node:
        self._named[node.name] = self._graph.add(node)
        self._values.update((value.name, value) for value in node.outputs if value.name)
        return node

    def _find(self, name: str) -> Value:
        if not isinstance(name, str):
            raise FolderError(f"an operand is a name, not {type(name).__name__}: see `constant`")
        if name not in self._values:
            if not any(name in outer._values for outer in self._outer):
                raise FolderError(f"no value is named {name!r}")
            self._add(Node("", STRUCTURE, CAPTURE, 0, [], [name]))
        return self._values[name]

    def _attach(self, node: Node, bodies: dict[str, Graph]) -> None:
        slots: dict[Value, int] = {}
        for body in bodies.values():
            for capture in body.capture_nodes():
                outer = self._find(capture.outputs[0].name)
                capture.attrs = {"slot": slots.setdefault(outer, len(slots))}
        node.inputs += slots
        node.bodies, node.captured = bodies, len(slots)


def _dim(dim: int | str | None) -> int | str | None:
    if dim in (None, -1, "", "?"):
        return None
    return dim if isinstance(dim, str) else int(dim or 0)
