"""If, Loop, Scan and local functions, whose bodies are made of the other steps."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from onnx import AttributeProto, GraphProto, helper

from folder.testing.draft import BOOL, FLOAT32, INT64, SINGLE, WIDE, Draft, Tensor, replaced
from folder.testing.spreads import UNIT, Spread, need
from folder.testing.steps import shape_chains
from folder.testing.steps.catalog import STEPS, step, take

FUNCTION_DOMAIN = "local"
_MAX_DEPTH = 2


def _grow(body: Draft) -> None:
    names = [name for name, each in STEPS.items() if body.depth < _MAX_DEPTH or not each.nests]
    weights = [STEPS[name].weight for name in names]
    random = body.random
    chosen = [
        (name, random.random()) for name in random.choices(names, weights, k=body.between(0, 3))
    ]
    for name, seed in chosen[: body.inner]:
        body.random = Random(seed)  # Or dropping this step would change all that follows.
        take(body, name)
    body.random = random


def _own(body: Draft, x: Tensor, taken: Sequence[Tensor] = ()) -> Tensor:
    """A body returns only what its own nodes make, and nothing twice."""
    is_own = x not in taken and any(x.name in node.output for node in body.nodes)
    return x if is_own else body.op("Identity", x)


def as_graph(body: Draft, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> GraphProto:
    outputs: list[Tensor] = []
    for x in results:
        outputs.append(_own(body, x, outputs))
    takes, gives = ([x.info() for x in side] for side in (inputs, outputs))
    return helper.make_graph(body.nodes, "body", takes, gives, body.weights)


def _parameter(body: Draft, like: Tensor) -> Tensor:
    return replace(like, name=body.name(), known=None)


@step("If", 10, nests=True)
def branches(d: Draft, op: str) -> None:
    condition, then, otherwise = shape_chains.condition(d), Draft(d.model, d), Draft(d.model, d)
    _grow(then)
    _grow(otherwise)
    firsts = [then.pick() for _ in range(d.between(1, 2))]
    seconds = [
        otherwise.like(x.dtype, x.dims) if d.chance() else otherwise.pick((x.dtype,), [x.rank])
        for x in firsts
    ]
    bodies = as_graph(then, [], firsts), as_graph(otherwise, [], seconds)
    names = d.node(op, condition, count=len(firsts), then_branch=bodies[0], else_branch=bodies[1])
    for name, a, b in zip(names, firsts, seconds):
        need(d.opset >= 11 or a.shapes == b.shapes)
        taken = shape_chains.values(condition)
        shapes = [(a if truth else b).shapes[feed] for feed, truth in enumerate(taken)]
        d.result(name, a.dtype, shapes, a.spread | b.spread)


@step("If", 2, nests=True)
def failing_branch(d: Draft, op: str) -> None:
    """The branch that no feed takes holds a constant node that cannot be computed."""
    x, good, bad = d.pick(WIDE), Draft(d.model, d), Draft(d.model, d)
    need(x in good.pool)
    beyond = bad.op("Gather", bad.constant([1, 2], x.dtype), bad.constant(5, INT64), dims=[])
    bodies = as_graph(good, [], [x]), as_graph(bad, [], [bad.op("Add", x, beyond)])
    [name] = d.node(op, d.leaf(BOOL, [], [True]), then_branch=bodies[0], else_branch=bodies[1])
    d.result(name, x.dtype, x.shapes, x.spread)


def _accumulate(d: Draft, body: Draft, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """A sum that a loop carries: its first value, the body's input and the body's output."""
    item = body.pick(WIDE)
    first = d.like(item.dtype, item.dims)
    spread = (first.spread | item.spread).summed(most + 1, item.dtype)
    carried = _parameter(body, first)
    body.op(d.one_of("Add", "Sub"), carried, item, spread=spread)
    return first, carried, body.pool.pop()


@step("Loop", 7, nests=True)
def loop(d: Draft, op: str) -> None:
    if d.chance(0.3):
        trips = shape_chains.scalar(d, shape_chains.size(d, d.pick(ranks=range(1, 5)), 0))
    else:
        trips = d.leaf(INT64, [], [0, 1, 2, 3])
    go = d.leaf(BOOL, [], [True, True, True, False])
    counts = tuple(n * on for n, on in zip(*map(shape_chains.values, (trips, go))))
    need(min(counts) >= 0 and max(counts) <= 6)
    body = Draft(d.model, d)
    index, going = body.offer(_parameter(body, trips)), _parameter(body, go)
    _grow(body)
    more = going
    if d.opset >= 9 and d.chance(0.3):
        more = body.op("Less", index, body.constant(1, INT64), gives=BOOL, spread=UNIT)
        counts = tuple(min(n, 2) for n in counts)
    first, carried, updated = _accumulate(d, body, max(counts))
    dims, scanned = first.dims, []
    if d.opset >= 11 and first.rank and d.chance(0.3):  # The carried value doubles each time.
        body.nodes.pop()
        updated = replace(updated, name=body.node("Concat", carried, carried, axis=0)[0])
        dims = replaced(dims, 0, tuple(size << n for size, n in zip(dims[0], counts)))
    if all(counts):  # After no iteration, the shape of a scan output is not defined.
        scanned = [body.pick() for _ in range(d.between(0, 1))]
    graph = as_graph(body, [index, going, carried], [more, updated, *scanned])
    last, *stacks = d.node(op, trips, go, first, count=1 + len(scanned), body=graph)
    d.result(last, first.dtype, d.shapes(dims), updated.spread)
    for name, x in zip(stacks, scanned):
        d.result(name, x.dtype, d.shapes([counts, *x.dims]), x.spread)


@step("Scan", 4, nests=True)
def scan(d: Draft, op: str) -> None:
    need(d.opset >= 9)
    x, body = d.pick(ranks=range(1, 5), filled=True), Draft(d.model, d)
    axis = d.between(0, x.rank - 1)
    row = body.result(body.name(), x.dtype, d.shapes(replaced(x.dims, axis)), x.spread)
    _grow(body)
    first, carried, updated = _accumulate(d, body, max(x.dims[axis]))
    scanned = body.pick(filled=True)
    need(first.filled)
    last, stack = d.node(
        op,
        first,
        x,
        count=2,
        body=as_graph(body, [carried, row], [updated, scanned]),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[d.between(0, 1)],
        scan_output_directions=[d.between(0, 1)],
    )
    d.result(last, first.dtype, first.shapes, updated.spread)
    d.result(stack, scanned.dtype, d.shapes([x.dims[axis], *scanned.dims]), scanned.spread)


@step("Constant", 5, nests=True)
def function(d: Draft, op: str) -> None:
    """It is named like a standard op, and each call gives its attribute another value."""
    need(d.model.ir_version >= 8 and not d.closed)
    x, body = d.pick(), Draft(d.model, d, closed=True)
    parameter = body.offer(_parameter(body, x))
    _grow(body)
    y = body.pick(SINGLE)
    gain = body.tensor(body.node(op)[0], FLOAT32, d.shapes([]), Spread(2))
    body.nodes[-1].attribute.add(
        name="value_float", ref_attr_name="gain", type=AttributeProto.FLOAT
    )
    y = body.op("Mul", y, gain, spread=(y.spread * gain.spread).rounded(FLOAT32))
    name = f"Relu{len(d.model.functions) or ''}"
    opsets = [helper.make_opsetid("", d.opset)]
    d.model.functions.append(
        helper.make_function(
            FUNCTION_DOMAIN, name, [parameter.name], [y.name], body.nodes, opsets, ["gain"]
        )
    )
    for value in d.random.sample([1.0, 2.0, -1.0], d.between(1, 2)):
        result = d.result(d.name(), y.dtype, y.shapes, y.spread)
        call = helper.make_node(name, [x.name], [result.name], domain=FUNCTION_DOMAIN, gain=value)
        d.nodes.append(call)
