"""What a user's function sees of a value."""

from collections.abc import Callable
from typing import Any

from folder.ir.constants import Array, Constant, DType, read_only
from folder.ir.facts import Fact, Shape
from folder.ir.nodes import Value


class NotKnown(Exception):
    """A rule asked for a dtype or a shape that is not proved, so the rule does not apply."""


class Operand:
    """A value with a `dtype`, a `shape`, a `layout` and, if it is constant, a `value`."""

    __slots__ = ("_array", "_read", "fact", "ref")

    def __init__(
        self, fact: Fact, ref: Any = None, read: Callable[[Constant], Array] | None = None
    ) -> None:
        self.fact, self._read = fact, read
        self._array: Array | None = None
        self.ref: Value = ref
        """The graph's own value. Only a rule's operands have one."""

    @property
    def dtype(self) -> DType:
        if self.fact.dtype is None or self.fact.kind != "tensor":
            raise NotKnown
        return self.fact.dtype

    @property
    def shape(self) -> Shape:
        if self.fact.shape is None:
            raise NotKnown
        return self.fact.shape

    @property
    def layout(self) -> str:
        return self.fact.layout

    @property
    def value(self) -> Array | None:
        if self._array is None and (constant := self.fact.constant):
            self._array = read_only(self._read(constant) if self._read else constant.read())
        return self._array

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Operand) and (self.ref or self) is other.ref)

    def __hash__(self) -> int:
        return id(self.ref or self)

    def __repr__(self) -> str:
        return f"<Operand {self.fact}>"
