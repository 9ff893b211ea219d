"""The names of a body's values, where bodies read outer values by name."""

from collections import ChainMap
from collections.abc import Container, Mapping
from typing import TypeAlias

from folder.ir.nodes import CAPTURE, Node, Value

Names: TypeAlias = Mapping[Value, str]
"""For the values that cannot keep their own."""
Scope: TypeAlias = ChainMap[str, None]


def visible_in(nodes: list[Node], names: Names, outer: Scope | None) -> Scope:
    """The names that the bodies of these nodes can see."""
    own = {names.get(value, value.name): None for node in nodes for value in node.outputs}
    return (ChainMap() if outer is None else outer).new_child(own)


def body_names(nodes: list[Node], captured: Mapping[int, str], outer: Container[str]) -> Names:
    """Captures have the outer value's name, and no value of the body may hide an outer one."""
    names, own = {}, {value.name for node in nodes for value in node.outputs}
    for node in nodes:
        for value in node.outputs:
            if node.op_type == CAPTURE and not node.is_op:
                names[value] = captured[node.attrs["slot"]]
            elif value.name and value.name in outer:
                name = value.name
                while name in outer or name in own:
                    name += "_"
                own.add(names.setdefault(value, name))
    return names
