"""Making nodes and constants from recipes."""

from collections.abc import Iterable
from typing import Any

from folder.folding.editing.pruner import Pruner
from folder.ir.constants import Constant
from folder.ir.nodes import Node, Value, constant_node
from folder.ops.dialect import Ingredient, Pick, Recipe
from folder.ops.registry import lookup


class Constructor(Pruner):
    def heir_name(self, old: Value) -> str:
        if self.run.dialect.values_name_nodes:
            return self.run.names.fresh(old.name.replace(":", "_"))
        return old.name

    def make(self, ingredient: Any, before: Node, *, name: str) -> Value:
        """Add a constant or a recipe under `name`, and return its first value."""
        value = self._make(ingredient, before, {}, name)
        assert value is not None
        return value

    def _make(
        self, part: Ingredient, before: Node, made: dict[Recipe, Node], name: str | None = None
    ) -> Value | None:
        if part is None or isinstance(part, Value):
            return part
        if isinstance(part, Pick):
            self._make(part.recipe, before, made)
            return made[part.recipe].outputs[part.output]
        if part in made:
            return made[part].outputs[0]
        dialect, stem = self.run.dialect, before.outputs[0].name.replace(":", "_")
        if isinstance(part, Constant):
            node = constant_node(name or self.run.names.fresh(f"{stem}_c"), part)
            size = dialect.constant_bytes(node.name, part)
        else:
            inputs = [self._make(operand, before, made) for operand in part.operands]
            names = [name or self.run.names.fresh(f"{stem}_{i}") for i in range(part.outputs)]
            label = names[0] if dialect.values_name_nodes else ""
            node = made[part] = Node(
                label, dialect.domain, part.op_type, dialect.version, inputs, names, part.attrs
            )
            size = dialect.node_bytes(part) + name_bytes([*inputs, *node.outputs])
        self.graph.add(node, before)
        self.grow(node, size)
        self.worklist.extend([node])
        self.wait_for((), node)
        return node.outputs[0]

    def rewire(self, node: Node, recipe: Recipe) -> None:
        """Let `node` make its outputs as `recipe` says."""
        graph, dialect, made = self.graph, self.run.dialect, dict[Recipe, Node]()
        inputs = [self._make(operand, node, made) for operand in recipe.operands]
        waits, sources = self.waits(node, inputs), list(graph.predecessors(node))
        self.grow(node, name_bytes(inputs) - name_bytes(node.inputs))
        if recipe.op_type != node.op_type or recipe.attrs is not node.attrs:
            old = dialect.node_bytes(Recipe(node.op_type, (), node.attrs))
            self.grow(node, dialect.node_bytes(recipe) - old)
            node.domain, node.version = dialect.domain, dialect.version
            node.op_type, node.attrs, node.edited = recipe.op_type, recipe.attrs, True
        graph.set_inputs(node, inputs)
        if self.dependencies:  # `wait_for` charges them again.
            self.grow(node, -sum(4 + len(source.name) for source in graph.controls(node)))
        self.wait_for(waits, node)
        self.worklist.extend([node, *graph.successors(node)])
        self.release(sources, node)

    def waits(self, node: Node, kept: Iterable[Value | None]) -> list[Node]:
        if self.dependencies is None:
            return []
        return [
            wait
            if isinstance(wait, Node)
            else self.make(self.run.dialect.identity(wait), node, name=self.heir_name(wait)).node
            for wait in self.dependencies.inherited(node, kept)
        ]

    def wait_for(self, waits: Iterable[Node], node: Node) -> None:
        if self.dependencies:
            for source in waits:
                self.graph.add_control(source, node)
            for each in [node, *self.dependencies.house(node)]:
                self.grow(each, sum(4 + len(source.name) for source in self.graph.controls(each)))
            self.dependencies.update(node, lookup(node, self.graph.header))


def name_bytes(values: Iterable[Value | None]) -> int:
    return sum(3 + len(value.name) if value else 2 for value in values)
