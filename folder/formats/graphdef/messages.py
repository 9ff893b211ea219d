"""Types, shapes, tensors and attributes, to and from TensorFlow's messages.

These functions fill messages that they are handed, so they serve TensorFlow's own classes and
tensorboard's copies alike.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from folder.ir.constants import SMALL_BYTES, Array, Constant, Deferred, DType, InMemory
from folder.ir.errors import FolderError
from folder.ops.tf.domain import as_bytes
from folder_kernels.dtypes import name_of, named

_LARGEST_EXPANSION = 1 << 20
"""Elements. A few listed values may stand for any number, which only a splat holds for free."""


class _Storage(NamedTuple):
    name: str
    field: str
    listed_as: Any
    """The type that the field's values are cast to before they are viewed as `dtype`."""

    @property
    def dtype(self) -> DType:
        return named(self.name)


def _stored(name: str, field: str, listed_as: Any = None) -> _Storage:
    return _Storage(name, field, listed_as or name)


_STORAGE = {
    1: _stored("float32", "float_val"),
    2: _stored("float64", "double_val"),
    3: _stored("int32", "int_val"),
    4: _stored("uint8", "int_val"),
    5: _stored("int16", "int_val"),
    6: _stored("int8", "int_val"),
    7: _stored("object", "string_val"),
    8: _stored("complex64", "scomplex_val", np.float32),
    9: _stored("int64", "int64_val"),
    10: _stored("bool", "bool_val"),
    14: _stored("bfloat16", "half_val", np.uint16),
    17: _stored("uint16", "int_val"),
    18: _stored("complex128", "dcomplex_val", np.float64),
    19: _stored("float16", "half_val", np.uint16),
    22: _stored("uint32", "uint32_val"),
    23: _stored("uint64", "uint64_val"),
}
_CODES = {storage.name: code for code, storage in _STORAGE.items()}
_NAMED = {20: "DT_RESOURCE", 21: "DT_VARIANT"}


class Opaque(NamedTuple):
    """An attribute that no op of ours looks into."""

    serialized: bytes


def graphdef_class() -> Any:
    try:
        from tensorboard.compat.proto.graph_pb2 import GraphDef
    except ImportError:
        raise FolderError("TensorFlow graphs need the tf extra: pip install tensorboard") from None
    return GraphDef


def decode_type(code: int) -> DType | str:
    return _STORAGE[code].dtype if code in _STORAGE else _NAMED.get(code, f"DT_{code}")


def encode_type(declared: DType | str) -> int:
    if isinstance(declared, str):
        return {name: code for code, name in _NAMED.items()}.get(declared) or int(declared[3:])
    if name_of(declared) not in _CODES:
        raise FolderError(f"a GraphDef cannot hold the type {declared}")
    return _CODES[name_of(declared)]


def _is_type(value: Any) -> bool:
    if isinstance(value, str):
        return value in _NAMED.values() or (value.startswith("DT_") and value[3:].isdecimal())
    return isinstance(value, np.dtype)


def decode_shape(shape: Any) -> tuple[int | None, ...] | None:
    return None if shape.unknown_rank else tuple(d.size if d.size >= 0 else None for d in shape.dim)


def encode_shape(shape: Sequence[object] | None, into: Any) -> None:
    into.Clear()
    into.SetInParent()
    into.unknown_rank = shape is None
    for dim in shape or ():
        into.dim.add(size=dim if isinstance(dim, int) else -1)


def decode_tensor(tensor: Any) -> Constant | None:
    """None for a tensor that folder cannot hold. Large ones stay in `tensor` until read."""
    shape: Any = decode_shape(tensor.tensor_shape)
    if shape is None or None in shape:
        raise FolderError("its shape is not fully known")
    if tensor.dtype not in _STORAGE or math.prod(filter(None, shape)) >= 1 << 58:
        return None
    (name, field, listed_as), size = _STORAGE[tensor.dtype], math.prod(shape)
    dtype = named(name)
    nbytes = size * dtype.itemsize
    if length := len(tensor.tensor_content):
        if dtype.hasobject:
            return None
        if length != nbytes:
            raise FolderError(f"it has {length:,} bytes, but {dtype}{list(shape)} takes {nbytes:,}")
        return _lazy(
            lambda: np.frombuffer(tensor.tensor_content, dtype).reshape(shape), dtype, shape
        )
    values = list(getattr(tensor, field))
    if dtype.kind == "c" and len(values) % 2:
        raise FolderError("it has half of a complex number")
    if dtype.hasobject:
        listed = np.array(values or [b""], object)
    else:
        wide = np.int64 if field in ("int_val", "half_val") else listed_as
        listed = (
            np.array(values, wide).astype(listed_as).view(dtype) if values else np.zeros(1, dtype)
        )
    if len(listed) >= size:
        return InMemory(listed[:size].reshape(shape))
    # The last value stands for all that follow it.
    if len(listed) == 1 and not dtype.hasobject:
        return _lazy(lambda: np.broadcast_to(listed[0], shape), dtype, shape, work=nbytes)
    if size > _LARGEST_EXPANSION:
        return None
    return _lazy(
        lambda: np.pad(listed, (0, size - len(listed)), "edge").reshape(shape), dtype, shape
    )


def _lazy(read: Any, dtype: DType, shape: tuple[int, ...], work: int = 0) -> Constant:
    is_small = math.prod(shape) * dtype.itemsize <= SMALL_BYTES
    return (
        InMemory(read()) if is_small or dtype.hasobject else Deferred(read, [], dtype, shape, work)
    )


def encode_tensor(array: Array, into: Any) -> None:
    into.dtype = encode_type(array.dtype)
    encode_shape(array.shape, into.tensor_shape)
    _, field, listed_as = _STORAGE[into.dtype]
    if array.dtype.hasobject:
        into.string_val.extend(as_bytes(array).flat)
    elif array.size and _is_splat(array):
        getattr(into, field).extend(array.flat[:1].view(listed_as).tolist())
    else:
        into.tensor_content = array.tobytes()


def _is_splat(array: Array) -> bool:
    """Whether one listed value can stand for it. A NaN's bits might not survive in a list."""
    first = array.flat[:1]
    if first != first or (1 < array.size * array.itemsize <= 10 and array.ndim):
        return False
    if not any(array.strides):
        return True
    rows = np.ascontiguousarray(array).reshape(-1).view(np.uint8).reshape(array.size, -1)
    return bool((rows[-1] == rows[0]).all() and (rows == rows[0]).all())


def decode_attribute(attribute: Any) -> Any:
    kind = attribute.WhichOneof("value")
    if kind in ("i", "f", "b"):
        return getattr(attribute, kind)
    if kind == "type":
        return decode_type(attribute.type)
    if kind == "s" and attribute.s.isascii():
        return attribute.s.decode()
    if kind == "list":
        fields = attribute.list.ListFields()
        if not fields or (len(fields) == 1 and fields[0][0].name in ("i", "f", "b")):
            return tuple(fields[0][1]) if fields else ()
    return Opaque(attribute.SerializeToString(deterministic=True))


def encode_attribute(value: Any, into: Any) -> None:
    if isinstance(value, Opaque):
        into.ParseFromString(value.serialized)
    elif isinstance(value, np.ndarray):
        encode_tensor(value, into.tensor)
    elif isinstance(value, tuple):
        into.list.SetInParent()
        for field, item in map(_scalar, value):
            getattr(into.list, field).append(item)
    else:
        setattr(into, *_scalar(value))


def _scalar(value: Any) -> tuple[str, Any]:
    if _is_type(value):
        return "type", encode_type(value)
    field = {bool: "b", int: "i", float: "f", str: "s", bytes: "s"}.get(type(value))
    if field is None:
        raise FolderError(f"a GraphDef cannot hold a {type(value).__name__} as an attribute")
    return field, value.encode() if isinstance(value, str) else value
