"""Replacing a node's outputs by existing values or by constants."""

from collections.abc import Mapping, Sequence

from folder.folding.editing.constructor import Constructor, name_bytes
from folder.folding.editing.pruner import mentions, spellings
from folder.folding.report import Outcome, Stay
from folder.ir.nodes import CONSTANT, NO_ATTRS, STRUCTURE, Node, Value

_NAMES_AN_OUTPUT = Stay("interface", "it gives an output of the graph its name")


class Editor(Constructor):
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
        stand_ins = {old: run.dialect.identity(pairs[old]) for old in nameless}
        is_stand_in = any(each and each.op_type == node.op_type for each in stand_ins.values())
        if is_stand_in and not self._is_identity_of(node, pairs):
            return False  # It would become an Identity again, and so on without end.
        stays = len(pairs) < len(node.outputs)  # Then its idle outputs may need new names.
        cost = self._name_growth(node, pairs) + (4 * len(pairs) if stays else -node.size)
        for old, recipe in stand_ins.items():
            cost += run.dialect.node_bytes(recipe) + name_bytes([old, pairs[old]]) if recipe else 0
        if not run.affords(cost) and not (is_stand_in and graph.fan_out(node) == 1):
            run.stays[node] = run.over_budget(cost)
            return False
        if nameless and self._is_identity_of(node, pairs):
            if any(reader is not graph.sink for reader, _ in graph.uses(node)):
                run.record(node, outcome, why, pairs[nameless[0]])
                self.replace(node, pairs, spare=graph.sink)
        elif not nameless or (
            all(stand_ins.values())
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
            value.declared = old.declared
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
        for reader, old, count in spellings(graph, node) if any(longer.values()) else ():
            if reader is not spare and old not in exported:
                self.grow(reader, count * longer.get(old, 0))
        self.worklist.extend(graph.redirect(node, pairs, spare))
        if spare:
            return
        for old, new in pairs.items():
            old.replacement = new
            if old in exported and new.name != old.name:
                self._rename(new, old.name)
            if old.name == new.name and len(pairs) < len(node.outputs):
                old.name = self.run.names.fresh(old.name)
                self.grow(node, len(old.name) - len(new.name))
        if self.dependencies and len(pairs) == len(node.outputs):
            self.worklist.extend(self.dependencies.pass_on(node, pairs.values()))
        self.retire(node)

    def _name_growth(self, node: Node, pairs: Mapping[Value, Value]) -> int:
        growth, longer = 0, {}
        for old, new in pairs.items():
            if len(new.name) > len(old.name):
                longer[old] = len(new.name) - len(old.name)
            elif len(new.name) < len(old.name) and self.is_exported(old):
                growth += (len(old.name) - len(new.name)) * (1 + mentions(self.graph, new))
        for reader, old, count in spellings(self.graph, node) if longer else ():
            growth += 0 if reader is self.graph.sink else count * longer.get(old, 0)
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
        longer = len(name) - len(value.name)
        self.grow(value.node, longer)
        for reader, read, count in spellings(self.graph, value.node):
            self.grow(reader, count * longer * (read is value))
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
        if not all(self.can_hold(value.fact.content) for value in values):
            run.stays[node] = Stay("policy", "the model's version is too old to store its result")
            return False
        from_values = all(value is None or value.fact.known for value in node.inputs)
        run.record(node, "folded", "computed" if from_values else "known from shapes", values[0])
        waits = self.waits(node, ())
        if alone:
            size = self.constant_cost(values[0])
            self.grow(node, size - self.worth(node))
            sources = list(graph.predecessors(node))
            graph.set_inputs(node, [])
            node.domain, node.op_type, node.attrs, node.proto = STRUCTURE, CONSTANT, NO_ATTRS, None
            node.bodies, node.captured, node.size, values[0].declared = NO_ATTRS, 0, size, None
            self.wait_for(waits, node)
            self.worklist.extend([node, *graph.successors(node)])
            self.release(sources, node)
            return True
        pairs = {}
        for old in values:
            new = pairs[old] = self.make(old.fact.content, node, name=self.heir_name(old))
            self.wait_for(waits, new.node)
            if old in run.origins:
                run.origins[new] = run.origins[old]
                self.grow(new.node, self.constant_cost(old) - new.node.size)
        self.replace(node, pairs)
        return True
