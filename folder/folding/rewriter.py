"""Trying the rules on a node, and making sure that they come to an end."""

import heapq
from collections.abc import Iterator, Mapping, Sequence

from folder.folding.applying import Application
from folder.folding.attempts import Attempts
from folder.folding.replacer import Replacer
from folder.folding.shared import Shared
from folder.folding.worklist import Worklist
from folder.ir.nodes import Node
from folder.ops.op import Op
from folder.rewriting.proposals import Proposal, fault, propose
from folder.rewriting.reasons import SkipReason
from folder.rewriting.rule import Phase
from folder.rewriting.selection import Candidate

MOST_REWRITES = 64
"""How often what was one node may be rewritten without taking in a node that is less so."""


class Rewriter:
    def __init__(
        self, shared: Shared, replacer: Replacer, worklist: Worklist, attempts: Attempts
    ) -> None:
        self.attempts = attempts
        self.replacer, self.scope, self.worklist = replacer, replacer.scope, worklist
        self.index, self.histories, self.absorb = shared.rules, shared.histories, shared.absorb
        self._phase: Phase = (
            "first" if any(r.phase == "first" for r in self.index.rules) else "main"
        )
        self._waiting: dict[Phase, dict[Node, None]] = {"main": {}, "late": {}}

    def rewrite(self, node: Node, op: Op | None) -> None:
        if node.outputs and (candidates := self.index.candidates(node, op)):
            for phase in ("main", "late") if self._phase == "first" else ("late",):
                if phase in candidates:
                    self._waiting[phase][node] = None
            if node in (failed := self.attempts.failed(self._phase)):
                self.replacer.refuse(node, failed[node])
            elif found := _possible(node, candidates, self._phase):
                self._try(node, found, self._phase)

    def start_main_rules(self) -> bool:
        self._phase, waiting, self._waiting["main"] = "main", self._waiting["main"], {}
        self.worklist.extend(waiting)
        return bool(waiting)

    def apply_late_rules(self) -> bool:
        """One round, over the nodes around which something has changed."""
        self.scope.indexes.clear()
        graph, ops, changed = self.scope.graph, self.scope.policy.pure, False
        waiting, failed = self._waiting["late"], self.attempts.failed("late")
        for node in self._late_round():
            if not (node in graph and node.outputs and (op := ops.get(node))):
                del waiting[node]
            elif node in failed:
                self.replacer.refuse(node, failed[node])
                del waiting[node]
            elif candidates := _possible(node, self.index.candidates(node, op), "late"):
                changed |= self._try(node, candidates, "late")
            else:
                del waiting[node]  # Until its next visit.
        return changed

    def _late_round(self) -> Iterator[Node]:
        """The waiting nodes in order, with later ones whose failure goes stale meanwhile."""
        waiting, stale = self._waiting["late"], self.attempts.stale
        waiting.update(dict.fromkeys(stale))
        queue = sorted((node.order, id(node), node) for node in waiting)
        stale.clear()
        while queue:
            order, _, node = heapq.heappop(queue)
            yield node
            while stale:
                if (other := stale.pop()) not in waiting:
                    waiting[other] = None
                    if other.order > order:
                        heapq.heappush(queue, (other.order, id(other), other))

    def _try(self, node: Node, candidates: Sequence[Candidate], phase: Phase) -> bool:
        reasons = self.replacer.journal.reasons
        self.scope.looked_at, self.scope.counted = [], []
        self.scope.look_into(node)
        reason: SkipReason | None = None
        for rule, pattern in candidates:
            answer = propose(self.scope, rule, pattern, node)
            if isinstance(answer, Proposal) and not (rule.exact or self.absorb):
                detail = f"{rule.name} would apply, but may change rounding"
                answer = SkipReason("policy", detail, "--absorb", rule=rule.name)
            if isinstance(answer, SkipReason):
                reasons[node] = reason = answer
            elif answer:
                if self._apply(node, answer):
                    return True
                reason = reasons.get(node)
        self.attempts.record(node, phase, self.scope, reason)
        return False

    def _apply(self, root: Node, proposal: Proposal) -> bool:
        """A new node's history is the shortest of those that it replaces, and then this rule.

        So every rewrite lengthens a history, shrinks the graph or takes operands off a node, and a
        cycle ends in a long history.
        """
        earlier = (self.histories.get(node, ()) for node in proposal.dead if node.is_op)
        history = min(earlier, key=len)
        narrows = all(len(node.inputs) < len(root.inputs) for node in proposal.nodes)
        if not (narrows and history[-1:] == (proposal.rule,)):
            history += (proposal.rule,)
        if len(history) > MOST_REWRITES:
            rules = sorted(set(history[MOST_REWRITES // 2 :]), key=lambda rule: rule.name)
            what = "they undo each other" if len(rules) > 1 else "it applies again without end"
            return self.replacer.refuse(root, fault(rules, root, what))
        if not Application(self.replacer, root, proposal).run():
            return False
        self.histories.update(dict.fromkeys([root, *proposal.nodes], history))
        return True


def _possible(
    node: Node, candidates: Mapping[Phase, Sequence[Candidate]], phase: Phase
) -> list[Candidate]:
    return [each for each in candidates.get(phase, ()) if each[0].may_match(node, phase)]
