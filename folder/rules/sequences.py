"""Sequences whose items are known need not be built."""

from folder.ir.facts import Items
from folder.ops import shapes
from folder.ops.onnx.sequences import chunk_sizes
from folder.rewriting.authoring import Builder, Operand, Result, rule


@rule("SplitToSequence(x, split, axis=axis, **_)", phase="late")
def split_at_once(b: Builder, x: Operand, axis: int, split: Operand | None = None) -> Result:
    """It is read at constant positions, which find the outputs of a Split."""
    sequence = b.root.fact.content
    if not isinstance(sequence, Items):
        return None
    for reader in b.scope.graph.successors(b.root.ref.node):
        if reader.op_type != "SequenceAt" or reader not in b.scope.policy.pure:
            return None
        if not isinstance(shapes.scalar(b.scope.facts(reader)[1]), int):
            return None
    if not (sizes := chunk_sizes(x.shape[axis], split and split.fact)):
        return None
    parts = b.op("Split", x, split=sizes, axis=axis, outputs=len(sizes))
    items = parts if len(sizes) > 1 else [parts]
    if sequence.facts[0].rank != len(x.shape):
        items = [b.op("Squeeze", item, axes=[axis]) for item in items]
    return b.op("SequenceConstruct", *items)


@rule("ConcatFromSequence(sequence, axis=axis)")
def concat_at_once(b: Builder, sequence: Operand, axis: int) -> Result:
    """The items of its sequence are known."""
    facts = sequence.fact.content.facts if isinstance(sequence.fact.content, Items) else ()
    parts = [b.operand(fact.source.current()) for fact in facts if fact.source]
    if not parts or len(parts) < len(facts) or b.root.fact.known:
        return None
    return b.op("Concat", *parts, axis=axis)
