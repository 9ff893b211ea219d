"""Arithmetic with scalar constants in a normal form, however its nodes are ordered and grouped."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from folder.rewriting.authoring import Builder, Operand
from folder.rules.fusions.reading import is_near, op_type, operands_if, scalar, sole_reader
from folder_kernels import dtypes

_DEPTH = 6
_LARGEST_CONSTANT = 1e4
"""A larger constant may be there to round or to overflow, which a normal form would not show."""


class Affine(NamedTuple):
    """`x * scale + shift`, which the nodes `inner` compute."""

    x: Operand
    scale: float = 1.0
    shift: float = 0.0
    inner: tuple[Operand, ...] = ()


def _step(b: Builder, y: Operand) -> Affine | None:
    operands, kind = operands_if(b, y, "Add", "Sub", "Mul", "Div", "Neg"), op_type(y)
    if len(operands) < 2:
        return Affine(operands[0], -1) if operands else None
    for side in (1, 0):
        x = operands[1 - side]
        c = scalar(operands[side], x)
        if c is None or not 1 / _LARGEST_CONSTANT <= abs(c) <= _LARGEST_CONSTANT:
            continue
        if kind == "Div":
            return Affine(x, 1 / c) if side else None
        if kind == "Sub":
            return Affine(x, 1, -c) if side else Affine(x, -1, c)
        return Affine(x, c) if kind == "Mul" else Affine(x, 1, c)
    return None


def affine(b: Builder, y: Operand, *, shifts: int = 1, alone: bool = False) -> Affine:
    """`y` as scales and at most `shifts` additions. With `alone`, of values with one reader."""
    found = Affine(y)
    while len(found.inner) < _DEPTH and (step := _step(b, found.x)):
        shifts -= bool(step.shift)
        if shifts < 0 or (alone and found.x != b.root and not b.has_single_use(found.x)):
            break
        shift = found.shift + found.scale * step.shift
        found = Affine(step.x, found.scale * step.scale, shift, (*found.inner, found.x))
    return found


class Product(NamedTuple):
    """`left * right * scale`, which the nodes `inner` compute."""

    left: Operand
    right: Operand
    scale: float
    inner: tuple[Operand, ...]


def products(b: Builder) -> list[Product]:
    """The root as a product of two values, either way round.

    Nothing if the root is only scaled further, since the layer then ends at a later node.
    """
    outer = affine(b, b.root, shifts=0, alone=True)
    if len(factors := operands_if(b, outer.x, "Mul")) != 2 or is_scaled_further(b):
        return []
    found = []
    for left, right in (factors, factors[::-1]):
        plain = affine(b, left, shifts=0, alone=True)
        inner = (*outer.inner, outer.x, *plain.inner)
        found.append(Product(plain.x, right, outer.scale * plain.scale, inner))
    return found


def is_scaled_further(b: Builder) -> bool:
    reader = sole_reader(b, b.root)
    if reader is None or reader.ref.node.domain or reader.ref.node.function:
        return False
    if op_type(reader) not in ("Mul", "Div") or b.scope.policy.is_kept(reader.ref.node):
        return False
    first, second = b.operands(reader)
    c = scalar(second if first == b.root else first if op_type(reader) == "Mul" else None, b.root)
    return c is not None and 1 / _LARGEST_CONSTANT <= abs(c) <= _LARGEST_CONSTANT


def scaled(b: Builder, y: Operand, scale: float) -> Any:
    """None if the type cannot hold the scale."""
    if is_near(scale, 1, y.dtype):
        return y
    limits = dtypes.limits(y.dtype)
    fits = float(limits.tiny) <= abs(scale) <= float(limits.max)
    return b.op("Mul", y, b.constant(np.array(scale, y.dtype))) if fits else None


def polynomial(
    b: Builder, y: Operand, x: Operand, inner: list[Operand], depth: int = _DEPTH
) -> dict[int, float] | None:
    """`y` as coefficients by power of `x`. The nodes between them are added to `inner`."""
    if y == x:
        return {1: 1.0}
    if (c := scalar(y, x)) is not None:
        return {0: c} if math.isfinite(c) and abs(c) <= _LARGEST_CONSTANT else None
    if depth and (operands := operands_if(b, y, "Neg")):
        terms = polynomial(b, operands[0], x, inner, depth - 1)
        inner.append(y)
        return terms and _product(terms, {0: -1})
    if not depth or len(operands := operands_if(b, y, "Add", "Mul", "Div", "Pow")) != 2:
        return None
    first = polynomial(b, operands[0], x, inner, depth - 1)
    second = first and polynomial(b, operands[1], x, inner, depth - 1)
    if not first or not second:
        return None
    inner.append(y)
    if op_type(y) == "Add":
        return {n: first.get(n, 0) + second.get(n, 0) for n in first | second}
    if op_type(y) == "Mul":
        return _product(first, second)
    if second.keys() != {0} or not second[0]:
        return None
    if op_type(y) == "Div":
        return {n: a / second[0] for n, a in first.items()}
    square = _product(first, first)
    return {2.0: square, 3.0: _product(square, first)}.get(second[0])


def _product(first: dict[int, float], second: dict[int, float]) -> dict[int, float]:
    total: dict[int, float] = defaultdict(float)
    for m, a in first.items():
        for n, c in second.items():
            total[m + n] += a * c
    return dict(total)
