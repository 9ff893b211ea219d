"""Types, tensors and attributes, to and from ONNX's messages."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, TypeProto, helper, numpy_helper

from folder.ir import dims
from folder.ir.constants import PACKED_BITS, SMALL_BYTES, Array, Constant, DType, InMemory
from folder.ir.errors import FolderError
from folder.ir.facts import Fact, Kind, Type
from folder.ops.op import Unsupported
from folder_kernels import NUMPY

DTYPES: dict[int, DType] = {
    code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()
}
CODES: dict[DType, int] = {dtype: code for code, dtype in DTYPES.items()}
_TYPES_BY_IR_VERSION = {
    9: ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    10: ("int4", "uint4"),
    11: ("float4_e2m1fn",),
    12: ("float8_e8m0fnu",),
    13: ("int2", "uint2"),
    14: ("float6_e2m3fn", "float6_e3m2fn"),
}
_FIRST_IR_VERSION = {
    np.dtype(name): version for version, names in _TYPES_BY_IR_VERSION.items() for name in names
}
UNKNOWN_DIM_NAMES = ("", "?", "-1")


def dtype_of(code: int | DType) -> DType:
    if isinstance(code, np.dtype):  # From a GraphBuilder.
        return code
    if code not in DTYPES:
        raise Unsupported(f"element type {code} is unknown")
    return DTYPES[code]


def has_type(ir_version: int, dtype: DType) -> bool:
    """Whether a model may store or declare this type. Its opset may compute with newer ones."""
    return ir_version >= _FIRST_IR_VERSION.get(dtype, 0)


def decode_type(proto: TypeProto) -> Type:
    which = proto.WhichOneof("value")
    if which == "tensor_type":
        tensor = proto.tensor_type
        shape = tuple(map(_decode_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
        return Type(DTYPES.get(tensor.elem_type), shape)
    if which in ("sequence_type", "optional_type"):
        item = decode_type(getattr(proto, which).elem_type)
        kind: Kind = "sequence" if which == "sequence_type" else "optional"
        return item._replace(kind=kind) if item.kind == "tensor" else Type(kind=kind)
    return Type(kind="unknown")


def _decode_dim(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in UNKNOWN_DIM_NAMES else dim.dim_param


def type_of(fact: Fact) -> Type:
    """As much of `fact` as a declaration can say."""
    if fact.shape is None:
        return Type(fact.dtype, None, fact.kind)
    shape = tuple(dim if isinstance(dim, int) else dims.name_of(dim) for dim in fact.shape)
    return Type(fact.dtype, shape, fact.kind)


def encode_type(declared: Type) -> TypeProto:
    if declared.dtype is None or declared.kind in ("map", "unknown"):
        return TypeProto()
    tensor = helper.make_tensor_type_proto(CODES[declared.dtype], declared.shape)
    if declared.kind == "sequence":
        return helper.make_sequence_type_proto(tensor)
    return helper.make_optional_type_proto(tensor) if declared.kind == "optional" else tensor


def decode_array(proto: TensorProto) -> Array:
    dtype = DTYPES[proto.data_type]
    if proto.HasField("raw_data") and dtype not in PACKED_BITS and not dtype.hasobject:
        return np.frombuffer(proto.raw_data, dtype).reshape(proto.dims[:])
    if dtype.hasobject:  # NumPy's own strings would drop trailing NULs.
        texts = [text.decode(errors="surrogateescape") for text in proto.string_data]
        return np.array(texts, object).reshape(proto.dims[:])
    return numpy_helper.to_array(proto)


class InMessage(Constant):
    """A large tensor that stays in its message, so that it is not in memory twice."""

    __slots__ = ("proto",)

    def __init__(self, proto: TensorProto, dtype: DType, shape: tuple[int, ...]) -> None:
        super().__init__(dtype, shape)
        self.proto = proto

    def read(self) -> Array:
        return decode_array(self.proto).reshape(self.shape)

    def reshaped(self, shape: tuple[int, ...]) -> Constant:
        return InMessage(self.proto, self.dtype, shape)


def decode_tensor(proto: TensorProto) -> Constant | None:
    """None for data that is elsewhere, or of a type from a later ONNX."""
    if proto.data_type not in DTYPES or proto.data_location or proto.HasField("segment"):
        return None
    try:
        if min(proto.dims, default=0) < 0:
            raise ValueError("a dim is negative")
        array = decode_array(proto)
    except (ValueError, OverflowError) as error:
        raise FolderError(f"the data of tensor {proto.name!r} is not its size: {error}") from None
    if array.nbytes > SMALL_BYTES and not array.dtype.hasobject:
        return InMessage(proto, array.dtype, array.shape)
    return InMemory(array)


def raw_bytes(array: Array) -> Array:
    """The elements as ONNX stores them."""
    if array.dtype in PACKED_BITS:
        return NUMPY.pack(array, PACKED_BITS[array.dtype])
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def encode_array(array: Array, into: TensorProto | None = None) -> TensorProto:
    proto = TensorProto() if into is None else into
    proto.data_type, proto.dims[:] = CODES[array.dtype], array.shape
    if array.dtype.hasobject:
        proto.string_data.extend(map(_encode_text, array.flat))
    else:
        proto.raw_data = raw_bytes(array).tobytes()
    return proto


def _encode_text(text: str | bytes) -> bytes:
    return text.encode(errors="surrogateescape") if isinstance(text, str) else text


_PLAIN_ATTRIBUTES: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda a: a.i,
    AttributeProto.FLOAT: lambda a: a.f,
    AttributeProto.STRING: lambda a: a.s.decode(errors="surrogateescape"),
    AttributeProto.INTS: lambda a: tuple(a.ints[:]),
    AttributeProto.FLOATS: lambda a: tuple(a.floats[:]),
    AttributeProto.STRINGS: lambda a: tuple(s.decode(errors="surrogateescape") for s in a.strings),
    AttributeProto.TYPE_PROTO: lambda a: decode_type(a.tp),
}


def decode_attribute(proto: AttributeProto) -> Any:
    """A number, a string, a tuple of those, an array or a Type; for the rest, the message."""
    if decode := _PLAIN_ATTRIBUTES.get(proto.type):
        return decode(proto)
    if proto.type == AttributeProto.TENSOR and (constant := decode_tensor(proto.t)):
        return constant.read()
    return proto


def encode_attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, np.ndarray):
        value = encode_array(value)
    elif isinstance(value, np.dtype):
        value = CODES[value]
    elif isinstance(value, Type):
        value = encode_type(value)
    elif isinstance(value, tuple) and not value:
        return AttributeProto(name=name, type=AttributeProto.INTS)
    return helper.make_attribute(name, value)
