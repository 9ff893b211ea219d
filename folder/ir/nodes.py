"""Nodes and the values between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, final

import numpy as np

from folder.ir.constants import Array, Constant, DType, as_dtype, read_only
from folder.ir.facts import UNKNOWN, Fact, Type, of_constant
from folder.ir.symbolic_dim import SymbolicDim, shown

if TYPE_CHECKING:
    from folder.ir.graph import Graph

Order: TypeAlias = tuple[int, ...]
"""A place in a topological order. Between any two there is room for another."""

# Every value has a producer, so the ends of a graph are nodes too, in a domain of their own.
STRUCTURE = "folder"
INPUT = "Input"
"""attrs: optionally "default", a Constant. In TensorFlow the default is an operand."""
CONSTANT = "Constant"
"""The output's fact holds the data, unless folder cannot read it (a sparse weight)."""
CAPTURE = "Capture"
"""In a body: the outer value `owner.captures[attrs["slot"]]`."""
OUTPUT = "Output"
"""The one node that reads a graph's outputs."""

HOST = "python"
"""The domain of arithmetic on Python numbers. It runs on the host, so every target takes it."""

NO_ATTRS: Mapping[str, Any] = MappingProxyType({})
_name_of = attrgetter("name")


class Port(NamedTuple):
    """An input, an output or an annotation, as the model declares it."""

    name: str
    type: Type | None = None
    proto: Any = None

    def with_dtype(self, dtype: DType) -> Port:
        """A port without a type stays without one."""
        return self._replace(type=self.type._replace(dtype=dtype)) if self.type else self


class ProvedPort(Port):
    """An output of an unknown op that a rule made, with a type that inference cannot derive."""

    __slots__ = ()


class Function(Protocol):
    """A model's own function, which a node calls."""

    def instantiate(self, call: Node) -> Graph: ...


@final
class Value:
    """One output of a node. An omitted optional output has an empty name."""

    __slots__ = ("declared", "fact", "name", "node", "replacement")

    def __init__(self, name: str, node: Node) -> None:
        self.name, self.node = name, node
        self.fact: Fact = UNKNOWN
        self.declared: Port | None = None
        self.replacement: Value | None = None

    def current(self) -> Value:
        """The value that has taken this one's place, if any has."""
        last = self
        while last.replacement:
            last = last.replacement
        step: Value | None = self
        while step is not None and step is not last:  # Keep long chains linear.
            step.replacement, step = last, step.replacement
        return last

    # What users read. Within folder, `fact` and `node` say more.

    @property
    def dtype(self) -> DType | None:
        return self._known().dtype

    @property
    def shape(self) -> tuple[int | SymbolicDim, ...] | None:
        """None if even the rank is unknown."""
        shape = self._known().shape
        return None if shape is None else tuple(map(shown, shape))

    @property
    def layout(self) -> str:
        return self._known().layout

    @property
    def value(self) -> Array | None:
        """A read-only array, if the value is constant."""
        return read_only(constant.read()) if (constant := self.fact.constant) else None

    @property
    def producer(self) -> Node | None:
        """None for an input or a constant."""
        return self.node if self.node.is_op else None

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read it, themselves or in a body, in an order that can be run."""
        uses = self.node.graph.uses_of(self) if self.node.graph else ()
        readers = {reader for reader, _ in uses if reader.op_type != OUTPUT}
        return sorted(readers, key=lambda node: node.order)

    def _known(self) -> Fact:
        graph = self.node.graph
        return graph.declared_fact(self) if graph and self.fact is UNKNOWN else self.fact

    def __repr__(self) -> str:
        return f"<{self.name}: {self._known()}>"


@final
class Node:
    """One use of an op. Change its inputs only through its Graph."""

    __slots__ = (
        *("name", "domain", "op_type", "version", "inputs", "outputs", "attrs"),
        *("bodies", "captured", "function", "order", "proto", "edited", "size", "meta", "graph"),
        *("is_op", "is_constant"),
    )

    def __init__(
        self,
        name: str,
        domain: str,
        op_type: str,
        version: int,
        inputs: list[Value | None],
        outputs: Sequence[str],
        attrs: Mapping[str, Any] = NO_ATTRS,
        proto: Any = None,
        size: int = 0,
    ) -> None:
        self.name, self.domain, self.op_type, self.version = name, domain, op_type, version
        self.is_op = domain != STRUCTURE
        self.is_constant = op_type == CONSTANT and not self.is_op
        self.inputs = inputs
        """The operands, None where omitted, and then the values that the bodies capture."""
        # A list that grows keeps spare room, and most nodes have one output.
        self.outputs = (
            [Value(outputs[0], self)] if len(outputs) == 1 else [Value(x, self) for x in outputs]
        )
        self.attrs = attrs
        """Shared between copies of the graph: replace the mapping, never change it."""
        self.proto = proto
        """The message that this was read from, so that unknown fields survive."""
        self.edited = False
        """Whether the op or its attributes no longer match `proto`."""
        self.size = size
        """Its bytes in a file, without those of its bodies."""
        self.bodies: Mapping[str, Graph] = NO_ATTRS
        self.captured = 0
        self.function: Function | None = None
        self.order: Order = ()
        """Empty until the node is in a graph."""
        self.meta: Any = None
        """A compiler's own note. folder never reads it, and hands it on to a replacement."""
        self.graph: Graph | None = None

    @property
    def operands(self) -> Sequence[Value | None]:
        return self.inputs[: -self.captured] if self.captured else self.inputs

    @property
    def captures(self) -> list[Value]:
        return [value for value in self.inputs[len(self.inputs) - self.captured :] if value]

    @property
    def label(self) -> str:
        """How messages name this node: nodes need no name, but values do."""
        if self.name:
            return str(self.name)  # Protobuf gives bytes for a name that is not UTF-8.
        for value in self.outputs:
            if value.name:
                return value.name
        return self.op_type

    def set_op(self, domain: str, op_type: str) -> None:
        self.domain, self.op_type, self.is_op = domain, op_type, domain != STRUCTURE
        self.is_constant = op_type == CONSTANT and not self.is_op

    def twin(self) -> Node:
        """A copy without inputs. Only a constant's fact is copied, since the others are derived."""
        names = [*map(_name_of, self.outputs)]
        twin = Node(self.name, self.domain, self.op_type, self.version, [], names, self.attrs)
        twin.proto, twin.size = self.proto, self.size
        twin.captured, twin.function = self.captured, self.function
        twin.edited, twin.meta = self.edited, self.meta
        if self.bodies:
            twin.bodies = {name: body.copy() for name, body in self.bodies.items()}
        for value, output in zip(self.outputs, twin.outputs):
            output.declared = value.declared
        if self.is_constant:
            twin.outputs[0].fact = self.outputs[0].fact
        return twin

    def take_definition(self, new: Node) -> None:
        """Become `new`, but for the inputs, the order and the values of the outputs."""
        self.set_op(new.domain, new.op_type)
        self.name, self.version = new.name, new.version
        self.attrs, self.function = new.attrs, new.function
        self.proto, self.edited, self.size, self.meta = new.proto, new.edited, new.size, new.meta
        self.bodies, self.captured = new.bodies, new.captured
        del self.outputs[len(new.outputs) :]
        new.outputs = []  # Without this cycle it is freed at once, while the collector is paused.

    def __getstate__(self) -> dict[str, Any]:
        # The Graph stores the inputs, or pickle would recurse along every path.
        state = {
            slot: getattr(self, slot) for slot in self.__slots__ if slot not in ("inputs", "graph")
        }
        return state | {"attrs": dict(self.attrs), "bodies": dict(self.bodies)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for slot, value in state.items():
            setattr(self, slot, value)

    def __repr__(self) -> str:
        return f"<{self.op_type} {self.label}>"


def input_node(port: Port, attrs: Mapping[str, Any] = NO_ATTRS) -> Node:
    node = Node(port.name, STRUCTURE, INPUT, 0, [], [port.name], attrs)
    node.outputs[0].declared = port
    return node


def constant_node(name: str, constant: Constant, proto: Any = None, size: int = 0) -> Node:
    node = Node(name, STRUCTURE, CONSTANT, 0, [], [name], NO_ATTRS, proto, size)
    node.outputs[0].fact = of_constant(constant)
    return node


def plain_attribute(value: Any) -> Any:
    """A user's value for an attribute, as a file's reader would give it."""
    if isinstance(value, list | tuple | range) and not isinstance(value, Type):
        return tuple(map(plain_attribute, value))
    if isinstance(value, type):
        return as_dtype(value)
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.item() if isinstance(value, np.generic) else value
