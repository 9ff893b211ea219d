"""From a graph to an ExportedProgram or a GraphModule."""

import copy
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as specs
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec
from torch.fx import GraphModule
from torch.fx import Node as FxNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_structure, tree_unflatten

from folder.dialects.torch import sizes
from folder.dialects.torch.aliasing import val_of
from folder.dialects.torch.emitting import Emitter
from folder.dialects.torch.loading import device_of
from folder.dialects.torch.sources import Placeholder, Program, Result, Stored
from folder.dialects.torch.tensors import is_plain, to_tensor, torch_dtype
from folder.dialects.torch.writing import Writer
from folder.ir.collector import collector_paused
from folder.ir.errors import FolderError
from folder.ir.graph import Graph
from folder.ir.names import Namespace
from folder.ir.nodes import Value

_KINDS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR, InputKind.CUSTOM_OBJ)
_FOLDED = re.compile(r"(.*)(_folded(?:_\d+)?)")


def write(graph: Graph) -> Any:
    if not isinstance(graph.header.proto, Program):
        raise FolderError("only a graph from `from_torch` or a .pt2 file can become a program")
    with collector_paused():
        return _ProgramWriter(graph).model()


class _ProgramWriter(Writer):
    def __init__(self, graph: Graph) -> None:
        self.program: Program = graph.header.proto
        source = self.source_model = self.program.source
        self.is_exported = isinstance(source, ExportedProgram)
        module = source.graph_module if self.is_exported else source
        vals = [x for node in module.graph.nodes for x in tree_leaves(val_of(node))]
        mode = next((x.fake_mode for x in vals if hasattr(x, "fake_mode")), None)
        taken = [node.name for node in graph.walk()]
        taken += [x.name for node in graph.walk() for x in node.outputs]
        names = Namespace([*taken, *(x.name for x in self.program.placeholders)])
        mode = mode or FakeTensorMode(shape_env=ShapeEnv())
        super().__init__(
            graph, Emitter(mode, names, is_core=self.program.is_core), is_resized=False
        )
        self.device = device_of(module)
        tensors = [x for x in vals if is_plain(x)]
        self.sizes = {str(sizes.expression(n)): n for x in tensors for n in x.shape}
        self.specs: dict[FxNode, Any] = {}
        self.stored: dict[str, Any] = {}
        """The tensors, by their names in the state dict."""
        self.origins = (
            {
                x.name: spec
                for x, spec in zip(module.graph.nodes, source.graph_signature.input_specs)
            }
            if self.is_exported
            else {x.name: x.target for x in module.graph.find_nodes(op="get_attr")}
        )
        old_inputs = [x.name for x in self.program.placeholders if not x.is_fixed]
        old_outputs = [x.position for x in self.program.results if isinstance(x, Result)]
        self.has_same_inputs = [x.name for x in graph.inputs] == old_inputs
        self.has_same_outputs = old_outputs == [
            port.proto.position if isinstance(port.proto, Result) else None for port in graph.ports
        ]

    def model(self) -> Any:
        self._add_inputs()
        for node in self.graph.nodes():  # A weight that is kept stays, even if nothing uses it.
            if node.is_constant and isinstance(node.proto, Stored):
                self.tensor(node.outputs[0])
        results = self.write()
        if self.has_same_outputs:
            written = iter(results)
            results = [next(written) if isinstance(x, Result) else x for x in self.program.results]
        return self._exported(results) if self.is_exported else self._module(results)

    def _add_inputs(self) -> None:
        old = {x.name: x for x in self.program.placeholders}
        values = {x.name: x for x in self.graph.inputs}
        for name in old if self.has_same_inputs else values:
            known = old.get(name) or Placeholder(name, name, (), {}, None, is_fixed=False)
            node = self.emit.fx.create_node("placeholder", known.target, known.default, name=name)
            node.name, node.meta = name, dict(known.meta)  # fx would rename `input`.
            if name in values:
                node.meta["val"] = self._input_val(values[name], known.meta.get("val"))
                self.nodes[values[name]] = node
            self.specs[node] = known.spec or InputSpec(InputKind.USER_INPUT, _argument(node), None)

    def _input_val(self, value: Value, old: Any) -> Any:
        declared = value.declared and value.declared.type
        if old is not None and not is_plain(old):
            return old
        if not declared or declared.dtype is None or declared.shape is None:
            raise FolderError(f"the type of the input {value.name!r} is not known")
        olds = old.shape if old is not None else [None] * len(declared.shape)
        if old is not None and all(
            type(new) is not int or new == sizes.expression(size)
            for new, size in zip(declared.shape, olds)
        ):
            return self.emit.adopted(old)
        self.is_resized = True
        shape = [self._size(new, size) for new, size in zip(declared.shape, olds)]
        return self.emit.example(shape, torch_dtype(declared.dtype), self.device)

    def _size(self, declared: int | str | None, old: Any) -> Any:
        if isinstance(declared, int) or old is not None:
            return declared if isinstance(declared, int) else old
        if declared in self.sizes:
            return self.sizes[declared]
        raise FolderError(f"the program has no symbol for the dim {declared or '?'} of a new input")

    def outside(self, value: Value) -> FxNode:
        stored = value.node.proto
        if isinstance(stored, Stored):
            tensor, names, meta = stored.value, stored.specs, dict(value.node.meta)
            tensor = copy.deepcopy(tensor) if stored.is_written else tensor
        else:
            names, meta = [self._new_name(value)], {}
            tensor = to_tensor(np.array(value.fact.content.read(), order="C")).to(self.device)
            if getattr(names[0], "kind", None) == InputKind.PARAMETER:
                tensor = torch.nn.Parameter(tensor, requires_grad=False)
        if "val" not in meta:
            meta["val"] = tensor
        meta["val"] = self.emit.adopted(meta["val"])
        nodes = [self._weight(spec, tensor, meta) for spec in names]
        return nodes[0]

    def _new_name(self, value: Value) -> Any:
        """What is computed from the weight `conv.weight` is called `conv.weight_folded`."""
        found = _FOLDED.fullmatch(value.name)
        origin = found and self.origins.get(found[1])
        name = self.emit.names.fresh(f"c_{value.name}")
        if not self.is_exported:
            return f"{origin}{found[2]}" if found and origin else name
        if not (found and origin and origin.kind in _KINDS):
            return InputSpec(InputKind.CONSTANT_TENSOR, specs.TensorArgument(name), name)
        return replace(
            origin, arg=specs.TensorArgument(value.name), target=origin.target + found[2]
        )

    def _weight(self, spec: Any, tensor: Any, meta: dict[str, Any]) -> FxNode:
        if self.is_exported:
            with self.emit.fx.inserting_before(None):
                node = self.emit.fx.placeholder(spec.arg.name)
            node.name, self.stored[spec.target], self.specs[node] = spec.arg.name, tensor, spec
        else:
            node, self.emit.attributes[spec] = self.emit.fx.create_node("get_attr", spec), tensor
        node.meta = dict(meta)
        return node

    def _module(self, results: Sequence[Any]) -> GraphModule:
        fx, source = self.emit.fx, self.source_model
        is_same = self.has_same_inputs and self.has_same_outputs
        fx.output(tree_unflatten(results, self.program.structure) if is_same else tuple(results))
        if is_same:
            fx.set_codegen(copy.copy(source.graph._codegen))
        module = GraphModule(self.emit.attributes, fx)
        module.meta, module.training = dict(source.meta), source.training
        return module

    def _exported(self, results: Sequence[Any]) -> ExportedProgram:
        fx, source = self.emit.fx, self.source_model
        fx.output(tuple(results)).meta = {"val": tuple(map(val_of, results))}
        order = {name: at for at, name in enumerate(self.origins)}
        placeholders = sorted(self.specs, key=lambda x: _place(self.specs[x], order.get(x.name)))
        for node in reversed(placeholders):
            fx._root.append(node)
        inputs = [copy.deepcopy(self.specs[x]) for x in placeholders]
        old = source.graph_signature.output_specs
        if not self.has_same_outputs:
            old = [OutputSpec(OutputKind.USER_OUTPUT, _argument(x), None) for x in results]
        outputs = [replace(spec, arg=_argument(x, spec.arg)) for spec, x in zip(old, results)]
        in_state = [x.target for x in inputs if x.kind == InputKind.PARAMETER or x.persistent]
        is_same = self.has_same_inputs and not self.is_resized
        module = GraphModule(self.emit.attributes, fx)
        module.meta = dict(source.graph_module.meta)
        program = ExportedProgram(
            module,
            module.graph,
            specs.ExportGraphSignature(inputs, outputs),
            {name: self.stored[name] for name in in_state},
            self._ranges(),
            self._calls(inputs, outputs),
            source.example_inputs if is_same else None,
            {name: x for name, x in self.stored.items() if name not in in_state},
            verifiers=source.verifiers,
        )
        program._guards_code = list(source._guards_code) if is_same else []
        return program

    def _ranges(self) -> dict[Any, Any]:
        ranges = self.source_model.range_constraints
        if self.has_same_inputs and not self.is_resized:
            return dict(ranges)
        used = {*sizes.symbols_in([val_of(x) for x in self.emit.fx.nodes])}
        return {size: allowed for size, allowed in ranges.items() if size.free_symbols <= used}

    def _calls(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The pytrees stay, unless the graph has other inputs or outputs now."""
        with warnings.catch_warnings(action="ignore"):  # torch deprecates its own pytree leaves.
            calls = copy.deepcopy(self.source_model.module_call_graph)
        if self.has_same_inputs and self.has_same_outputs:
            return list(calls)
        root = calls[0].signature
        taken = [x.arg.name for x in inputs if x.kind == InputKind.USER_INPUT]
        signature = ModuleCallSignature(
            [],
            [],
            root.in_spec if self.has_same_inputs else tree_structure((tuple(taken), {})),
            root.out_spec if self.has_same_outputs else tree_structure((0,) * len(outputs)),
            root.forward_arg_names if self.has_same_inputs else taken,
        )
        return [ModuleCallEntry("", signature), *(ModuleCallEntry(x.fqn) for x in calls[1:])]


def _place(spec: Any, old: int | None) -> tuple[int, float]:
    """Tokens come first, then each kind of weight, and the user's inputs last."""
    kinds = (InputKind.TOKEN, *_KINDS, InputKind.USER_INPUT)
    is_user = spec.kind == InputKind.USER_INPUT
    return kinds.index(spec.kind), float("inf") if old is None or is_user else old


def _argument(x: Any, old: Any = None) -> Any:
    if not isinstance(x, FxNode):
        return specs.ConstantArgument(getattr(old, "name", ""), x)
    if old is not None and not isinstance(old, specs.ConstantArgument):
        return replace(old, name=x.name)
    return (specs.TensorArgument if torch.is_tensor(val_of(x)) else specs.SymIntArgument)(x.name)
