"""Optionals and strings. Neither is an input or an output, so users' judges see only numbers."""

from onnx import TensorProto, helper

from folder.testing.bounds import UNIT, require
from folder.testing.generator import ALL, BOOL, INT32, INT64, WIDE, Generator, code, replaced
from folder.testing.steps.catalog import step


@step("Optional", 2)
def optional(g: Generator, op: str) -> None:
    x, is_empty = g.pick(WIDE), g.chance(0.3)
    nothing = helper.make_tensor_type_proto(code(x.dtype), None)
    [name] = g.node(op, type=nothing) if is_empty else g.node(op, x)
    if not is_empty and g.opset >= 18 and g.chance(0.2):
        name = x.name  # A tensor counts as present.
    if is_empty or g.chance():
        g.result(g.node("OptionalHasElement", name)[0], BOOL, g.shapes([]), UNIT)
    if not is_empty:
        g.result(g.node("OptionalGetElement", name)[0], x.dtype, x.shapes, x.bounds)


@step("Cast")
def digits(g: Generator, op: str) -> None:
    """Integers are spelled out, moved or compared as text, and read back."""
    require(g.opset >= 9 and g.model.dtypes == ALL)  # Who names types has not named strings.
    x = g.pick((INT32, INT64), range(1, 5), moderate=True)
    [text], dims = g.node(op, x, to=TensorProto.STRING), x.dims
    if g.opset >= 19 and g.chance(0.3):
        [other] = g.node(op, g.like(x.dtype, dims), to=TensorProto.STRING)
        g.result(g.node("Equal", text, other)[0], BOOL, x.shapes, UNIT)
    if g.chance():
        [text], dims = g.node("Transpose", text), dims[::-1]
    if g.chance():
        [text] = g.node("Concat", text, text, axis=0)
        dims = replaced(dims, 0, tuple(2 * n for n in dims[0]))
    g.result(g.node(op, text, to=code(x.dtype))[0], x.dtype, g.shapes(dims), x.bounds)
