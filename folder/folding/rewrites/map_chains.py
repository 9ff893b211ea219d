"""A tensor map that is still needed at run time is built by its shortest chain of edits."""

from collections import defaultdict
from typing import Any

from folder.folding.rewrites.engine import Site, named, rule
from folder.ir.facts import Fact
from folder.ir.nodes import Node
from folder.ops.op import Op

_INSERT, _ERASE = "TensorMapInsert", "TensorMapErase"


@rule(named("tf", _INSERT, _ERASE), late=True)
def drop_edits_that_leave_no_trace(site: Site, node: Node, _: Op) -> None:
    """Each chain is handled at its last edit, in one pass. Fewer edits are left."""
    if not _is_link(site, node) or _is_inner(site, node):
        return
    chain = [node]
    while _is_inner(site, earlier := _table(chain[-1]).node):
        chain.append(earlier)
    from folder.ops.tf.maps import contents

    before = contents(_table(chain[-1]).fact)
    edits: defaultdict[Any, list[Node]] = defaultdict(list)
    for link in reversed(chain):
        edits[_key(site, link)].append(link)
    has_runtime_keys = bool(edits.pop(None, None))
    count = site.run.edits
    for key, links in edits.items():
        was_there = before.has(key) if key else None
        doomed = _needless(links, None if has_runtime_keys and not was_there else was_there)
        if site.run.may_edit and all(_can_go(site, link) for link in doomed):
            for link in doomed:  # All or none: an Erase fails without its Insert.
                site.run.record(link, "bypassed", "it leaves no trace in the map", _table(link))
                site.editor.hand_over(link, {link.outputs[0]: _table(link)})
    for link in chain if site.run.edits > count else ():
        if link in site.graph:  # What was known of the maps on the way is no longer true.
            link.outputs[0].fact = Fact(kind="map")
            site.editor.worklist.extend([link, *site.graph.successors(link)])


def _needless(links: list[Node], was_there: bool | None) -> list[Node]:
    """Of the edits under one key, those that the last one makes up for."""
    if links[-1].op_type == _INSERT or was_there:
        return links[:-1]
    return links if was_there is False else links[:-2]


def _table(link: Node) -> Any:
    return link.inputs[0]


def _key(site: Site, link: Node) -> Any:
    from folder.ops.tf.maps import key_of

    key: Any = link.inputs[1]
    return key_of(site.fact(key))


def _is_link(site: Site, node: Node) -> bool:
    """An Erase under a runtime key may need any earlier Insert, so it ends a chain."""
    if node.op_type not in (_INSERT, _ERASE) or site.op(node) is None:
        return False
    return node.op_type == _INSERT or _key(site, node) is not None


def _is_inner(site: Site, node: Node) -> bool:
    """Whether nothing sees this version of the map but the next edit."""
    if site.graph.fan_out(node) != 1 or not _is_link(site, node):
        return False
    [reader] = site.graph.successors(node)
    is_edited = len(site.graph.read_by(node, reader)) == 1 and _table(reader).node is node
    return is_edited and _is_link(site, reader)


def _can_go(site: Site, link: Node) -> bool:
    dependencies: Any = site.editor.dependencies
    return bool(dependencies.allows_forwarding(link, {link.outputs[0]: _table(link)}, "bypassed"))
