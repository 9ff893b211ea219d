"""From a few numbers to a model. Any list of steps gives a valid one, so shrinking can drop any."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import NamedTuple

from onnx import NodeProto, ValueInfoProto, helper
from onnx.defs import onnx_opset_version

from folder.testing.examples import Example
from folder.testing.generator import ALL, DTypes, Generator, Model, Size, Tensor
from folder.testing.steps import STEPS, add_step
from folder.testing.steps.control import FUNCTION_DOMAIN

_OPSETS = (18, 21, 13, 17, 23, 15, 14, 19, 12, 11, 10, 9, 8, 7)
OPSETS = tuple(each for each in _OPSETS if each <= onnx_opset_version())
_DYNAMIC_FEEDS, _STATIC_FEEDS = 4, 2


class StepSpec(NamedTuple):
    name: str
    seed: int
    reuses: bool = True
    body_steps: int = 3


@dataclass(frozen=True)
class Config:
    """What a graph may be made of."""

    ops: frozenset[str] | None = None
    dtypes: DTypes = ALL
    dynamic: bool = True
    control_flow: bool = True

    @cached_property
    def steps(self) -> list[str]:
        """Each as often as its weight."""
        return [
            name
            for name, step in STEPS.items()
            if (self.ops is None or step.op in self.ops) and (self.control_flow or not step.nests)
            for _ in range(step.weight)
        ]

    def build(self, opset: int, seed: int, steps: Iterable[StepSpec]) -> Example:
        random = Random(seed)
        sizes = _dynamic_dims(random) if self.dynamic and seed % 5 else {}
        ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
        if opset <= 9:
            ir_version = random.choice([3, 4])
        feeds = _DYNAMIC_FEEDS if sizes else _STATIC_FEEDS
        g = Generator(Model(opset, ir_version, feeds, sizes, self.ops, self.dtypes))
        for spec in steps:
            g.random = Random(f"{spec.name} {spec.seed}")
            g.reuses, g.body_steps = spec.reuses, spec.body_steps
            add_step(g, spec.name)
        return _finish(g)


def _dynamic_dims(random: Random) -> dict[Size, str]:
    """They all differ in the first feed. The others have ones, zeros and coincidences."""
    firsts, same = random.sample([2, 3, 4, 5], 3), random.choice([1, 2, 4])
    return {
        (first, random.choice([1, 1, 6]), random.choice([0, 0, 1, 3]), same): name
        for first, name in zip(firsts, "NMK"[: random.randint(1, 3)])
    }


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def _outputs(g: Generator) -> list[Tensor]:
    """What nothing reads, but for a few values that are left dead."""
    read = {name for node in all_nodes(g.nodes) for name in node.input}
    unread = [x for x in g.pool if x.name not in read and x.name.startswith("v")]
    outputs = [x for x in unread if x.tag % 16] + g.exported or unread or g.pool[-1:]
    if not outputs:
        outputs = [g.leaf(g.model.dtypes[0], g.fixed(1), constant=0)]
    return list({x.name: x for x in outputs}.values())


def _finish(g: Generator) -> Example:
    model, outputs = g.model, _outputs(g)
    inputs: Sequence[ValueInfoProto] = model.inputs
    if model.ir_version == 3:
        listed = (helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in model.weights)
        inputs = [*inputs, *listed]
    # An input that is an output keeps its declaration.
    declared = {info.name: info for info in inputs}
    ends = [declared.get(x.name) or x.info() for x in outputs]
    graph = helper.make_graph(
        g.nodes, "example", inputs, ends, model.weights, value_info=g.annotations
    )
    opsets = [helper.make_opsetid("", model.opset)]
    opsets += [helper.make_opsetid(FUNCTION_DOMAIN, 1)] * bool(model.functions)
    proto = helper.make_model(
        graph, ir_version=model.ir_version, opset_imports=opsets, functions=model.functions
    )
    feeds = [
        {name: array for name, arrays in model.fed if (array := arrays[feed]) is not None}
        for feed in range(model.feeds)
    ]
    return Example(proto, feeds, {x.name: 2 * x.bounds.error for x in outputs})
