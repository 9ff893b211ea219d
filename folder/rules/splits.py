"""Slices and Gathers of one tensor that together are a Split."""

from collections.abc import Sequence
from typing import Any

from folder.ir import dims
from folder.ir.dims import Dim
from folder.ir.nodes import Node, Value
from folder.ops import roles, shapes
from folder.rewriting.authoring import Builder, Operand, Result, rule
from folder.rewriting.scope import Scope
from folder.rules.pieces import Piece, is_data, piece_of

Pieces = dict[Operand, Piece]


class _Seen(set[tuple[Value, int, int]]):
    """The readers that a round has looked at. The first of them answers for all."""

    def __init__(self, scope: Scope) -> None:
        super().__init__()


def _siblings(b: Builder) -> Pieces:
    """The root and the like pieces of its operand, in order, if they leave little of it unread."""
    root, seen = b.root, b.scope.index(_Seen)
    if not is_data(root) or not (own := piece_of(b, root)):
        return {}
    if (key := (own.source.ref, own.axis, len(root.shape))) in seen:
        return {}
    seen.add(key)
    found, size = [], own.source.shape[own.axis]
    for reader, _ in b.scope.graph.uses_of(own.source.ref):
        piece = len(reader.outputs) == 1 and piece_of(b, y := b.operand(reader.outputs[0]))
        if piece and piece[:2] == own[:2] and len(y.shape) == len(root.shape):
            found.append((y, piece))
    # Symbolic pieces cannot be sorted. They must follow each other.
    following = {
        piece.start: (y, piece) for y, piece in reversed(found) if piece.end != piece.start
    }
    pieces: Pieces = {}
    reached: Dim = 0
    starts = sorted((at for at in following if isinstance(at, int)), reverse=True)
    while reached in following or starts:
        start = reached if reached in following else starts.pop()
        if start in following and dims.at_most(reached, start):
            y, pieces[y] = following.pop(start)
            reached = pieces[y].end
    read = dims.total(piece.end - piece.start for piece in pieces.values())
    return pieces if len(pieces) > 1 and root in pieces and dims.at_most(size, 2 * read) else {}


def _split(b: Builder, x: Operand, axis: int, pieces: Pieces, width: Dim = 1) -> dict[Operand, Any]:
    """An output of one Split for each of `pieces`, whose positions are `width` wide in `x`."""
    size = next(iter(pieces.values())).source.shape[axis]
    inner = (edge for piece in pieces.values() for edge in piece[2:])
    edges = {edge: at for at, edge in enumerate(dict.fromkeys([0, *inner, size]))}
    sizes = [(high - low) * width for low, high in zip(edges, list(edges)[1:])]
    outputs = b.add(b.dialect.split(x.ref, axis, sizes))
    return {y: outputs[edges[piece.start]] for y, piece in pieces.items()}


@rule("role.Slicing() | Gather(_, _, axis=_)", phase="late")
def split_instead_of_slices(b: Builder) -> Result:
    """With its neighbours it takes a tensor apart, which one Split does."""
    if not (pieces := _siblings(b)):
        return None
    x, axis, _, _ = pieces[b.root]
    if len(b.root.shape) == len(x.shape):
        return _split(b, x, axis, pieces)
    views = {y: _only_view(b, y) for y in pieces}
    if all(views.values()):
        parts = _split(b, x, axis, pieces)
        return {view: b.reshape(parts[y], view.shape) for y, view in views.items() if view}
    if len(pieces) > 2 or _is_spare_view(b, x, len(pieces)):
        return _unstacked(b, x, axis, pieces)
    return None


@rule("role.Splitting()", phase="late")
def split_without_squeezing(b: Builder) -> Result:
    """Each of its parts loses the axis again, which one Reshape before it does."""
    pieces: dict[Operand, Any] = {}
    for reader, value in b.scope.graph.uses(b.root.ref.node):
        piece, y = piece_of(b, b.operand(value)), _view(b, reader)
        if not y or not piece or y.fact.shape != shapes.replaced(piece.shape, piece.axis):
            return None
        if piece.shape[piece.axis] != 1 or not isinstance(piece.start, int):
            return None
        pieces[y] = piece
    if len(pieces) < 2:
        return None
    x, axis, _, _ = next(iter(pieces.values()))
    pieces = dict(sorted(pieces.items(), key=lambda item: item[1].start))
    if axis + 1 < len(x.shape):
        return _unstacked(b, x, axis, pieces)
    indices = {y: b.constant(piece.start, name="index") for y, piece in pieces.items()}
    return {y: b.op("Gather", x, index, axis=axis) for y, index in indices.items()}


def _unstacked(b: Builder, x: Operand, axis: int, pieces: Pieces) -> Result:
    """Merged with the next axis, the one that is split leaves no dim of 1 behind."""
    size, *rest = x.shape[axis:]
    if not rest:
        return None
    merged = b.reshape(x, (*x.shape[:axis], size * rest[0], *rest[1:]))
    return _split(b, merged, axis, pieces, rest[0])


def _view(b: Builder, node: Node) -> Operand | None:
    y: Operand | None = b.operand(node.outputs[0]) if node.outputs else None
    return y if y and b.role(y, roles.View) and is_data(y) else None


def _only_view(b: Builder, y: Operand) -> Operand | None:
    """The one reader of `y`, if it is a view of it."""
    readers: Sequence[Node] = list(b.scope.graph.successors(y.ref.node))
    view = _view(b, readers[0]) if len(readers) == 1 else None
    return view if view and b.operands(view)[0] == y else None


def _is_spare_view(b: Builder, x: Operand, readers: int) -> bool:
    """Whether a Reshape in place of these readers would merge with the producer of `x`."""
    return bool(b.role(x, roles.View)) and b.scope.graph.fan_out(x.ref.node) == readers
