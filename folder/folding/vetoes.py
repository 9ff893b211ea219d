"""What may stop a sound proposal: rounding that matters, the target, a user's rule, or a cycle."""

from collections.abc import Sequence
from typing import NamedTuple

from folder.analysis.sensitivity import Sensitivity
from folder.folding.editor import Listener
from folder.folding.opset import LowerOpset
from folder.folding.shared import Shared
from folder.ir.nodes import Node, Value
from folder.rewriting.proposals import Proposal, fault
from folder.rewriting.reasons import SkipReason
from folder.rewriting.rule import Rule
from folder.rewriting.scope import Scope
from folder.targets import default_target
from folder_kernels.dtypes import is_float

LONGEST_CHAIN = 64
"""The longest chain of rewrites on one node before we report a cycle."""


class History(NamedTuple):
    """How a node that rules have made came about."""

    rules: tuple[Rule, ...] = ()
    unwanted: frozenset[tuple[str, str]] = frozenset()
    """The domain and type of each op that a user's rule has replaced on the way."""


class Vetoes(Listener):
    """As a listener, it keeps the sensitivity analysis up to date."""

    def __init__(self, shared: Shared, scope: Scope) -> None:
        self._shared, self._scope, self._graph = shared, scope, scope.graph
        self._sensitivity: Sensitivity = scope.sensitivity

    def veto(self, root: Node, proposal: Proposal, history: History) -> SkipReason | None:
        reason = self._rounding(proposal) or self._unwanted(proposal, history)
        reason = reason or self._target(proposal)
        return reason._replace(rule=proposal.rule.name) if reason else self._cycle(root, history)

    def _rounding(self, proposal: Proposal) -> SkipReason | None:
        if proposal.exact:
            return None
        would = f"{proposal.rule.name} would apply, but may change rounding"
        if not self._shared.absorb:
            return SkipReason("policy", would, "--absorb")
        if proposal.rule.is_mandatory and any(map(self._scope.refusal, proposal.dead)):
            return None  # Otherwise the model would not run at all.
        if hazard := self._sensitivity.hazard(_floats_behind(proposal)):
            return SkipReason("policy", f"{would}, and the last bit matters to {hazard.node!r}")
        return None

    def _unwanted(self, proposal: Proposal, history: History) -> SkipReason | None:
        """Our rules do not bring back an op that a user's rule has replaced."""
        for node in proposal.nodes if history.unwanted and not proposal.rule.is_mandatory else ():
            if (node.domain, node.op_type) in history.unwanted:
                return SkipReason("policy", f"a rule of yours has replaced this {node.op_type}")
        return None

    def _target(self, proposal: Proposal) -> SkipReason | None:
        """No rule writes a node that the target refuses, unless it replaces such a node.

        Even then, a simplification may not turn the work of a lowering into such a node.
        The default target holds only for our own rules, since a user's may serve any back end.
        """
        rule, dialect = proposal.rule, self._shared.dialect
        if not (new := [node for node in proposal.nodes if node.is_op]):
            return None
        would = f"{rule.name} would apply, but"
        if rule.is_ours and not dialect.is_in_use and any(n.domain == dialect.domain for n in new):
            return SkipReason("policy", f"{would} nothing says how to write it with your ops")
        named = self._scope.target
        is_only_opset = isinstance(named, LowerOpset) and named.back_end is None
        asks_default = rule.is_ours and (named is None or is_only_opset)
        made = (self._shared.histories.get(node, History()) for node in proposal.dead)
        undoes = not rule.is_mandatory and any(x.is_mandatory for each in made for x in each.rules)
        default = default_target(self._graph.header) if asks_default else None
        for target in filter(None, (named, default)):
            for refusal in filter(None, map(target.refusal, new)):
                was_there = refusal in map(target.refusal, proposal.dead)
                if not was_there or (undoes and target is named):
                    return SkipReason("policy", f"{would} {refusal}")
        return None

    def history(self, root: Node, proposal: Proposal) -> History:
        """A new node has the shortest chain among the nodes that it replaces, and then this rule.

        A rewrite therefore lengthens a chain, shrinks the graph or takes operands off a node.
        """
        rule, histories = proposal.rule, self._shared.histories
        earlier = [histories.get(node, History()) for node in proposal.dead if node.is_op]
        rules = min((each.rules for each in earlier), key=len, default=())
        narrows = all(len(node.inputs) < len(root.inputs) for node in proposal.nodes)
        # With a target, it is the target that keeps a lowering from being undone.
        is_final = not rule.is_ours or (rule.is_mandatory and not self._scope.target)
        replaced = frozenset({(root.domain, root.op_type)} if is_final else ())
        return History(
            rules if narrows and rules[-1:] == (rule,) else (*rules, rule),
            replaced.union(*(each.unwanted for each in earlier)),
        )

    def _cycle(self, root: Node, history: History) -> SkipReason | None:
        """A long chain shows most cycles early. The fold's total count ends all others."""
        recent = self._shared.rewrites
        if len(history.rules) > LONGEST_CHAIN:
            suspects = history.rules[LONGEST_CHAIN // 2 :]
        elif not recent.allow(history.rules[-1]):
            suspects = recent.rules()
        else:
            return None
        rules = sorted(set(suspects), key=lambda rule: rule.name)
        what = "they undo each other" if len(rules) > 1 else "it applies again without end"
        return fault(rules, root, what)

    def added(self, node: Node) -> None:
        self._sensitivity.update(node)

    def moved(self, uses: Sequence[tuple[Node, int, Value]]) -> None:
        for consumer, position, old in uses if self._sensitivity.is_computed else ():
            if new := consumer.inputs[position]:
                self._sensitivity.replace(old, new)


def _floats_behind(proposal: Proposal) -> list[Value]:
    """The values whose last bit may change: the replaced ones, or the floats that decide them."""
    if all(is_float(x.fact.dtype) for x in proposal.results):
        return list(proposal.results)
    return [x for node in proposal.dead for x in node.outputs]
