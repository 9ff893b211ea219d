"""Scales that reach a weight from a distance, such as that of an attention's query or key."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from folder.ir import dims
from folder.ir.constants import Array
from folder.ir.dims import Dim
from folder.ops import roles, shapes
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rules import precision
from folder.rules.absorption import absorbed, layer_of, scaled_weight
from folder.rules.arithmetic import Scale, ends_activation, is_float, scale_of
from folder.rules.neighbors import MOST_NEIGHBORS, keyword, made_by, readers

_LOOKBACK = 12
_MOST_CHANNELS = 1 << 20


class _Factors(NamedTuple):
    """A factor for each element of a tensor: `pattern[index // stride % len(pattern)]`, by the
    element's flat index. So a view changes nothing."""

    pattern: Array
    stride: Dim = 1

    def along(self, shape: Sequence[Dim]) -> tuple[int, Array] | None:
        """The one axis that they vary along, and the factors for that axis."""
        for axis, size in enumerate(shape):
            repeats = dims.exact_quotient(self.stride, dims.product(shape[axis + 1 :]))
            if not (isinstance(size, int) and isinstance(repeats, int) and repeats > 0):
                continue
            if 0 < size <= _MOST_CHANNELS and size % (repeats * len(self.pattern)) == 0:
                return axis, np.resize(np.repeat(self.pattern, repeats), size)
        return None


class _Part(NamedTuple):
    """Some positions along one axis of `whole`."""

    whole: Operand
    axis: int
    size: int
    positions: range


def _uniform_scale(b: Builder, y: Operand) -> Scale | None:
    if not any(x and x.fact.constant and x.fact.constant.size == 1 for x in y.ref.node.inputs):
        return None
    scale = scale_of(b, y)
    return scale if scale and scale.factor.size == 1 and scale.x.shape == y.shape else None


def _part(b: Builder, y: Operand) -> _Part | None:
    """What `y` is, if a split, a slice or a Gather takes it along one axis of a known size."""
    window, outputs = b.role(y, roles.Window), y.ref.node.outputs
    if not (window or made_by(b, y, "Gather")) or len(outputs) > MOST_NEIGHBORS:
        return None
    whole, *others = b.operands(y)[window.operand if window else 0 :]
    at = outputs.index(y.ref)
    if isinstance(window, roles.Slicing):
        cuts = b.ask(y, window.cuts) or {}
        if len(cuts := {a: cut for a, cut in cuts.items() if y.shape[a] != whole.shape[a]}) != 1:
            return None
        [(axis, (start, end, step))] = cuts.items()
    elif isinstance(window, roles.Splitting):
        if (axis := b.ask(y, window.axis)) is None:
            return None
        start = dims.total(b.operand(each).shape[axis] for each in outputs[:at])
        end, step = start + y.shape[axis], 1
    elif made_by(b, y, "tf.Unpack"):
        axis, start, end, step = keyword(b, y, "axis"), at, at + 1, 1
    elif not window and others[0].shape == () and not keyword(b, y, "batch_dims"):
        if not isinstance(start := shapes.scalar(others[0].fact), int):
            return None
        axis, end, step = keyword(b, y, "axis"), start + 1 or shapes.TO_THE_END, 1
    else:
        return None
    if not all(isinstance(each, int) for each in (axis, start, end)):
        return None
    if not isinstance(size := whole.shape[axis], int) or not 0 < size <= _MOST_CHANNELS:
        return None
    return _Part(whole, axis % len(whole.shape), size, range(size)[start:end:step])


def _is_read_alone(b: Builder, y: Operand, part: _Part) -> bool:
    """Whether no node but the producer of `y` reads these positions."""
    others = readers(b, part.whole)
    others.remove(y.ref.node)
    if len(others) > _LOOKBACK:
        return False
    for reader in others:
        is_simple = reader.is_op and len(reader.outputs) == 1
        other = _part(b, b.operand(reader.outputs[0])) if is_simple else None
        if not other or other[:2] != part[:2] or set(other.positions) & set(part.positions):
            return False
    return True


def _absorbed_above(b: Builder, y: Operand, factors: _Factors) -> Result:
    """A layer's result and its replacement, by which `y` comes out scaled. The nodes between stay
    as they are. `y` has one reader."""
    for _ in range(_LOOKBACK):
        is_uniform = len(factors.pattern) == 1
        if y.fact.content is not None or not b.producer(y):
            return None
        if layer := layer_of(b, y):
            axis = len(y.shape) + layer.weights.axis
            along = (axis, factors.pattern) if is_uniform else factors.along(y.shape)
            if along is None or along[0] != axis:
                return None
            new = absorbed(b, layer, np.resize(along[1], layer.weights.channels), None)
            return {y: new} if isinstance(new, Operand) else new
        if is_uniform and (part := _part(b, y)):
            if not _is_read_alone(b, y, part):
                return None
            y, pattern = part.whole, np.ones(part.size)
            pattern[part.positions] = factors.pattern
            factors = _Factors(pattern, dims.product(y.shape[part.axis + 1 :]))
            continue
        permutation, x = b.role(y, roles.Permutation), b.operands(y)[0]
        if not (permutation or b.role(y, roles.View)) or len(readers(b, x)) != 1:
            return None
        if permutation and not is_uniform:
            order, along = b.ask(y, permutation.order), factors.along(y.shape)
            if order is None or along is None:
                return None
            factors = _Factors(along[1], dims.product(x.shape[order[along[0]] + 1 :]))
        y = x
    return None


@rule("(Mul | Div)(*_)", exact=False, phase="late", when=is_float, reads_constant=True)
def absorb_distant_scale(b: Builder) -> Result:
    """A scale reaches a layer's weights through views, transposes, splits and a product."""
    if not (scale := _uniform_scale(b, b.root)):
        return None
    sources, reason = [x := scale.x], None
    if not (b.role(x, roles.Moves) or b.role(x, roles.View) or made_by(b, x, "MatMul")):
        return None
    if len(readers(b, x)) != 1 or not precision.is_moderate(scale.factor, x.dtype):
        return None
    if made_by(b, x, "MatMul"):
        shrinks = abs(scale.factor.item()) <= 1  # So that no operand overflows.
        sources = [each for each in b.operands(x) if shrinks and len(readers(b, each)) == 1]
    for source in sources:
        found = _absorbed_above(b, source, _Factors(scale.factor.reshape(1)))
        if isinstance(found, dict):
            is_truncated = precision.is_truncated(b, b.root)
            return precision.DISCONTINUOUS if is_truncated else {b.root: x, **found}
        reason = reason or found
    return reason


@rule("role.Linear(x := (Mul | Div)(_, _))", exact=False, phase="late", when=is_float)
def absorb_scale_of_input(b: Builder, x: Operand) -> Result:
    """(x s) w = x (s w)"""
    scale, operands = _uniform_scale(b, x), b.operands(b.root)
    if not scale or x in operands[1:] or x.fact.known or ends_activation(b, scale):
        return None
    if not precision.is_moderate(scale.factor, x.dtype):
        return precision.OUT_OF_RANGE
    if precision.is_truncated(b, b.root):
        return precision.DISCONTINUOUS
    weight = scaled_weight(b, operands[1], scale.factor.reshape(()), b.root)
    return b.like(b.root, scale.x, weight, *operands[2:]) if isinstance(weight, Operand) else weight


@rule("(Mul | Div)(x := Gather(table, *_, **_), _)", exact=False, phase="late", when=is_float)
def scale_embedding_table(b: Builder, x: Operand, table: Operand) -> Result:
    """The table is scaled once, in the place of the rows that are looked up."""
    scale = _uniform_scale(b, b.root)
    if not scale or scale.x != x or not table.fact.constant or x.fact.known:
        return None
    if precision.reaches_step_function(b, b.root):
        return precision.DISCONTINUOUS
    scaled = scaled_weight(b, table, scale.factor.reshape(()), x)
    return b.like(x, scaled, *b.operands(x)[1:]) if isinstance(scaled, Operand) else scaled
