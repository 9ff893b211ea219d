"""Rules for ONNX ops that stand for plainer ones."""

from folder.folding.rewrites.engine import Change, Site, named, rule
from folder.ir.facts import Items
from folder.ir.nodes import Node, Value
from folder.ops import roles, shapes
from folder.ops.dialect import Ingredient, Pick, Recipe
from folder.ops.families import is_all
from folder.ops.onnx.dialect import with_integers
from folder.ops.onnx.messages import required_code
from folder.ops.onnx.movement import zero_margins
from folder.ops.onnx.sequences import chunk_sizes
from folder.ops.op import Op

_INITIAL_STATES = (5, 6)


@rule(named("", "CastLike"))
def cast_to_a_known_type(site: Site, node: Node, _: Op) -> Change | None:
    """The second operand gives only its type. One CastLike fewer."""
    dtype = node.outputs[0].fact.dtype
    if dtype is None or node.outputs[0].fact.known:
        return None
    recipe = Recipe("Cast", node.inputs[:1], {**node.attrs, "to": required_code(dtype)})
    return Change("the type to cast to is known", {node: recipe})


@rule(named("", "SplitToSequence"), late=True)
def split_at_once(site: Site, node: Node, _: Op) -> Change | None:
    """Spell the items out, so that reads at constant positions find them. One such op fewer."""
    x, sequence = node.inputs[0], node.outputs[0].fact.content
    readers = list(site.graph.successors(node))
    if x is None or x.fact.shape is None or not isinstance(sequence, Items):
        return None
    for reader in readers:
        if reader.op_type != "SequenceAt" or not site.op(reader):
            return None
        if not isinstance(shapes.scalar(site.fact(reader.inputs[1] or x)), int):
            return None
    axis, split = node.attrs.get("axis", 0), [*node.inputs, None][1]
    sizes = chunk_sizes(x.fact.shape[axis], split and split.fact)
    if not sizes:
        return None
    version = site.dialect.version
    parts = with_integers("Split", x, "split", sizes, version, {"axis": axis}, len(sizes))
    items: list[Ingredient] = [Pick(parts, at) for at in range(len(sizes))]
    if sequence.facts[0].rank != x.fact.rank:
        items = [with_integers("Squeeze", item, "axes", [axis], version) for item in items]
    return Change("it is read at constant positions", {node: Recipe("SequenceConstruct", items)})


@rule(named("", "ConcatFromSequence"))
def concat_at_once(site: Site, node: Node, _: Op) -> Change | None:
    """Join the values that were put into the sequence. One such op fewer."""
    sequence = node.inputs[0]
    if sequence is None or node.attrs.get("new_axis") or node.outputs[0].fact.known:
        return None
    facts = sequence.fact.content.facts if isinstance(sequence.fact.content, Items) else ()
    parts = [fact.source.current() for fact in facts if fact.source]
    if not parts or len(parts) < len(facts) or any(part.node not in site.graph for part in parts):
        return None
    recipe = Recipe("Concat", parts, {"axis": node.attrs["axis"]})
    return Change("the items of its sequence are known", {node: recipe})


@rule(named("", "Conv"))
def pad_within_the_convolution(site: Site, node: Node, _: Op) -> Change | None:
    """conv(pad(x, p), pads=q) = conv(x, pads=p + q), for zeros. One Pad fewer."""
    padded = node.inputs[0]
    if padded is None or not site.run.options.absorb or not site.is_private(padded):
        return None
    pad, op = padded.node, site.op(padded.node)
    if not op or not named("", "Pad")(op) or node.attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return None
    margins = site.ask(zero_margins, pad)
    if not margins or margins[:2] != [(0, 0), (0, 0)] or padded in node.inputs[1:]:
        return None
    extra = [side for sides in zip(*margins[2:]) for side in sides]
    pads = tuple(map(sum, zip(extra, node.attrs.get("pads") or [0] * len(extra), strict=True)))
    recipe = Recipe("Conv", [pad.inputs[0], *node.inputs[1:]], {**node.attrs, "pads": pads})
    return Change("it pads its operand by itself", {node: recipe})


@rule(named("", "RNN", "GRU", "LSTM"))
def omit_a_zero_state(site: Site, node: Node, _: Op) -> Change | None:
    """An initial state is zero by default. One operand fewer."""
    operands = [
        None if at in _INITIAL_STATES and value and _is_zero(site, value) else value
        for at, value in enumerate(node.inputs)
    ]
    if operands == node.inputs:
        return None
    return Change(
        "its initial state is the default", {node: Recipe(node.op_type, operands, node.attrs)}
    )


def _is_zero(site: Site, value: Value) -> bool:
    """Whether `value` is zeros of whatever shape, a few steps from where they were made."""
    for _ in range(4):
        role = site.role(value.node)
        if isinstance(role, roles.Fill):
            return not site.ask(role.value, value.node)
        if is_all(site.fact(value), 0):
            return True
        if not isinstance(role, roles.View | roles.Window | roles.Expand):
            break
        value = value.node.inputs[0] or value
    return False
