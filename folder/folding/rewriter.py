"""Trying the rules on a node, and making sure that they come to an end."""

from functools import partial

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

MOST_REWRITES = 64
"""How often what was one node may be rewritten without taking in a node that is less so."""


def _ignore(_: Node) -> None:
    """Late rules have rounds of their own, so a change need not put their node on the worklist."""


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
        if node.outputs:
            for phase in ("main", "late") if self._phase == "first" else ("late",):
                if self.index.candidates(node, op, phase):
                    self._waiting[phase][node] = None
            self._try(node, op, self._phase)

    def start_main_rules(self) -> bool:
        self._phase, waiting, self._waiting["main"] = "main", self._waiting["main"], {}
        self.worklist.extend(waiting)
        return bool(waiting)

    def apply_late_rules(self) -> bool:
        """One round, over the nodes around which something has changed."""
        self.scope.indexes.clear()
        graph, ops, changed = self.scope.graph, self.scope.policy.pure, False
        self._waiting["late"] = {n: None for n in self._waiting["late"] if n in graph and n.is_op}
        for node in sorted(self._waiting["late"], key=lambda each: each.order):
            if node in graph and (op := ops.get(node)):
                changed |= self._try(node, op, "late")
        return changed

    def _try(self, node: Node, op: Op | None, phase: Phase) -> bool:
        reasons, reason, is_settled = self.replacer.journal.reasons, None, True
        if not (rules := self.index.candidates(node, op, phase)):
            return False
        watch = _ignore if phase == "late" else partial(self.worklist.watch, watcher=node)
        if earlier := self.attempts.still_failing(node, phase):
            for each in earlier.looked_at:
                if each.is_op:
                    watch(each)
            return self.replacer.refuse(node, earlier.reason)
        self.scope.looked_at = seen = list[Node]()
        for rule in rules:
            answer = propose(self.scope, rule, node, watch)
            if isinstance(answer, Proposal) and not (rule.exact or self.absorb):
                detail = f"{rule.name} would apply, but may change rounding"
                answer = SkipReason("policy", detail, "--absorb", rule=rule.name)
            if isinstance(answer, SkipReason):
                reasons[node] = reason = answer
            elif answer and self._apply(node, answer):
                return True
            elif answer:
                is_settled = False  # The budget may yet allow it.
        if is_settled:
            self.attempts.record(node, phase, seen, reason)
        return False

    def _apply(self, root: Node, proposal: Proposal) -> bool:
        """A new node's history is the shortest of those that it replaces, and then this rule.

        So every rewrite lengthens a history or shrinks the graph, and a cycle ends in a long one.
        """
        earlier = (self.histories.get(node, ()) for node in proposal.dead if node.is_op)
        history = (*min(earlier, key=len), proposal.rule)
        if len(history) > MOST_REWRITES:
            rules = sorted(set(history[MOST_REWRITES // 2 :]), key=lambda rule: rule.name)
            what = "they undo each other" if len(rules) > 1 else "it applies again without end"
            return self.replacer.refuse(root, fault(rules, root, what))
        if not Application(self.replacer, root, proposal).run():
            return False
        self.histories.update(dict.fromkeys([root, *proposal.nodes], history))
        return True
