"""What a model does with an input, as far as that says which values are valid or telling."""

from collections.abc import Iterator
from typing import NamedTuple

from folder.checking.subjects import Subject
from folder.checking.tolerance import is_float
from folder.ir.facts import UNKNOWN, Fact
from folder.ir.graph import Graph
from folder.ir.nodes import CAPTURE, Node, Value
from folder.ops import roles
from folder.ops.registry import lookup

_CARRIERS = frozenset(
    """Cast CastLike Identity Transpose Expand BroadcastTo Tile Slice StridedSlice Split SplitV
    Gather GatherV2 GatherElements Concat ConcatV2 Pack Unpack Where Select SelectV2""".split()  # noqa: SIM905
)
"""Their outputs hold elements of their operands, as those of views do."""
_LOOKUPS = frozenset(
    """Gather GatherV2 GatherElements GatherND GatherNd GatherBlockQuantized
    Scatter ScatterElements ScatterND""".split()  # noqa: SIM905
)
"""Their second operand indexes the first."""
COMPARISONS = frozenset(
    """Equal NotEqual Less LessOrEqual LessEqual Greater GreaterOrEqual GreaterEqual
    Min Max Minimum Maximum Clip ClipByValue""".split()  # noqa: SIM905
)
"""They act otherwise on either side of an operand."""
_SCALERS = frozenset({"Resize", "Upsample", "Range"})
_MAX_CASES = 4
_SAFE_LIMIT = 2
"""For a table whose size is dynamic."""


class Use(NamedTuple):
    limit: int | None = None
    """The rows of the smallest table that it indexes."""
    cases: tuple[int, ...] = ()
    """The constants that it is compared with, and one that is none of them."""
    thresholds: tuple[float, ...] = ()
    """The constants that it is compared with in any way, or clipped to."""
    sets_size: bool = False
    """It scales a tensor or bounds a range."""


def use_of(value: Value, subject: Subject) -> Use:
    limits, cases = [], dict[int | None, None]()
    thresholds: list[float] = []
    sets_size = False
    outer: dict[Value, Value] = {}

    def fact(operand: Value | None) -> Fact:
        while operand in outer:
            operand = outer[operand]
        return UNKNOWN if operand is None else subject.facts.get(operand, operand.fact)

    for reader, position in _readers(value, subject.graph, outer):
        operands = [fact(operand) for operand in reader.operands]
        sets_size |= reader.op_type in _SCALERS and (position > 0 or reader.op_type == "Range")
        if reader.op_type in COMPARISONS:
            thresholds += [number for each in operands for number in _scalar(each)]
        elif reader.op_type == "Cast" and fact(reader.outputs[0]).dtype == bool:
            thresholds.append(0)
        if reader.op_type in _LOOKUPS and position == 1:
            limits.append(_rows(reader, operands))
        elif reader.op_type == "OneHot" and position == 0 and len(operands) > 1:
            limits.append(_number(operands[1]) or _SAFE_LIMIT)
        elif reader.op_type in ("Equal", "NotEqual") and len(operands) == 2:
            cases[_number(operands[1 - position])] = None
    known = [case for case in cases if case is not None][:_MAX_CASES]
    # Sample rates and the like come in powers of two.
    other = next(n for n in (*(k // 2 for k in known), *range(_MAX_CASES + 1)) if n not in known)
    return Use(
        min(limits, default=None),
        (*known, other) if known else (),
        tuple(dict.fromkeys(thresholds)),
        sets_size,
    )


def _readers(start: Value, graph: Graph, outer: dict[Value, Value]) -> Iterator[tuple[Node, int]]:
    """Where the elements of `start` are operands. `outer` learns what captures stand for."""
    stack, seen = [(start, graph)], {start}
    while stack:
        value, graph = stack.pop()
        for reader in graph.successors(value.node):
            positions = [at for at, operand in enumerate(reader.operands) if operand is value]
            yield from ((reader, at) for at in positions if reader.is_op)
            onward = [(v, graph) for v in reader.outputs if _carries(reader, positions, graph)]
            for body in reader.bodies.values():
                for capture in body.nodes():
                    if capture.op_type == CAPTURE and not capture.is_op:
                        outer[capture.outputs[0]] = reader.captures[capture.attrs["slot"]]
                        if outer[capture.outputs[0]] is value:
                            onward.append((capture.outputs[0], body))
            stack += [each for each in onward if each[0] not in seen]
            seen.update(each[0] for each in onward)


def _carries(node: Node, positions: list[int], graph: Graph) -> bool:
    op = lookup(node, graph.header) if node.is_op else None
    is_data = 0 in positions or (
        positions and node.op_type.startswith(("Con", "Pack", "Wh", "Sel"))
    )
    return bool(is_data and (node.op_type in _CARRIERS or (op and op.role(roles.View))))


def _rows(node: Node, operands: list[Fact]) -> int:
    shape = operands[0].shape or ()
    axis = _number(operands[2]) if node.op_type == "GatherV2" else node.attrs.get("axis", 0)
    is_one_axis = isinstance(axis, int) and not node.op_type.upper().endswith("ND")
    sizes = shape[axis:][:1] if is_one_axis else shape
    return min((n if isinstance(n, int) else _SAFE_LIMIT for n in sizes), default=_SAFE_LIMIT)


def _scalar(fact: Fact) -> list[float]:
    constant = fact.constant
    if (
        constant
        and constant.size == 1
        and (constant.dtype.kind in "iu" or is_float(constant.dtype))
    ):
        return [float(constant.read().item())]
    return []


def _number(fact: Fact) -> int | None:
    elements = fact.elements or ()
    return elements[0] if len(elements) == 1 and isinstance(elements[0], int) else None
