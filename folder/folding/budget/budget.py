"""How many bytes a model may still grow by."""

import math

from folder.folding.options import Options
from folder.ir.constants import Constant
from folder.ir.graph import Graph
from folder.ir.nodes import Node
from folder.ops.dialect import Dialect
from folder.rewriting.reasons import SkipReason

LEAST_GROWTH = 16 * 1024
_FRAMING_BYTES = 64
"""Set aside for the length prefixes that grow with their contents."""


class Budget:
    def __init__(self, graph: Graph, nodes: list[Node], dialect: Dialect, options: Options) -> None:
        """`nodes` are those of `graph` and of all its bodies."""
        self.size = graph.header.stored_bytes or sum(node.size for node in nodes)
        self.growth = 0
        self.allowed: float = math.inf
        if options.max_growth is not None:
            is_auto = options.max_growth == "auto"
            self.allowed = (
                max(self.size // 100, LEAST_GROWTH) if is_auto else int(options.max_growth)
            )
        # Weight files are padded for alignment, by at most a thousandth.
        self._reserve = _FRAMING_BYTES + self.size // 1000 * graph.header.has_external_data
        ports = [*graph.ports, *(value.declared for value in graph.inputs)]
        self._types = {port.type.dtype for port in ports if port and port.type}
        self._types |= {node.outputs[0].fact.dtype for node in nodes if node.is_constant}
        self._dialect = dialect

    def refusal(self, cost: int) -> SkipReason | None:
        if cost <= 0 or cost <= (room := self.allowed - self.growth - self._reserve):
            return None
        excess = cost - max(int(room), 0)
        detail = f"it would add {cost:,} bytes, {excess:,} more than the growth budget has left"
        return SkipReason("budget", detail, "--max-growth")

    def can_store(self, constant: Constant, *, in_body: bool) -> bool:
        """A model that already has a type too new for its version is no worse for one more."""
        has_type = self._dialect.has_type(constant.dtype) or constant.dtype in self._types
        return has_type and (not in_body or self._dialect.fits_in_a_body(constant))
