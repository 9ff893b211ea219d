"""From a generator's nodes to an example."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from onnx import NodeProto, helper

from folder.testing.examples import Example
from folder.testing.generator import BaseGenerator, Generator, Tensor
from folder.testing.steps import STEPS
from folder.testing.steps.catalog import Catalog


class Format(NamedTuple):
    """All that differs between the dialects."""

    generator: type[BaseGenerator]
    steps: Catalog
    computed: Callable[[Any], Collection[str]]
    """Of a generator: the values that are neither inputs nor constants."""
    operands: Callable[[Any], Mapping[str, Sequence[str]]]
    """Of a generator: for each value that a node makes, the values that the node reads."""
    model: Callable[[Any, Sequence[Tensor], Collection[str] | None], Any]
    """Of a generator, with these outputs. Given names of values, it holds only those."""

    def example(self, g: BaseGenerator, outputs: Sequence[Tensor], *, pruned: bool) -> Example:
        """A pruned example has nothing that its outputs do not need."""
        needed = _upstream(outputs, self.operands(g)) if pruned else None
        fed = [each for each in g.model.fed if needed is None or each.name in needed]
        feeds = [{each.name: each.arrays[at] for each in fed} for at in range(g.model.feeds)]
        # `check` would make up values for a feed that is empty.
        feeds[0] = {each.name: each.arrays[0] for each in fed if not each.has_default} or feeds[0]
        atol = {x.name: 2 * x.bounds.error for x in outputs}
        may_lose_inputs = not g.model.hazards.interface_quirks
        return Example(self.model(g, outputs, needed), feeds, atol, may_lose_inputs)


def _upstream(outputs: Sequence[Tensor], operands: Mapping[str, Sequence[str]]) -> set[str]:
    found, stack = set[str](), [x.name for x in outputs]
    while stack:
        if (name := stack.pop()) not in found:
            found.add(name)
            stack += operands.get(name, ())
    return found


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def _computed(g: Generator) -> set[str]:
    return {name for node in g.nodes if node.op_type != "Constant" for name in node.output}


def _operands(g: Generator) -> dict[str, list[str]]:
    return {
        output: [name for inner in all_nodes([node]) for name in inner.input]
        for node in g.nodes
        for output in node.output
    }


def _model(g: Generator, outputs: Sequence[Tensor], needed: Collection[str] | None) -> Any:
    model = g.model
    inputs, weights, annotations = (
        [each for each in named if needed is None or each.name in needed]
        for named in list[Sequence[Any]]([model.inputs, model.weights, g.annotations])
    )
    nodes = [n for n in g.nodes if needed is None or any(name in needed for name in n.output)]
    if model.ir_version == 3:
        inputs += [helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in weights]
    # An input that is an output keeps its declaration.
    declared = {info.name: info for info in inputs}
    ends = {x.name: declared.get(x.name) or x.info() for x in outputs}
    annotations = [info for info in annotations if info.name not in ends]
    graph = helper.make_graph(
        nodes, "example", inputs, list(ends.values()), weights, value_info=annotations
    )
    used = {(node.domain, node.op_type) for node in all_nodes(nodes)}
    functions = [each for each in model.functions if (each.domain, each.name) in used]
    versions = {domain: 1 for domain, _ in sorted(used) if domain} | dict(model.versions)
    opsets = [helper.make_opsetid(*each) for each in ({"": model.opset} | versions).items()]
    return helper.make_model(
        graph, ir_version=model.ir_version, opset_imports=opsets, functions=functions
    )


ONNX = Format(Generator, STEPS, _computed, _operands, _model)
