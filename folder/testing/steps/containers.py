"""Optionals and strings. Neither is an input or an output, so users' judges see only numbers."""

from onnx import TensorProto, helper

from folder.testing.draft import ALL, BOOL, INT32, INT64, WIDE, Draft, code, replaced
from folder.testing.spreads import UNIT, need
from folder.testing.steps.catalog import step


@step("Optional", 2)
def optional(d: Draft, op: str) -> None:
    x, is_empty = d.pick(WIDE), d.chance(0.3)
    nothing = helper.make_tensor_type_proto(code(x.dtype), None)
    [name] = d.node(op, type=nothing) if is_empty else d.node(op, x)
    if not is_empty and d.opset >= 18 and d.chance(0.2):
        name = x.name  # A tensor counts as present.
    if is_empty or d.chance():
        d.result(d.node("OptionalHasElement", name)[0], BOOL, d.shapes([]), UNIT)
    if not is_empty:
        d.result(d.node("OptionalGetElement", name)[0], x.dtype, x.shapes, x.spread)


@step("Cast")
def digits(d: Draft, op: str) -> None:
    """Integers are spelled out, moved or compared as text, and read back."""
    need(d.opset >= 9 and d.model.dtypes == ALL)  # Who names types has not named strings.
    x = d.pick((INT32, INT64), range(1, 5), tame=True)
    [text], dims = d.node(op, x, to=TensorProto.STRING), x.dims
    if d.opset >= 19 and d.chance(0.3):
        [other] = d.node(op, d.like(x.dtype, dims), to=TensorProto.STRING)
        d.result(d.node("Equal", text, other)[0], BOOL, x.shapes, UNIT)
    if d.chance():
        [text], dims = d.node("Transpose", text), dims[::-1]
    if d.chance():
        [text] = d.node("Concat", text, text, axis=0)
        dims = replaced(dims, 0, tuple(2 * n for n in dims[0]))
    d.result(d.node(op, text, to=code(x.dtype))[0], x.dtype, d.shapes(dims), x.spread)
