"""Every change that a fold makes to a graph. Each is charged, recorded and refills the worklist."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from folder.folding.dependencies import Dependencies
from folder.folding.report import Outcome, Stay
from folder.folding.run import Run
from folder.folding.worklist import Worklist
from folder.ir.constants import Constant
from folder.ir.facts import UNKNOWN
from folder.ir.graph import Graph
from folder.ir.nodes import CAPTURE, CONSTANT, NO_ATTRS, STRUCTURE, Node, Value, constant_node
from folder.ops.dialect import Ingredient, Pick, Recipe
from folder.ops.registry import lookup

FOLDED_SUFFIX = "_folded"
_NAMES_AN_OUTPUT = Stay("interface", "it gives an output of the graph its name")


class Editor:
    def __init__(self, run: Run, graph: Graph, credits: Mapping[Node, int]) -> None:
        """`credits` are the bytes of outer weights that go once a capture is no longer read."""
        self.run, self.graph, self.credits = run, graph, credits
        self.worklist = Worklist(graph.nodes(), run.controls.order)
        is_ordered = run.dialect.has_control_edges
        self.dependencies = Dependencies(graph, self.is_kept) if is_ordered else None
        self.harmless: set[Node] = set()
        """Nodes that a visit has shown to have no effect beyond their outputs."""

    # What may go.

    def is_kept(self, node: Node) -> bool:
        if not (self.run.keeps_anything or self.graph.pinned):
            return False
        return self.run.kept(node, None, self.graph) is not None

    def is_removable(self, node: Node) -> bool:
        """Whether `node` can go once nothing reads it."""
        if node in self.harmless or node.is_constant:
            return not self.is_kept(node)
        if not node.is_op:
            return node.op_type == CAPTURE
        return not self.is_kept(node) and has_no_effects(node, self.graph, self.run)

    def is_exported(self, value: Value) -> bool:
        graph = self.graph
        if not graph.has_edge(value.node, graph.sink):
            return False
        return len(value.node.outputs) == 1 or value in graph.read_by(value.node, graph.sink)

    def is_terminal(self, node: Node) -> bool:
        """A GraphDef's outputs are the nodes that nothing reads, so these must gain no reader."""
        graph = self.graph
        is_last = graph.fan_out(node) == 1 and graph.has_edge(node, graph.sink)
        return is_last and self.run.dialect.values_name_nodes

    def is_anchored(self, node: Node) -> bool:
        return self.dependencies is not None and node in self.dependencies.anchored

    def is_shareable(self, node: Node) -> bool:
        """Whether any later node may be made to read `node`."""
        return self.dependencies is None or not (self.is_anchored(node) or self.is_terminal(node))

    def is_private(self, value: Value) -> bool:
        """Whether the node that makes `value` would go with the value's one reader."""
        return self.graph.fan_out(value.node) == 1 and self.is_removable(value.node)

    def worth(self, node: Node) -> int:
        """The bytes that go with `node`."""
        if node.bodies:
            return node.size + sum(n.size for body in node.bodies.values() for n in body.walk())
        return node.size or self.credits.get(node, 0)

    def constant_cost(self, value: Value) -> int:
        """The bytes that writing the known `value` adds."""
        cost = self.run.dialect.constant_bytes(value.name, value.fact.content)
        if origin := self.run.origins.get(value):
            longer = max(len(origin) + len(FOLDED_SUFFIX) + 4 - len(value.name), 0)
            cost += longer * (2 + self.graph.fan_out(value.node))
        return cost

    # Removing.

    def release(self, sources: Iterable[Node], cause: Node | None = None) -> None:
        """These nodes have lost a reader: remove the dead, and what dies with them."""
        graph, run = self.graph, self.run
        stack = [(source, cause and cause.label) for source in sources]
        while stack:
            node, label = stack.pop()
            if node not in graph:
                continue
            readers = graph.fan_out(node)
            if readers == 1:  # Some rewrites need to be a value's only reader.
                self.worklist.extend(graph.successors(node))
            elif not readers and self.is_removable(node):
                if node.is_op or (node.is_constant and node.proto is not None):
                    label = label if label != node.label else None
                    run.events.append((node.label, node.op_type, "removed", "unused", None, label))
                    label = node.label
                stack += [(source, label) for source in self._delete(node)]

    def _delete(self, node: Node) -> list[Node]:
        sources = list(self.graph.predecessors(node))
        self.run.growth -= self.worth(node) if node.bodies else node.size
        self.graph.remove(node)
        node.inputs = []
        for value in node.outputs:
            value.fact = UNKNOWN  # The report holds on to values, but need not to their data.
        return sources

    def retire(self, node: Node) -> None:
        """Remove a node whose fate is recorded, unless some of its outputs are still read."""
        if not self.graph.fan_out(node):
            self.release(self._delete(node), node)

    # Replacing outputs by existing values.

    def forward(self, node: Node, pairs: Mapping[Value, Value], outcome: Outcome, why: str) -> bool:
        """Let other values stand for outputs of `node`. Returns whether that was allowed."""
        graph, run = self.graph, self.run
        if not run.may_edit:
            return False
        if self.dependencies and not self.dependencies.allows_forwarding(node, pairs, outcome):
            return self._stand_in(node, pairs, outcome, why)
        nameless = self._nameless(node, pairs)
        if nameless and (node.is_constant or any(pairs[old].fact.constant for old in nameless)):
            return False  # Better written as a constant.
        stand_in = nameless and run.dialect.identity(pairs[nameless[0]])
        if outcome == "merged" and stand_in and stand_in.op_type == node.op_type:
            return False  # It would become an Identity again, and be merged again without end.
        if not run.affords(cost := self._name_growth(node, pairs) - node.size):
            run.stays[node] = run.over_budget(cost)
            return False
        if nameless and self._is_identity_of(node, pairs):
            if any(reader is not graph.sink for reader, _ in graph.uses(node)):
                run.record(node, outcome, why, pairs[nameless[0]])
                self.replace(node, pairs, spare=graph.sink)
        elif not nameless or (
            all(run.dialect.identity(pairs[old]) for old in nameless)
            and not (run.dialect.values_name_nodes and len(node.outputs) > 1)
        ):
            run.record(node, outcome, why, next(iter(pairs.values())))
            self.hand_over(node, pairs)
            return True
        run.stays[node] = _NAMES_AN_OUTPUT
        return False

    def hand_over(self, node: Node, pairs: Mapping[Value, Value]) -> None:
        """`forward` without asking. An Identity keeps an output's name where it must."""
        if nameless := self._nameless(node, pairs):
            self.replace(node, pairs, spare=self.graph.sink)
            identity = self.run.dialect.identity
            stand_ins = {
                old: self.make(identity(pairs[old]), node, name=old.name) for old in nameless
            }
            pairs = {**pairs, **stand_ins}
        self.replace(node, pairs)

    def take_over(self, node: Node, value: Value) -> None:
        """`value` now holds what the output of `node` held, and so should have its name."""
        old = node.outputs[0]
        if self._can_take_name(value) and not self.is_exported(old):
            self._rename(value, old.name)
        self.hand_over(node, {old: value})

    def _nameless(self, node: Node, pairs: Mapping[Value, Value]) -> list[Value]:
        """The outputs of the graph whose replacements cannot take their names."""
        if not self.graph.has_edge(node, self.graph.sink):
            return []
        exported = dict.fromkeys(self.graph.read_by(node, self.graph.sink))
        takers = {
            pairs[old]: old for old in exported if old in pairs and self._can_take_name(pairs[old])
        }
        return [old for old in exported if old in pairs and takers.get(pairs[old]) is not old]

    def replace(self, node: Node, pairs: Mapping[Value, Value], spare: Node | None = None) -> None:
        """Move the readers, but for `spare`. A new value takes over an output's name."""
        graph = self.graph
        exported = [] if spare else graph.read_by(node, graph.sink)
        longer = {old: len(new.name) - len(old.name) for old, new in pairs.items()}
        for reader, old in graph.uses(node):
            if reader is not spare and old not in exported:
                self.grow(reader, longer.get(old, 0))
        self.worklist.extend(graph.redirect(node, pairs, spare))
        if spare:
            return
        for old, new in pairs.items():
            old.replacement = new
            if old in exported and new.name != old.name:
                self._rename(new, old.name)
            if old.name == new.name and len(pairs) < len(node.outputs):
                old.name = self.run.names.fresh(old.name)
        if self.dependencies and len(pairs) == len(node.outputs):
            self.worklist.extend(self.dependencies.pass_on(node, pairs.values()))
        self.retire(node)

    def grow(self, node: Node, size: int) -> None:
        if node is not self.graph.sink:
            node.size += size
            self.run.growth += size

    def _name_growth(self, node: Node, pairs: Mapping[Value, Value]) -> int:
        readers, growth = self.graph.fan_out(node), 0
        for old, new in pairs.items():
            longer = len(new.name) - len(old.name)
            if self.is_exported(old):
                growth += max(-longer, 0) * (1 + self.graph.fan_out(new.node))
            else:
                growth += max(longer, 0) * (readers if len(pairs) == 1 else 1)
        return growth

    def _can_take_name(self, value: Value) -> bool:
        node = value.node
        return (
            not self.run.dialect.values_name_nodes
            and (node.is_op or (node.is_constant and node.proto is None))
            and not self.is_exported(value)
            and not self.is_kept(node)
        )

    def _rename(self, value: Value, name: str) -> None:
        for user in [value.node, *(r for r, read in self.graph.uses(value.node) if read is value)]:
            self.grow(user, len(name) - len(value.name))
        value.name = name

    def _is_identity_of(self, node: Node, pairs: Mapping[Value, Value]) -> bool:
        new = next(iter(pairs.values()))
        identity = self.run.dialect.identity(new)
        return bool(identity and identity.op_type == node.op_type and node.inputs == [new])

    def _stand_in(
        self, node: Node, pairs: Mapping[Value, Value], outcome: Outcome, why: str
    ) -> bool:
        """Control edges need a node to hold on to, so `node` becomes an Identity."""
        if len(node.outputs) > 1 or node.is_constant or self._is_identity_of(node, pairs):
            return False
        [new] = pairs.values()
        if identity := self.run.dialect.identity(new):
            self.run.record(node, outcome, why, new)
            self.rewire(node, identity)
        return identity is not None

    # Replacing outputs by constants.

    def write(self, node: Node, values: Sequence[Value]) -> bool:
        """Make these known outputs of `node` constants. The caller has asked the budget."""
        graph, run = self.graph, self.run
        if not run.may_edit:
            return False
        alone = len(node.outputs) == 1
        if not alone and run.dialect.values_name_nodes and any(map(self.is_exported, values)):
            run.stays[node] = _NAMES_AN_OUTPUT
            return False
        from_values = all(value is None or value.fact.known for value in node.inputs)
        run.record(node, "folded", "computed" if from_values else "known from shapes", values[0])
        waits = self._waits(node, ())
        if alone:
            size = self.constant_cost(values[0])
            self.grow(node, size - self.worth(node))
            sources = list(graph.predecessors(node))
            graph.set_inputs(node, [])
            node.domain, node.op_type, node.attrs, node.proto = STRUCTURE, CONSTANT, NO_ATTRS, None
            node.bodies, node.captured, node.size, values[0].declared = NO_ATTRS, 0, size, None
            self._wait_for(waits, node)
            self.worklist.extend([node, *graph.successors(node)])
            self.release(sources, node)
            return True
        pairs = {}
        for old in values:
            new = pairs[old] = self.make(old.fact.content, node, name=self._heir_name(old))
            self._wait_for(waits, new.node)
            if old in run.origins:
                run.origins[new] = run.origins[old]
                self.grow(new.node, self.constant_cost(old) - new.node.size)
        self.replace(node, pairs)
        return True

    def _heir_name(self, old: Value) -> str:
        if self.run.dialect.values_name_nodes:
            return self.run.names.fresh(old.name.replace(":", "_"))
        return old.name

    # New nodes.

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
            size = dialect.node_bytes(part) + _name_bytes([*inputs, *node.outputs])
        self.graph.add(node, before)
        self.grow(node, size)
        self.worklist.extend([node])
        self._wait_for((), node)
        return node.outputs[0]

    def rewire(self, node: Node, recipe: Recipe) -> None:
        """Let `node` make its outputs as `recipe` says."""
        graph, dialect, made = self.graph, self.run.dialect, dict[Recipe, Node]()
        inputs = [self._make(operand, node, made) for operand in recipe.operands]
        waits, sources = self._waits(node, inputs), list(graph.predecessors(node))
        self.grow(node, _name_bytes(inputs) - _name_bytes(node.inputs))
        if recipe.op_type != node.op_type or recipe.attrs is not node.attrs:
            old = dialect.node_bytes(Recipe(node.op_type, (), node.attrs))
            self.grow(node, dialect.node_bytes(recipe) - old)
            node.domain, node.version = dialect.domain, dialect.version
            node.op_type, node.attrs, node.edited = recipe.op_type, recipe.attrs, True
        graph.set_inputs(node, inputs)
        if self.dependencies:  # `_wait_for` charges them again.
            self.grow(node, -sum(4 + len(source.name) for source in graph.controls(node)))
        self._wait_for(waits, node)
        self.worklist.extend([node, *graph.successors(node)])
        self.release(sources, node)

    def _waits(self, node: Node, kept: Iterable[Value | None]) -> list[Node]:
        if self.dependencies is None:
            return []
        return [
            wait
            if isinstance(wait, Node)
            else self.make(self.run.dialect.identity(wait), node, name=self._heir_name(wait)).node
            for wait in self.dependencies.inherited(node, kept)
        ]

    def _wait_for(self, waits: Iterable[Node], node: Node) -> None:
        if self.dependencies:
            for source in waits:
                self.graph.add_control(source, node)
            for each in [node, *self.dependencies.house(node)]:
                self.grow(each, sum(4 + len(source.name) for source in self.graph.controls(each)))
            self.dependencies.update(node, lookup(node, self.graph.header))


def _name_bytes(values: Iterable[Value | None]) -> int:
    return sum(3 + len(value.name) if value else 2 for value in values)


def has_no_effects(node: Node, graph: Graph, run: Run) -> bool:
    op = lookup(node, graph.header)
    if op is None or not (op.pure or (op.random and not run.dialect.has_control_edges)):
        return False
    inner = (each for body in node.bodies.values() for each in body.nodes() if each.is_op)
    return all(has_no_effects(each, graph, run) for each in inner)
