"""Whether the sizes in a file's annotation of an unknown op may be out of date.

People edit a model's inputs and leave its annotations as they were exported. That changes no dtype
and no rank, but it can change any size.
"""

from collections.abc import Sequence

from folder.ir import dims
from folder.ir.facts import Fact, Shape
from folder.ir.graph import Graph
from folder.ir.nodes import Value
from folder.ops.registry import dialect_of

_Declared = tuple[int | str | None, ...]


def may_be_stale(graph: Graph, value: Value, operands: Sequence[Fact | None]) -> bool:
    """Whether the annotation of `value` may have been made for other operands than these."""
    if graph.header.proto is None or not (said := annotated_shape(graph, value)):
        return False  # A graph that a program has built says what that program means.
    shapes: list[Shape] = []
    for operand, fact in zip(value.node.inputs, operands):
        if operand is None or fact is None or operand.node.is_constant:
            continue
        if fact.shape is None or is_misannotated(graph, operand, fact):
            return True
        shapes.append(fact.shape)
    return _is_too_static(said, shapes) or _has_export_batch(said, shapes)


def has_unexplained_size(graph: Graph, value: Value) -> bool:
    """Whether the annotation of `value` has a size that no operand or attribute has.

    Someone edits an input from [8, 16] to [4, 16], and the op after it still says [8, 16].
    `may_be_stale` sees that only if the operands have annotations too, so this is for the other
    case. The last axis is exempt, since it usually holds the features, which the op chooses.
    """
    if graph.header.proto is None or not (said := annotated_shape(graph, value)):
        return False
    operands = [x for x in value.node.inputs if x]
    data = [x for x in operands if not x.node.is_constant]
    if all(_has_annotated_sizes(graph, x) for x in data):
        return False
    shapes = [x.fact.shape or () for x in data]
    fixed = {dim for x in operands if x.node.is_constant for dim in x.fact.shape or ()}
    for attribute in value.node.attrs.values():
        items = attribute if isinstance(attribute, tuple) else (attribute,)
        fixed.update(item for item in items if isinstance(item, int))
    for axis, size in enumerate(said[:-1]):
        is_kept = any(shape[axis : axis + 1] == (size,) for shape in shapes)
        if isinstance(size, int) and not (is_kept or (axis and size in fixed)):
            return True
    return False


def _has_annotated_sizes(graph: Graph, value: Value) -> bool:
    """Whether `value` is an inner value, whose annotation states each of its static sizes."""
    said = annotated_shape(graph, value) if value.node.is_op else None
    pairs = zip(said or (), value.fact.shape or ())
    return said is not None and all(a == b for a, b in pairs if isinstance(b, int))


def annotated_shape(graph: Graph, value: Value) -> _Declared | None:
    declared = value.declared and dialect_of(graph.header).declared_type(value.declared)
    return declared.shape if declared and declared.kind == "tensor" else None


def is_misannotated(graph: Graph, value: Value, fact: Fact) -> bool:
    """Whether the annotation of an inner value gives a rank or a size that `fact` does not."""
    said = annotated_shape(graph, value) if value.node.is_op else None
    if said is None or fact.shape is None:
        return False
    pairs = zip(said, fact.shape)
    return len(said) != fact.rank or any(isinstance(a, int) and a != b for a, b in pairs)


def _is_too_static(said: _Declared, shapes: Sequence[Shape]) -> bool:
    """Whether an operand has a dynamic dim that the annotation does not reflect."""
    dynamic = {dims.by_label(dim) for shape in shapes for dim in shape if not isinstance(dim, int)}
    if len(dynamic) > sum(not isinstance(size, int) for size in said):
        return True
    pairs = (pair for shape in shapes if len(shape) == len(said) for pair in zip(said, shape))
    return any(isinstance(size, int) and not isinstance(dim, int) for size, dim in pairs)


def _has_export_batch(said: _Declared, shapes: Sequence[Shape]) -> bool:
    """Whether the annotation starts with 1, the usual batch of an export, and no operand does."""
    batches = [shape[0] for shape in shapes if shape]
    return said[0] == 1 and bool(batches) and 1 not in batches
