"""What rules and planners may assume of an op, whatever its dialect calls it. It may have several.

A role's functions take `(*facts, **attrs)`, and return None where the role does not apply.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from folder.ir.constants import Array
from folder.ir.dims import Dim
from folder.ir.facts import Fact
from folder.ir.graph import Graph


class Role:
    """Every op that folder knows has this one."""


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Role):
    """Each element of the output depends only on the operands' elements at its place."""

    broadcasts: bool = False
    """Any operand may be broadcast against the others."""
    commutes: bool = False


class Chained(Role):
    """`compute` hands its operands only to kernels that take chains: see `Kernels.chained`."""


@dataclass(frozen=True, eq=False, repr=False)
class Traces(Role):
    """`trace` takes only these operands as symbols. The others must be constants."""

    operands: slice


class Moves(Traces):
    """The outputs' elements are those of these operands, rearranged."""


class Random(Role):
    """Impure only in that it draws numbers, so it can go when nothing reads it."""


class Container(Role):
    """It stores its operands, so their facts name their `source`."""


@dataclass(frozen=True, eq=False, repr=False)
class Expansion(Role):
    """`compute` gets the callable attribute `expansion`: the op, spelled as a graph of others."""

    graph: Callable[..., Graph]
    """`(node, *facts)`. Its inputs are the operands that are given."""


@dataclass(frozen=True, eq=False, repr=False)
class HasBodies(Role):
    inputs: Callable[..., dict[str, Sequence[Fact]]]
    """The facts of each body's inputs. A body is an attribute that maps those to its outputs'."""


class View(Role):
    """The output is the first operand's elements, in the same order, in another shape."""


class Reshape(View):
    """A view whose second operand is the target shape."""


@dataclass(frozen=True, eq=False, repr=False)
class Window(Role):
    """Each output is a strided part of one operand, and `compute` finds it as a NumPy view."""

    operand: int = 0


class Cut(NamedTuple):
    """Python's `start:end:step`, with a positive step. An open end is `shapes.TO_THE_END`."""

    start: Dim
    end: Dim
    step: int = 1


@dataclass(frozen=True, kw_only=True)
class Slicing(Window):
    """A window of the same rank."""

    cuts: Callable[..., dict[int, Cut] | None]
    """By axis. It may leave out an axis that is taken whole."""


@dataclass(frozen=True, kw_only=True)
class Splitting(Window):
    """The outputs, joined along one axis, are the operand."""

    axis: Callable[..., int | None]


@dataclass(frozen=True, eq=False, repr=False)
class Copies(Role):
    """Each element of the output is one of this operand's, which may be taken many times."""

    operand: int = 0


class Expand(Copies):
    """The first operand, broadcast with the shape in the second. A 1 there keeps a dim."""


@dataclass(frozen=True, eq=False, repr=False)
class Fill(Role):
    """Every element is one scalar that the attributes give."""

    value: Callable[..., Array]


class ShapeOf(Role):
    """The output depends on the operand's shape alone."""


class Quantizer(Role):
    """Back ends look for this op, so it stays unless `fold_quantized` is set."""


class Gate(Role):
    """Its outputs belong to a branch or a loop frame, which nothing may leave."""


DEAD = object()
"""At run time: the value on a branch that is not taken. What reads it is dead too."""


@dataclass(frozen=True, eq=False, repr=False)
class Fork(Gate):
    """Only one output is alive, so a control edge from the node does not name a branch."""

    taken: Callable[..., int | None] | None = None
    """Which output that is, if it is known. It is the first operand, and the last decides."""


class Join(Gate):
    """It is alive if any operand is, whatever its control edges are."""


@dataclass(frozen=True, eq=False, repr=False)
class FrameEdge(Gate):
    depth: int = 0
    """1 into a frame, -1 out of it, and 0 within."""
    advances: bool = False
    """The output belongs to the next iteration."""


class Choice(HasBodies):
    """Exactly one of its bodies runs, once, and gives its outputs."""


class Call(Choice):
    """It has one body, a function, whose signature others may rely on."""


@dataclass(frozen=True, eq=False, repr=False)
class Repeats(HasBodies):
    """Both bodies take the operands, and `step` gives their next values until `test` fails."""

    test: str
    step: str


@dataclass(frozen=True, eq=False, repr=False)
class Permutation(Role):
    order: Callable[..., tuple[int, ...] | None]


@dataclass(frozen=True, eq=False, repr=False)
class Concatenation(Role):
    axis: Callable[..., int | None]
    parts: slice
    """Which operands are joined."""


class Terms(NamedTuple):
    """`operand * scale + shift`, with float64 terms that broadcast against the operand."""

    operand: int
    scale: Array | None
    shift: Array | None


@dataclass(frozen=True, eq=False, repr=False)
class Affine(Role):
    terms: Callable[..., Terms | None]
    adds: bool = False
    """It is `a + b`, so that its constant operand can serve as a bias."""
    weights: Callable[..., "Weights | None"] | None = None
    """For an op with a scale and a bias of its own for each channel, which can absorb others."""
    bias_axis: Callable[..., int | None] | None = None
    """For an adder that takes a vector and does not broadcast it: its axis, from the end."""


class Weights(NamedTuple):
    """Where the constants of a convolution or a matrix product are."""

    weight: int
    axis: int
    """The output's channel axis, counted from the end: -1 is the last."""
    channels: int
    spread: Callable[[Array], Array]
    """Turns one factor for each channel into an array that broadcasts against the weight."""
    bias: int | None = None
    """The operand, present or not, that is added to each channel."""


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Role):
    weights: Callable[..., Weights | None]
