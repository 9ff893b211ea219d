"""The notes on nodes and values, such as an exporter's stack traces."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from folder.ir.graph import Graph
from folder.ir.nodes import Port

_NOTES = ("doc_string", "metadata_props", "experimental_debug_info")
_ENTRY_BYTES = 3


def metadata_bytes(graph: Graph) -> int:
    """About what `strip_metadata` would save."""
    messages = [node.proto for node in graph.walk()]
    for each in _graphs(graph):
        messages += [port.proto for port in each.ports]
        inner = {value for node in each.nodes() for value in node.outputs} - set(each.outputs)
        messages += [value.declared.proto for value in inner if value.declared]
    return sum(map(_note_bytes, [*messages, *_in_functions(graph.header.proto)]))


def strip_metadata(graph: Graph) -> None:
    """Messages are shared with the original, so those that change are copied."""
    for each in _graphs(graph):
        each.ports = list(map(_stripped_port, each.ports))
    for node in graph.walk():
        node.size -= _note_bytes(node.proto)
        node.proto = _stripped(node.proto)
        for value in node.outputs:
            value.declared = value.declared and _stripped_port(value.declared)
    if any(map(_note_bytes, _in_functions(graph.header.proto))):
        model = _copy(graph.header.proto)
        for message in _in_functions(model):
            _clear(message)
        graph.header = replace(graph.header, proto=model)


def _graphs(graph: Graph) -> list[Graph]:
    return [graph, *(body for node in graph.walk() for body in node.bodies.values())]


def _in_functions(model: Any) -> Iterator[Any]:
    """The nodes and values of a model's functions, which are still messages."""
    if hasattr(model, "library"):
        yield from (node for function in model.library.function for node in function.node_def)
    scopes = list(getattr(model, "functions", ()))
    for scope in scopes:
        yield from (*scope.node, *scope.value_info)
        attributes = (each for node in scope.node for each in node.attribute)
        for body in (g for each in attributes for g in (each.g, *each.graphs) if g.node):
            scopes.append(body)
            yield from (*body.input, *body.output, *body.initializer)


def _note_bytes(message: Any) -> int:
    if message is None:
        return 0
    entries = getattr(message, "metadata_props", ())
    size = sum(entry.ByteSize() + _ENTRY_BYTES for entry in entries) if entries else 0
    if text := getattr(message, "doc_string", ""):
        size += len(text) + _ENTRY_BYTES
    if hasattr(message, "experimental_debug_info"):
        size += message.experimental_debug_info.ByteSize()
    return size


def _stripped(message: Any) -> Any:
    return _clear(_copy(message)) if _note_bytes(message) else message


def _stripped_port(port: Port) -> Port:
    return port._replace(proto=_stripped(port.proto))


def _copy(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def _clear(message: Any) -> Any:
    for name in _NOTES:
        if hasattr(message, name):
            message.ClearField(name)
    return message
