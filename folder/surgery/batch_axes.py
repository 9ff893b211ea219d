"""Where each op puts the batch of its operands: the batching rules of a `vmap`.

A function here sees one node with the facts of a single sample, and returns the axis of each
output. It raises Unproved unless the op treats the samples apart.
"""

import string
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from folder.ir.dims import Dim
from folder.ir.facts import Shape
from folder.ir.nodes import Node
from folder.ops import roles, shapes
from folder.ops.op import Op
from folder.surgery.changes import Unproved


@dataclass(frozen=True)
class Axis:
    """The batch is a factor of the dim at `index`, which it may share: `outer * batch * inner`."""

    index: int
    outer: Dim = 1
    chosen_at: Node | None = None
    """The view that left its place open, so that we chose it."""

    def at(self, index: int) -> "Axis":
        return replace(self, index=index)


class Site(Protocol):
    """A node with at least one batched operand."""

    node: Node
    op: Op
    axes: list[Axis | None]

    def shape(self, position: int) -> Shape: ...

    def result_shape(self) -> Shape: ...

    def ask(self, question: Callable[..., Any]) -> Any: ...

    def place(self, position: int, axis: Axis) -> None:
        """Have this operand's batch there, repeating the operand if it has none."""

    def scale(self, position: int, at: int) -> None:
        """Multiply one element of this operand, a vector of sizes, by the batch."""

    def offset(self, position: int, kept: Sequence[int] | None, step: Sequence[int]) -> None:
        """Move each sample's indices on by `step` from the last one's, along their first axis.

        `kept` has a 0 for each coordinate that starts from 0. None reduces them modulo `step`.
        """

    def follows(self, axis: Axis) -> bool:
        """Whether inference proves that the result grows with the batch there, and only there."""


Batching = Callable[[Site], Axis | Sequence[Axis]]
_BY_NAME: dict[tuple[str, str], Batching] = {}
_ACROSS = "it works across the batch"


def batching_of(op: Op) -> Batching | None:
    if op.role(roles.Elementwise):
        return _elementwise
    if op.role(roles.Permutation):
        return _permutation
    return _concatenation if op.role(roles.Concatenation) else _BY_NAME.get((op.domain, op.name))


def _serves(onnx: str = "", tf: str = "") -> Callable[[Batching], Batching]:
    def register(function: Batching) -> Batching:
        for domain, names in (("", onnx), ("tf", tf)):
            _BY_NAME.update({(domain, name): function for name in names.split()})
        return function

    return register


def _only(site: Site, position: int = 0) -> Axis:
    """The batch of the one operand that may have it."""
    for at, axis in enumerate(site.axes):
        if axis and at != position:
            raise Unproved(f"its operand {at} would differ from sample to sample")
    return next(filter(None, site.axes))


def _setting(site: Site, name: str, position: int | None = None, default: Any = None) -> Any:
    """An attribute or a constant operand, as a tuple of integers."""
    operand = dict(enumerate(site.node.inputs)).get(-1 if position is None else position)
    given = operand.fact if operand else site.node.attrs.get(name, default)
    if given is not None and (given := shapes.numbers(given)) is None:
        raise Unproved(f"its {name} is not a constant")
    return given


def _apart(axis: Axis, used: Iterable[int], rank: int) -> Axis:
    if axis.index in shapes.axes_in(used, rank):
        raise Unproved(_ACROSS)
    return axis


def _without(axis: Axis, removed: Iterable[int], rank: int) -> Axis:
    return axis.at(axis.index - sum(at < axis.index for at in set(shapes.axes_in(removed, rank))))


def _shared(site: Site, places: dict[int, int], axis: Axis, size: Dim) -> None:
    """Operands that broadcast along the batch's axis, each with that axis' index in it."""
    for position, index in places.items():
        if index >= 0 and (site.axes[position] or site.shape(position)[index] != 1):
            if site.shape(position)[index] != size:
                raise Unproved("it broadcasts along the batch's axis")
            site.place(position, axis.at(index))
        elif site.axes[position]:
            raise Unproved("its operands have the batch on different axes")


def _leader(site: Site, positions: Iterable[int]) -> tuple[int, Axis]:
    """The batched operand that the others should follow."""
    batched = [(at, axis) for at in positions if (axis := site.axes[at])]
    return min(batched, key=lambda each: each[1].chosen_at is not None)


@_serves("Dropout StringConcat", "AddN CheckNumerics ZerosLike OnesLike")
def _elementwise(site: Site) -> Axis:
    if len(present := [at for at, x in enumerate(site.node.inputs) if x]) == 1:
        return _only(site)
    if site.node.attrs.get("broadcast"):
        raise Unproved("it broadcasts as before opset 7")
    first, axis = _leader(site, present)
    from_end = len(site.shape(first)) - axis.index
    places = {at: len(site.shape(at)) - from_end for at in present}
    _shared(site, places, axis, site.shape(first)[axis.index])
    return axis.at(max(places.values()))


@_serves("CastLike")
def _cast_like(site: Site) -> Axis | list[Axis]:
    return site.axes[0] or []


def _permutation(site: Site) -> Axis:
    axis, role = _only(site), site.op.role(roles.Permutation)
    if not role or (order := site.ask(role.order)) is None:
        raise Unproved("its order is not a constant")
    return axis.at(list(order).index(axis.index))


def _concatenation(site: Site) -> Axis:
    role: Any = site.op.role(roles.Concatenation)
    if (along := site.ask(role.axis)) is None:
        raise Unproved("its axis is not a constant")
    parts = range(len(site.axes))[role.parts]
    first, axis = _leader(site, parts)
    for part in parts:
        site.place(part, _apart(axis, [along], len(site.shape(first))))
    return axis


@_serves(tf="Pack")
def _pack(site: Site) -> Axis:
    _, axis = _leader(site, range(len(site.axes)))
    for part in range(len(site.axes)):
        site.place(part, axis)
    new = shapes.axis_in(site.node.attrs.get("axis", 0), len(site.result_shape()))
    return axis.at(axis.index + (new <= axis.index))


def _contraction(site: Site, terms: dict[int, str], result: str) -> Axis:
    """As an einsum: the batch must be on one letter, which the result has."""
    if any(axis and at not in terms for at, axis in enumerate(site.axes)):
        raise Unproved("a scale or a zero point would differ from sample to sample")
    first, axis = _leader(site, terms)
    letter = terms[first][axis.index]
    if letter not in result or any(term.count(letter) > 1 for term in terms.values()):
        raise Unproved(_ACROSS)
    places = {at: term.find(letter) for at, term in terms.items()}
    _shared(site, places, axis, site.shape(first)[axis.index])
    return axis.at(result.index(letter))


def _leading(count: int) -> str:
    """Letters for the axes of an ellipsis, which are aligned at their end."""
    return "".join(map(chr, range(0x100 + count, 0x100, -1)))


@_serves("MatMul MatMulInteger QLinearMatMul", "MatMul BatchMatMul BatchMatMulV2")
def _product(site: Site) -> Axis:
    attrs, second = site.node.attrs, 3 if site.node.op_type == "QLinearMatMul" else 1
    a, b = len(site.shape(0)), len(site.shape(second))
    left = "km" if attrs.get("transpose_a") or attrs.get("adj_x") else "mk"
    right = "nk" if attrs.get("transpose_b") or attrs.get("adj_y") else "kn"
    terms = {0: _leading(a - 2) + left[-a:], second: _leading(b - 2) + right[:b]}
    return _contraction(site, terms, _leading(max(a, b) - 2) + "m" * (a > 1) + "n" * (b > 1))


@_serves("Gemm")
def _gemm(site: Site) -> Axis:
    attrs = site.node.attrs
    terms = {0: "km" if attrs.get("transA") else "mk", 1: "nk" if attrs.get("transB") else "kn"}
    if not any(site.axes[:2]):
        raise Unproved("only its addend would have the batch")
    if any(site.node.inputs[2:]):
        terms[2] = "mn"[2 - len(site.shape(2)) :]
    return _contraction(site, terms, "mn")


@_serves("Einsum", "Einsum")
def _einsum(site: Site) -> Axis:
    equation = site.node.attrs["equation"]
    equation = equation.decode() if isinstance(equation, bytes) else equation
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(x for x in sorted(string.ascii_letters) if left.count(x) == 1)

    def spelled(term: str, rank: int) -> str:
        return term.replace("...", _leading(rank - len(term) + 3))

    terms = {at: spelled(term, len(site.shape(at))) for at, term in enumerate(left.split(","))}
    return _contraction(site, terms, spelled(result, len(site.result_shape())))


def _on_axis(site: Site, places: dict[int, int]) -> Axis:
    """For an op that defines where the batch is. Its other operands are weights."""
    if any(axis and at not in places for at, axis in enumerate(site.axes)):
        raise Unproved("its weights would differ from sample to sample")
    _, axis = _leader(site, [at for at in places if at < len(site.axes)])
    for position, index in places.items():
        if any(site.node.inputs[position : position + 1]):
            site.place(position, axis.at(index))
    return axis


@_serves(
    """Conv ConvTranspose ConvInteger QLinearConv MaxPool AveragePool LpPool GlobalAveragePool
    GlobalMaxPool GlobalLpPool BatchNormalization InstanceNormalization GroupNormalization LRN
    DepthToSpace SpaceToDepth STFT Col2Im""",
    """Conv2D DepthwiseConv2dNative MaxPool AvgPool FusedBatchNorm FusedBatchNormV2
    FusedBatchNormV3""",
)
def _images(site: Site) -> Axis:
    node = site.node
    trains = node.attrs.get("training_mode") or node.attrs.get(
        "is_training", node.op_type.startswith("Fused")
    )
    if trains or any(value.name for value in node.outputs[1:]):
        raise Unproved("its statistics or indices span the batch")
    if node.domain and {node.attrs.get(key, (1,))[0] for key in ("ksize", "strides")} != {1}:
        raise Unproved(_ACROSS)
    return _on_axis(site, {0: 0}).at(0)


@_serves("GridSample")
def _grid_sample(site: Site) -> Axis:
    return _on_axis(site, {0: 0, 1: 0}).at(0)


@_serves("RotaryEmbedding")
def _rotary(site: Site) -> Axis:
    has_positions = any(site.node.inputs[3:])
    return _on_axis(site, {0: 0, 3: 0} if has_positions else {0: 0, 1: 0, 2: 0}).at(0)


@_serves("Attention")
def _attention(site: Site) -> Axis:
    places = dict.fromkeys((0, 1, 2, 4, 5, 6), 0)
    mask = site.shape(3) if any(site.node.inputs[3:4]) else ()
    if len(mask) == 4 and (site.axes[3] or mask[0] != 1):
        places[3] = 0
    return _on_axis(site, places).at(0)


@_serves("LSTM GRU RNN")
def _recurrent(site: Site) -> list[Axis]:
    index = 0 if site.node.attrs.get("layout") else 1
    axis = _on_axis(site, {0: index, 4: 0, 5: index, 6: index})
    return [axis.at(2 * index), axis.at(index), axis.at(index)]


@_serves(tf="BiasAdd")
def _bias_add(site: Site) -> Axis:
    channels = 1 if site.node.attrs.get("data_format") in ("NCHW", b"NCHW") else -1
    return _apart(_only(site), [channels], len(site.shape(0)))


@_serves("QuantizeLinear DequantizeLinear")
def _quantizer(site: Site) -> Axis:
    if site.node.attrs.get("block_size"):
        raise Unproved("its scales are those of one sample's blocks")
    per_axis = any(dim != 1 for dim in site.shape(1))
    used = _setting(site, "axis", default=1) if per_axis else ()
    return _apart(_only(site), used, len(site.shape(0)))


@_serves("Softmax LogSoftmax Hardmax LayerNormalization RMSNormalization", "Softmax LogSoftmax")
def _normalization(site: Site) -> Axis:
    node, rank, axis = site.node, len(site.shape(0)), _only(site)
    flattens = not node.domain and node.version < 13 and node.op_type.endswith("max")
    first = shapes.axis_in(node.attrs.get("axis", 1 if flattens else -1), rank)
    to_the_end = flattens or node.op_type.endswith("Normalization")
    for at in (at for at, x in enumerate(node.inputs) if at and x):
        if ((1,) * rank + tuple(site.shape(at)))[axis.index - rank] != 1:
            raise Unproved("its scale or bias varies along the batch's axis")
    return _apart(axis, range(first, rank) if to_the_end else [first], rank)


def _along(onnx: str, tf: str = "", *, default: Any = None, position: int | None = None) -> None:
    """Ops that keep their operand's rank, and work along the axes that `axis` names."""

    @_serves(onnx, tf)
    def batching(site: Site) -> Axis:
        data = int(position == 0)
        used = _setting(site, "axis", position, default)
        return _apart(_only(site, data), used, len(site.shape(data)))


_along("LpNormalization TopK", default=-1)
_along("Split", default=0)
_along("Trilu", "MatrixBandPart", default=(-2, -1))
_along("CumSum CumProd", "Cumsum Cumprod ReverseV2", position=1)
_along("", "Split", position=0)
_along("", "SplitV", position=2)


@_serves(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare ArgMax ArgMin""",
    "Sum Prod Max Min Mean Any All ArgMax ArgMin Unpack",
)
def _reduction(site: Site) -> Axis:
    node, rank = site.node, len(site.shape(0))
    if node.op_type.startswith("Reduce"):
        everything = () if node.attrs.get("noop_with_empty_axes") else range(rank)
        used = _setting(site, "axes", 1) or everything
    else:
        used = _setting(site, "axis", 1, 0)
    axis = _apart(_only(site), used, rank)
    return axis if len(site.result_shape()) == rank else _without(axis, used, rank)


@_serves("SplitToSequence")
def _split_to_sequence(site: Site) -> Axis:
    rank, used = len(site.shape(0)), _setting(site, "axis", default=0)
    axis = _apart(_only(site), used, rank)
    keeps_rank = any(site.node.inputs[1:]) or site.node.attrs.get("keepdims", 1)
    return axis if keeps_rank else _without(axis, used, rank)


_serves("SequenceAt")(_only)


@_serves("Gather", "Gather GatherV2")
def _gather(site: Site) -> Axis:
    if site.node.attrs.get("batch_dims"):
        raise Unproved("it has batch dims of its own")
    rank = len(site.shape(0))
    along = shapes.axis_in(_setting(site, "axis", 2, 0)[0], rank)
    if not site.axes[0]:
        return (axis := _only(site, 1)).at(along + axis.index)
    size, is_flattened = (
        site.shape(0)[along],
        (site.axes[0].index, site.axes[0].outer) == (along, 1),
    )
    if is_flattened and _has_room_for_a_batch(site) and isinstance(size, int):
        site.offset(1, None, [size])  # PyTorch's first exporter flattens what it indexes.
        return Axis(along)
    axis = _apart(_only(site), [along], rank)
    return axis.at(axis.index + (len(site.shape(1)) - 1) * (axis.index > along))


def _has_room_for_a_batch(site: Site) -> bool:
    """Whether the indices begin with an axis of 1, as those of `x[arange(batch), i]` do."""
    shape = site.shape(1)
    return not site.node.domain and len(shape) > 1 and shape[0] == 1


@_serves("GatherElements ScatterElements")
def _by_element(site: Site) -> Axis:
    first, axis = _leader(site, range(len(site.axes)))
    _apart(axis, _setting(site, "axis", default=0), len(site.shape(first)))
    if len({site.shape(at)[axis.index] for at in range(len(site.axes))}) > 1:
        raise Unproved("its operands differ in size on the batch's axis")
    for position in range(len(site.axes)):
        site.place(position, axis)
    return axis


@_serves("GatherND ScatterND", "GatherNd")
def _by_coordinates(site: Site) -> Axis:
    batch_dims, (_, axis) = (
        site.node.attrs.get("batch_dims", 0),
        _leader(site, range(len(site.axes))),
    )
    if axis.index < batch_dims:
        return _on_axis(site, dict.fromkeys((0, 1), axis.index))
    if site.axes == [None, axis] and not batch_dims:
        return _apart(axis, [-1], len(site.shape(1)))
    count = site.shape(1)[-1]
    if (
        batch_dims
        or site.shape(0)[0] != 1
        or not (_has_room_for_a_batch(site) and isinstance(count, int))
    ):
        raise Unproved("its indices are those of one sample")
    for position in (0, 2)[: len(site.axes) - 1]:
        site.place(position, Axis(0))
    site.offset(1, [0] + [1] * (count - 1), [1] + [0] * (count - 1))
    return Axis(0)


@_serves("OneHot", "OneHot")
def _one_hot(site: Site) -> Axis:
    axis = _only(site)
    new = shapes.axis_in(site.node.attrs.get("axis", -1), len(site.shape(0)) + 1)
    return axis.at(axis.index + (new <= axis.index))


def _whole(site: Site, axis: Axis) -> Axis:
    if site.result_shape()[axis.index] != site.shape(0)[axis.index] or not site.follows(axis):
        raise Unproved("it cuts, pads, repeats or resizes the batch's axis")
    return axis


@_serves("Tile Upsample", "Tile Slice")
def _by_inference(site: Site) -> Axis:
    return _whole(site, _only(site))


@_serves("Slice")
def _slice(site: Site) -> Axis:
    axis, rank = _only(site), len(site.shape(0))
    count = len(site.node.attrs["starts"]) if len(site.axes) == 1 else site.shape(1)[0]
    cut = _setting(site, "axes", 3) or range(count if isinstance(count, int) else rank)
    if axis.index not in (cut := shapes.axes_in(cut, rank)):
        return axis
    if (steps := _setting(site, "steps", 4)) and steps[cut.index(axis.index)] != 1:
        raise Unproved(_ACROSS)
    return _whole(site, axis)


@_serves(tf="StridedSlice")
def _strided_slice(site: Site) -> Axis:
    axis = _only(site)
    whole = (at for at, dim in enumerate(site.result_shape()) if dim == site.shape(0)[axis.index])
    found = [at for at in whole if site.follows(axis.at(at))]
    if not found or min(_setting(site, "strides", 3), default=1) < 1:
        raise Unproved("it cuts the batch's axis, or may turn it round")
    return axis.at(found[0])


@_serves("Pad", "Pad PadV2 MirrorPad")
def _pad(site: Site) -> Axis:
    axis, rank, pads = _only(site), len(site.shape(0)), site.node.inputs[1:2]
    margins = shapes.vector(pads[0].fact if pads and pads[0] else site.node.attrs.get("pads"))
    padded = shapes.axes_in(_setting(site, "axes", 3) or range(rank), rank)
    if axis.index in padded:
        at = padded.index(axis.index)
        ends = slice(2 * at, 2 * at + 2) if site.node.domain else slice(at, None, len(padded))
        if margins is None or margins[ends] != (0, 0):
            raise Unproved("it pads the batch's axis")
    return axis


@_serves("Expand", "BroadcastTo")
def _expand(site: Site) -> Axis:
    old, new, axis = site.shape(0), site.result_shape(), _only(site)
    result = axis.at(axis.index + len(new) - len(old))
    if new[result.index] != old[axis.index]:
        raise Unproved("it broadcasts along the batch's axis")
    [length] = site.shape(1)
    if not isinstance(length, int):
        raise Unproved("the length of its shape is unknown")
    at, operand = result.index - len(new) + length, site.node.inputs[1]
    wanted = (operand and shapes.vector(operand.fact)) or (None,) * length
    keeps = at < 0 or (not site.node.domain and 1 in (old[axis.index], wanted[at]))
    if not keeps and wanted[at] != old[axis.index]:
        raise Unproved("its shape on the batch's axis is unknown")
    if not keeps:
        site.scale(1, at)
    return result


@_serves("Resize")
def _resize(site: Site) -> Axis:
    axis, rank, attrs = _only(site), len(site.shape(0)), site.node.attrs
    resized = shapes.axes_in(attrs.get("axes") or range(rank), rank)
    if axis.index not in resized:
        return axis
    if attrs.get("coordinate_transformation_mode", "").startswith("tf_") and (
        attrs.get("nearest_mode") != "floor" or "crop" in attrs["coordinate_transformation_mode"]
    ):
        raise Unproved("it may shift the batch's axis")
    if not any(site.node.inputs[3:]) or site.shape(3) == (0,):
        return _whole(site, axis)
    if site.result_shape()[axis.index] != site.shape(0)[axis.index]:
        raise Unproved("it resizes the batch's axis")
    if attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unproved("its aspect ratio includes the batch's axis")
    site.scale(3, resized.index(axis.index))
    return axis
