"""Can the last bit of a value change the model's answer?

It can if the value reaches a rounding, a comparison, a quantiser, a divisor, the edge of a
function's domain or a large factor behind a sum, through ops that pass it on. For example,
`Conv(x, ones) / 25 == 1` is true on a full window, and false once the 25 is merged into the
weights. The engine asks this before it applies any rule that is not exact.

Two facts keep ordinary networks out of it. A layer with trained weights rounds its sums in an order
that each runtime chooses, so no exact number passes through it. And a sum of squares cannot turn
negative, so the root in a normalisation is safe.
"""

from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np

from folder.ir.constants import Constant, Deferred
from folder.ir.facts import Fact, of_constant
from folder.ir.functions import inner_nodes
from folder.ir.graph import Graph
from folder.ir.nodes import Node, Value
from folder.ops import roles
from folder.ops.inspection import inspected, only_number
from folder.ops.op import Op
from folder.ops.registry import lookup
from folder_kernels.dtypes import FLOAT16, FLOATS

_TESTS_FOR_SPECIAL_VALUES = frozenset({"isnan", "isinf", "isfinite"})
_KEEP_THE_SIGN = frozenset({"multiply", "divide", "minimum", "sqrt", "cast", "reduce"})
_LARGE_FACTOR = 1000
_SAMPLE = 256
"""So many elements of a weight show whether it is trained."""


class Hazard(NamedTuple):
    """The node that a change in a value's last bit would reach."""

    node: str
    """Its label."""
    is_quantizer: bool = False
    """A quantiser turns any change into whole steps, so even a trained layer is no barrier."""


class _Sign(IntEnum):
    ANY = 0
    MAGNITUDE = 1
    """Not negative by its construction, as a sum of squares is."""
    POSITIVE = 2


class _Origin(IntEnum):
    """What a value has passed through."""

    PLAIN = 0
    LAYER = 1
    TRAINED_LAYER = 2


class Sensitivity:
    """The hazards of one graph. It is computed at the first question, and edits only add to it."""

    def __init__(self, graph: Graph, outside: Callable[[], Hazard | None] | None = None) -> None:
        """`outside` gives the hazard that a body's outputs reach."""
        self._graph, self._outside = graph, outside
        self.is_computed = False
        self._hazards: dict[Value, Hazard] = {}
        self._signs: dict[Value, _Sign] = {}
        self._origins: dict[Value, _Origin] = {}
        self._sums: set[Value] = set()
        """The values that have passed through a sum whose terms may cancel."""
        self._has_quantizer = False

    def hazard(self, values: Iterable[Value]) -> Hazard | None:
        """One that any of these values reaches."""
        if not self.is_computed:
            self.is_computed = True
            for node in self._graph.nodes():
                self.update(node)
            if self._outside and (hazard := self._outside()):
                self._mark(self._graph.outputs, hazard)
        found = filter(None, map(self._hazards.get, values))
        return max(found, key=lambda hazard: hazard.is_quantizer, default=None)

    def is_quantized(self) -> bool:
        """Whether the graph has a quantiser, or an op on quantised weights."""
        self.hazard(())
        return self._has_quantizer

    def hazard_of_bodies(self, node: Node) -> Hazard | None:
        """What the outputs of the node's bodies reach: its consumers, or a loop's next step."""
        op = lookup(node, self._graph.header)
        is_loop = node.bodies and not (op and op.role(roles.Choice))
        return self.hazard(node.outputs) or (self._within(node) if is_loop else None)

    def forget(self) -> None:
        """Start again, since an edit may have removed a hazard."""
        self.is_computed, self._hazards, self._signs, self._origins = False, {}, {}, {}
        self._sums, self._has_quantizer = set(), False

    def update(self, node: Node) -> None:
        """Take in a node that is new, or has new operands."""
        if not self.is_computed or not node.is_op:
            return
        op = lookup(node, self._graph.header)
        floats = [x for x in node.inputs if x and _may_be_float(x.fact)]
        self._note_outputs(node, op, floats)
        quantizes = _quantizes(node, op)
        self._has_quantizer |= quantizes or node.op_type.endswith("NBits")
        if node.bodies or node.function:
            self._sums.update(node.outputs)
            if hazard := self._within(node):
                self._mark(node.inputs, hazard)
        elif quantizes:
            self._mark(node.inputs, Hazard(node.label, is_quantizer=True))
        elif op and floats and (decisive := self._decisive_operands(node, op, floats)):
            self._mark(decisive, Hazard(node.label))
        if not self._hazards.keys().isdisjoint(node.outputs):
            later = self.hazard(node.outputs)
            if later and _passes_on(node, op, later):
                self._mark(node.inputs, later)

    def replace(self, old: Value, new: Value) -> None:
        """`new` has taken over consumers of `old`."""
        if hazard := self._hazards.get(old):
            self._mark([new], hazard)

    def _mark(self, values: Iterable[Value | None], hazard: Hazard) -> None:
        """Note that these values reach `hazard`, and so do all that pass into them."""
        stack = list(values)
        while stack:
            if (value := stack.pop()) is None or not _may_be_float(value.fact):
                continue
            if (known := self._hazards.get(value)) and known.is_quantizer >= hazard.is_quantizer:
                continue
            self._hazards[value], node = hazard, value.node
            if node.is_op and _passes_on(node, lookup(node, self._graph.header), hazard):
                stack += node.inputs

    def _within(self, node: Node) -> Hazard | None:
        """Values are not followed into bodies, so any hazard there counts for every input."""
        if node.function and not node.bodies and next(iter(inner_nodes(node)), node) is node:
            return Hazard(node.label)
        header, found = self._graph.header, None
        for inner in (each for each in inner_nodes(node) if each.is_op and each is not node):
            op = lookup(inner, header)
            if _quantizes(inner, op):
                return Hazard(inner.label, is_quantizer=True)
            # A value that enters the body may be a sum.
            self._sums.update(x for x in inner.inputs if x and not (x.node.is_op or x.fact.known))
            floats = [x for x in inner.inputs if x and _may_be_float(x.fact)]
            self._note_outputs(inner, op, floats)
            if not found and op and self._decisive_operands(inner, op, floats):
                found = Hazard(inner.label)
        return found

    def _decisive_operands(self, node: Node, op: Op, operands: list[Value]) -> list[Value]:
        """Those of the node's float `operands` whose last bit matters to the node itself."""
        floats = [x for x in operands if not x.fact.known]
        if not floats or op.role(roles.ShapeOf) or op.kernel in _TESTS_FOR_SPECIAL_VALUES:
            return []
        if op.kernel in ("sin", "cos"):  # In float16, the last bit of a large angle is radians.
            return [x for x in floats if x.fact.has_dtype(FLOAT16)]
        if floats[0] in self._sums and _has_large_factor(node, op):
            return [x for x in floats if self._origins.get(x) != _Origin.TRAINED_LAYER]
        if role := op.role(roles.Sensitive):
            chosen = (x for at, x in enumerate(node.inputs) if x in floats and at in role.operands)
            return [x for x in chosen if x and not self._is_safe(node, op, role, x)]
        if op.role(roles.Conversion):
            return [] if node.outputs[0].fact.dtype in FLOATS else floats[:1]
        if all(_may_be_float(y.fact) for y in node.outputs if y.name):
            return []
        if op.role(roles.Elementwise):  # A comparison.
            return floats
        # A ranking, such as TopK. Only ties decide it, and a layer's scores do not rest on those.
        return [x for x in floats if x not in self._origins]

    def _is_safe(self, node: Node, op: Op, role: roles.Sensitive, x: Value) -> bool:
        if role.at == "steps":
            return False
        if self._origins.get(x) == _Origin.TRAINED_LAYER:
            return True  # It is at the one critical number only by chance.
        exponent = _exponent(node, op)
        if exponent is not None and exponent >= 0 and float(exponent).is_integer():
            return True
        is_root = role.at == "negatives" or (exponent or 0) > 0
        return role.at != "edge" and self._sign(x) >= (
            _Sign.MAGNITUDE if is_root else _Sign.POSITIVE
        )

    def _note_outputs(self, node: Node, op: Op | None, floats: list[Value]) -> None:
        if not (results := [y for y in node.outputs if _may_be_float(y.fact)]):
            return
        kinds = op.kinds if op else {}
        data = [x for x in floats if not x.fact.known]
        # Some elements of a Concat, or some outputs of a body, may come from the plainest operand.
        keeps_apart = node.bodies or node.function or roles.Concatenation in kinds
        origins = map(self._origins.get, data, repeat(_Origin.PLAIN))
        origin = (min if keeps_apart else max)(origins, default=_Origin.PLAIN)
        if origin < _Origin.TRAINED_LAYER and roles.Linear in kinds:
            origin = _Origin.TRAINED_LAYER if is_trained(node) else _Origin.LAYER
        if origin and roles.ShapeOf not in kinds:
            self._origins |= dict.fromkeys(results, origin)
        if op and results[0] is node.outputs[0]:
            sign = self._signs[results[0]] = self._sign_of_result(node, op, floats)
            adds = not sign and (op.kernel in ("add", "subtract") or roles.Linear in kinds)
            if adds or not self._sums.isdisjoint(node.inputs):
                self._sums.add(results[0])

    def _sign_of_result(self, node: Node, op: Op, floats: list[Value]) -> _Sign:
        is_square = op.kernel == "multiply" and len(floats) == 2 and floats[0] is floats[1]
        if is_square or _exponent(node, op) == 2 or op.role(roles.Magnitude):
            return _Sign.MAGNITUDE
        if op.kernel == "subtract" and len(floats) == 2 and all(map(self._is_statistic, floats)):
            return _Sign.MAGNITUDE  # A variance, as mean(x²) - mean(x)².
        if op.kernel == "power":
            return self._sign(floats[0]) if node.inputs[0] in floats else _Sign.ANY
        if op.kernel == "exp":
            return _Sign.POSITIVE
        adds = op.kernel in ("add", "maximum")
        is_logarithm = op.kernel == "reduce" and op.role(roles.Sensitive)
        if is_logarithm or not (adds or op.kernel in _KEEP_THE_SIGN or op.role(roles.Moves)):
            return _Sign.ANY
        if not floats or not all(map(self._sign, floats)):
            return _Sign.ANY
        return (max if adds else min)(map(self._sign, floats))

    def _is_statistic(self, x: Value) -> bool:
        """Whether `x` is a reduction of squares, or the square of a reduction."""
        nodes = [x.node, *(each.node for each in x.node.inputs[:1] if each)]
        ops = (lookup(node, self._graph.header) for node in nodes if node.is_op)
        return bool(self._sign(x)) and any(op and op.kernel == "reduce" for op in ops)

    def _sign(self, x: Value) -> _Sign:
        if not x.fact.known or (least := _least(x.fact)) is None:
            return self._signs.get(x, _Sign.ANY)
        return _Sign.POSITIVE if least > 0 else _Sign.MAGNITUDE if least == 0 else _Sign.ANY


def _may_be_float(x: Fact) -> bool:
    return x.dtype is None or x.dtype in FLOATS


def _least(x: Fact) -> float | None:
    array = inspected(x) if x.dtype in FLOATS else None
    return float(array.min()) if array is not None and array.size else None


def _exponent(node: Node, op: Op) -> float | None:
    exponent = node.inputs[-1] if op.kernel == "power" else None
    return exponent and only_number(exponent.fact)


def _has_large_factor(node: Node, op: Op) -> bool:
    """Such a factor makes a visible number of the residue of a sum that should be 0."""
    role = op.role(roles.Scale)
    terms = role and role.terms(*(x and x.fact for x in node.operands), **node.attrs)
    return bool(terms and np.abs(terms["by"]).max() > _LARGE_FACTOR)


def _quantizes(node: Node, op: Op | None) -> bool:
    """A vendor's quantiser is known only by its name."""
    return (op is not None and roles.Quantizer in op.kinds) or _names_a_quantizer(node.op_type)


@lru_cache(maxsize=1 << 10)
def _names_a_quantizer(op_type: str) -> bool:
    return "quant" in op_type.lower()


def _passes_on(node: Node, op: Op | None, hazard: Hazard) -> bool:
    if op and op.role(roles.ShapeOf):
        return False
    return hazard.is_quantizer or not (op and op.role(roles.Linear) and is_trained(node))


def is_trained(layer: Node) -> bool:
    """False for a filter that someone designed, such as a box blur or a colour matrix."""
    for x in layer.inputs:
        if x and x.fact.constant and (x.fact.rank or 0) > 1:
            if (array := inspected(of_constant(_stored(x.fact.content)))) is None:
                return True
            sample = array.flat[:_SAMPLE].astype(np.float64)
            is_varied = 3 * len(set(sample.tolist())) > 2 * sample.size > 18
            return is_varied and bool((sample * 256 % 1).any())
    return False


def _stored(weight: Constant) -> Constant:
    """The weight before it was scaled or transposed, which need not be computed."""
    while isinstance(weight, Deferred) and (source := weight.operands[0]):
        if (source.dtype, source.size) != (weight.dtype, weight.size):
            break
        weight = source
    return weight
