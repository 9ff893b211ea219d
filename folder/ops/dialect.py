"""What differs between ONNX and TensorFlow beyond their ops: how new nodes are spelled."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias, final

from folder.ir.constants import Constant, DType
from folder.ir.dims import Dim
from folder.ir.facts import Type
from folder.ir.graph import Header
from folder.ir.nodes import Node, Port, Value
from folder.ops.op import Op


@final
@dataclass(frozen=True, eq=False)
class Recipe:
    """A node that does not exist yet. Used twice, it is still made once."""

    op_type: str
    operands: Sequence[Ingredient]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    outputs: int = 1


class Pick(NamedTuple):
    recipe: Recipe
    output: int


Ingredient: TypeAlias = Value | Constant | Recipe | Pick | None


class Dialect(ABC):
    """A dialect as one model uses it. A method returns None for what it cannot spell."""

    domain: ClassVar[str]
    has_control_edges: ClassVar[bool] = False
    values_name_nodes: ClassVar[bool] = False
    """A value has no name of its own, and constants count as nodes."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.version = header.opsets.get(self.domain, 0)
        """0 if the model does not import the dialect's own domain."""

    @classmethod
    def fallback(cls, node: Node) -> Op | None:
        """An op for a node that has no declaration of ours."""
        return None

    @classmethod
    def understands(cls, node: Node) -> bool:
        """False if a later standard may have changed the op since we declared it."""
        return True

    @classmethod
    def standard_ops(cls) -> set[str]:
        return set()

    def malformation(self, node: Node) -> str | None:
        """What the standard says is wrong with the node. Asked only once it has failed."""
        return None

    def is_marked_kept(self, node: Node) -> bool:
        return False

    def adopts(self, node: Node) -> bool:
        """Whether a node from a function means the same under the model's opsets."""
        return self.header.opsets.get(node.domain) == node.version

    def op_type_in_file(self, node: Node) -> str:
        return node.op_type

    def fits_in_a_body(self, constant: Constant) -> bool:
        return True

    def has_type(self, dtype: DType) -> bool:
        """Whether the model's version of the format can store this type."""
        return True

    @abstractmethod
    def near_mutable_buffers(self, nodes: Sequence[Node]) -> set[Node]:
        """Those of `nodes` that must stay as they are, since a runtime changes buffers in place."""

    def value_name(self, name: str) -> str:
        """The name that the graph uses for a value that a user names."""
        return name

    def fed(self, value: Any) -> Any:
        """A user's value for an input, as this dialect's ops expect it."""
        return value

    def declared_type(self, port: Port) -> Type | None:
        """Annotations are many and seldom needed, so a dialect may decode them only here."""
        return port.type

    @abstractmethod
    def constant_bytes(self, name: str, constant: Constant) -> int:
        """At least what the constant would take in a file."""

    @abstractmethod
    def node_bytes(self, recipe: Recipe) -> int:
        """At least what the node would take in a file, beside the names in it."""

    @abstractmethod
    def identity(self, x: Value) -> Recipe | None: ...

    @abstractmethod
    def add(self, x: Value, shift: Constant) -> Recipe | None: ...

    @abstractmethod
    def transpose(self, x: Value, order: Sequence[int]) -> Recipe | None: ...

    @abstractmethod
    def reshape(self, x: Value, shape: Sequence[Dim], filled: Sequence[Dim] = ()) -> Recipe | None:
        """A view with constant operands that gives `shape` at every size. No `filled` dim is 0."""

    def refuses_rest_beside_zero(self, reshape: Node) -> bool:
        """Whether this node fails if its target has a -1 and another dim comes out as 0."""
        return False

    def broadcasts(self) -> bool:
        """False in an opset from before elementwise ops broadcast as NumPy's do."""
        return True

    def reshape_like(self, node: Node, x: Value) -> Recipe | None:
        """The Reshape `node` with its own target, applied to `x`, which has as many elements."""
        return None

    def dims_of(self, x: Value, axes: range, like: Value) -> Recipe | None:
        """One node that gives these dims of `x`, as a vector of the type of `like`."""
        return None

    def pick(self, vector: Value, positions: Constant) -> Recipe | None:
        """One node that gives `vector[positions]`."""
        return None

    def concat(self, vectors: Sequence[Ingredient], like: Value) -> Recipe | None:
        return None
