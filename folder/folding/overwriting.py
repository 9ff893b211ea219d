"""What a fold must leave alone because a runtime changes some operands in place."""

from collections import defaultdict
from collections.abc import Sequence

from folder.ir.graph import Header
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.dialect import Dialect
from folder.ops.registry import lookup


def overwritten_names(nodes: list[Node], dialect: Dialect) -> frozenset[str]:
    """The values whose memory may change. By name, which a capture shares with its outer value."""
    pending = [value for node in nodes for value in _overwritten(node, dialect)]
    makers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes if pending else ():
        for value in node.outputs:
            makers[value.name].append(node)
    names: set[str] = set()
    while pending:
        if (operand := pending.pop()) and operand.name not in names:
            names.add(operand.name)
            pending += [x for node in makers[operand.name] for x in _aliased(node, dialect.header)]
    return frozenset(names)


def _overwritten(node: Node, dialect: Dialect) -> Sequence[Value | None]:
    if node.bodies:  # A loop hands its operands to its body without a copy.
        inner = (each for body in node.bodies.values() for each in body.walk())
        return node.operands if any(map(dialect.overwritten_by, inner)) else ()
    operands = dialect.overwritten_by(node)
    will_fold = operands and not node.function and all(x.node.is_constant for x in node.inputs if x)
    return () if will_fold else operands


def _aliased(node: Node, header: Header) -> Sequence[Value | None]:
    """The values with which the outputs of `node` may share their memory."""
    if node.bodies or node.function:
        return [*node.inputs, *(value for body in node.bodies.values() for value in body.outputs)]
    op = lookup(node, header) if node.is_op else None
    return node.inputs[:1] if op and isinstance(op.role, roles.View) else ()
