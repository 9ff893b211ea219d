"""Putting the nodes of a body in the place of the node that runs it."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from folder.folding.replacer import Replacer
from folder.ir.facts import Fact
from folder.ir.graph import Graph
from folder.ir.nodes import CAPTURE, Node, Value

FoldGraph: TypeAlias = Callable[[Graph, Mapping[Node, int]], None]
"""Folds a body, given the bytes that go once each of its captures or inputs is unread."""


class Inliner:
    def __init__(self, replacer: Replacer) -> None:
        self.editor, self.sizes, self.journal = replacer.editor, replacer.sizes, replacer.journal
        self.scope = replacer.scope
        self.count = 0

    def weight_bytes(self, value: Value) -> int:
        """What is freed if `value` is a weight and its one reader lets go of it."""
        is_freed = not value.node.is_op and self.scope.has_single_use(value)
        return self.sizes.worth(value.node) if is_freed else 0

    def inline(self, node: Node, body: Graph, why: str, step: str) -> bool:
        editor = self.editor
        outputs = [(old, new) for old, new in zip(node.outputs, body.outputs) if old.name]
        if (
            not self.journal.may_edit
            or any(value.name for value in node.outputs[len(body.outputs) :])
            or body.pinned
            or not all(self._can_be_named(old) for old, _ in outputs if self.scope.is_exported(old))
        ):
            return False
        self.journal.record(node, "inlined", why, None, step)
        self.count += 1
        values: dict[Any, Any] = {None: None, **dict(zip(body.inputs, filter(None, node.operands)))}
        outer, nodes = node.captures, body.nodes()
        editor.take_bodies(node)
        notes = {each: self.sizes.notes(each) for each in nodes if each.is_op or each.is_constant}
        for inner in nodes:
            if not inner.is_op and inner.op_type == CAPTURE:
                values[inner.outputs[0]] = outer[inner.attrs["slot"]]
            elif inner in notes:
                inner.inputs, inner.size = [values.get(x, x) for x in inner.inputs], notes[inner]
                inner.meta = node.meta if inner.meta is None else inner.meta
                editor.names.make_unique(inner)
                editor.add(inner, node)
        editor.replace_uses(node, {old: values.get(new, new) for old, new in outputs})
        return True

    def _can_be_named(self, output: Value) -> bool:
        """Whether the opset has an Identity for this output of the graph, should it need one."""
        declared = output.declared and output.declared.type
        if declared and output.fact.kind == "unknown":
            output.fact = Fact(kind=declared.kind)
        return self.scope.dialect.identity(output) is not None
