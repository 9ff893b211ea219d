"""A Switch with a known predicate loses its dead branch, up to the Merges."""

from collections import Counter
from typing import Any

import numpy as np

from folder.folding.dependencies import Dependencies
from folder.folding.report import Stay
from folder.folding.rewrites.engine import Site, named, rule
from folder.ir.constants import InMemory
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.dialect import Recipe
from folder.ops.op import Op
from folder.ops.roles import Join
from folder.ops.shapes import scalar

_WHY = "its predicate is known"
_DEAD_OUTPUT = Stay("interface", "an output of the graph depends on the branch that is not taken")
_NAMED_OUTPUT = Stay("interface", "an output of the graph is named after its second output")
_KEPT_NODE = Stay("policy", "a node on or after the branch that is not taken is kept", "--keep")
_IN_LOOP = Stay("policy", "the branch that is not taken is part of a while frame")
_INDEXED = Stay("policy", "a Merge after it tells which of several inputs it took")


class _Branch:
    """The nodes that never run if `start` is dead, and the Merges at which they end."""

    def __init__(self, site: Site, dependencies: Dependencies, start: Value) -> None:
        self.start, self.dead, self.joins = start, dict[Node, None](), dict[Node, None]()
        graph, lost = site.graph, Counter[Node]()
        stack = [(reader, 1) for reader, value in graph.uses(start.node) if value is start]
        while stack:
            node, operands = stack.pop()
            if node in self.dead:
                continue
            if isinstance(dependencies.role(node), Join):
                self.joins[node], lost[node] = None, lost[node] + operands
                entries = sum(not graph.is_back_edge(v.node) for v in node.inputs if v)
                if not operands or lost[node] < entries:
                    continue
                del self.joins[node]
            self.dead[node] = None
            for reader in graph.successors(node):
                stack.append((reader, len(graph.read_by(node, reader))))

    def alive(self, node: Node) -> list[Value]:
        return [v for v in node.inputs if v and v is not self.start and v.node not in self.dead]


@rule(named("tf", "Switch"))
def take_the_live_branch(site: Site, node: Node, _: Op) -> Stay | None:
    """One fewer Switch is left."""
    editor, run = site.editor, site.run
    (x, predicate), dependencies = node.inputs, editor.dependencies
    if not (x and predicate and dependencies and run.may_edit):
        return None
    if (taken := scalar(site.fact(predicate))) not in (0, 1):
        return None
    live, branch = node.outputs[taken], _Branch(site, dependencies, node.outputs[1 - taken])
    if taken and editor.is_exported(live):
        return _NAMED_OUTPUT
    identity = site.dialect.identity(x) or site.dialect.identity(live)
    if (stay := _obstacle(site, branch)) or identity is None:
        return stay
    run.record(node, "rewritten", _WHY, live)
    effects = _effects_that_feed(site, dependencies, branch)
    for join in branch.joins:
        _narrow(site, join, branch.alive(join))
    editor.release(_remove(site, node, branch), node)
    for effect in effects:
        _keep_running(site, dependencies, effect, branch)
    if node in site.graph:
        live.name, node.outputs = node.outputs[0].name, [live]
        editor.rewire(node, Recipe(identity.op_type, [x], identity.attrs))
    return None


def _obstacle(site: Site, branch: _Branch) -> Stay | None:
    graph = site.graph
    if any(not (node.is_op or node.is_constant) for node in branch.dead):
        return _DEAD_OUTPUT
    if any(map(site.editor.is_kept, [*branch.dead, *branch.joins])):
        return _KEPT_NODE
    for join in branch.joins:
        if any(map(graph.is_back_edge, graph.predecessors(join))):
            return _IN_LOOP
        index, alive = _index(site, join), branch.alive(join)
        if index and len(alive) < len(join.inputs):
            if site.editor.is_exported(index):
                return _NAMED_OUTPUT
            if len(alive) > 1:
                return _INDEXED
    return None


def _index(site: Site, merge: Node) -> Value | None:
    """The output that tells which input was taken, if anything reads it."""
    return next((v for _, v in site.graph.uses(merge) if v is not merge.outputs[0]), None)


def _narrow(site: Site, merge: Node, alive: list[Value]) -> None:
    editor = site.editor
    if len(alive) == len(merge.inputs):
        return
    site.run.record(merge, "rewritten", "it loses the inputs that are dead", merge.outputs[0])
    if index := _index(site, merge):
        position = InMemory(np.array(merge.inputs.index(alive[0]), np.int32))
        first = min((r for r, v in site.graph.uses(merge) if v is index), key=lambda r: r.order)
        constant = editor.make(position, first, name=site.run.names.fresh(f"{merge.name}_index"))
        _wait(site, merge, constant.node)
        editor.replace(merge, {index: constant})
    site.graph.set_inputs(merge, alive)
    merge.attrs, merge.edited = {**merge.attrs, "N": len(alive)}, True


def _wait(site: Site, source: Node, target: Node) -> None:
    site.graph.add_control(source, target)
    site.editor.grow(target, len(source.name) + 4)
    if dependencies := site.editor.dependencies:
        dependencies.update(target, site.op(target))


def _remove(site: Site, switch: Node, branch: _Branch) -> list[Node]:
    """Even ops with effects go, since they would never run. Returns the nodes that fed them."""
    graph, run, sources = site.graph, site.run, list[Node]()
    for node in branch.dead:
        why = "it is on a branch that is not taken"
        run.events.append((node.label, node.op_type, "removed", why, None, switch.label))
        run.growth -= node.size
        sources += graph.predecessors(node)
        graph.remove(node)
    site.editor.worklist.extend(branch.joins)
    return sources


def _effects_that_feed(site: Site, dependencies: Dependencies, branch: _Branch) -> list[Node]:
    feeders = [s for node in branch.dead for s in site.graph.predecessors(node)]
    feeders = [
        node for node in feeders if node not in branch.dead and node is not branch.start.node
    ]
    anchors = dependencies.anchors_of([*feeders, *site.graph.predecessors(branch.start.node)])
    return [
        node
        for node in anchors
        if isinstance(node, Node) and not isinstance(dependencies.role(node), roles.Gate)
    ]


def _keep_running(site: Site, dependencies: Dependencies, effect: Node, branch: _Branch) -> None:
    """TensorFlow runs only what an output depends on, and the dead branch was the last link."""
    if effect not in site.graph or site.graph.fan_out(effect):
        return
    frames = dependencies.anchor(effect).frames
    for join in branch.joins:
        if (
            join in site.graph
            and join.order > effect.order
            and dependencies.anchor(join).frames == frames
        ):
            _wait(site, effect, join)
            return


@rule(named("tf", "Merge"))
def pass_the_only_input(site: Site, node: Node, _: Op) -> None:
    """One fewer Merge is left. Unlike a Merge, an Identity dies with what it waits for."""
    dependencies: Any = site.editor.dependencies
    if len(node.inputs) != 1 or _index(site, node) or not site.run.may_edit:
        return
    x: Any = node.inputs[0]
    if any(dependencies.anchor(source).in_branch for source in site.graph.controls(node)):
        return
    if identity := site.dialect.identity(x) or site.dialect.identity(node.outputs[0]):
        site.run.record(node, "rewritten", "it has one input", node.outputs[0])
        del node.outputs[1:]
        site.editor.rewire(node, Recipe(identity.op_type, [x], identity.attrs))
