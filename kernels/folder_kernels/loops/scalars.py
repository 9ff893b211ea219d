"""What the loops do to one element. Half types are converted from their bits, without branches."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable

from folder_kernels.functions import BINARY, UNARY

Scalar: TypeAlias = Callable[..., Any]
u32, f32 = np.uint32, np.float32
_LN2_HIGH = 355 / 512
"""The leading bits of ln 2, so few that their product with an exponent is exact."""


@register_jitable
def same(x: Any) -> Any:
    return x


@register_jitable
def second(_: Any, x: Any) -> Any:
    return x


@register_jitable
def from_bfloat16(half: Any) -> Any:
    return u32(u32(half) << u32(16)).view(np.float32)


@register_jitable
def to_bfloat16(x: Any) -> Any:
    word: Any = f32(x).view(np.uint32)
    nearest_even = u32(word + u32(0x7FFF) + ((word >> u32(16)) & u32(1)))
    return np.uint16((u32(word | u32(0x400000)) if x != x else nearest_even) >> u32(16))


@register_jitable
def from_float16(half: Any) -> Any:
    magnitude = u32(u32(half) & u32(0x7FFF))
    normal = u32((magnitude << u32(13)) + u32(112 << 23))  # The exponents' biases differ by 112.
    special = u32(normal + u32(112 << 23))
    subnormal = f32(f32(np.int32(magnitude)) * f32(2.0**-24)).view(np.uint32)
    word = subnormal if magnitude < 0x400 else special if magnitude >= 0x7C00 else normal
    return u32(word | u32((u32(half) & u32(0x8000)) << u32(16))).view(np.float32)


@register_jitable
def to_float16(x: Any) -> Any:
    word: Any = f32(x).view(np.uint32)
    magnitude = u32(word & u32(0x7FFFFFFF))
    rounding = u32(0xFFF) + ((magnitude >> u32(13)) & u32(1))
    normal = u32(u32(magnitude + rounding - u32(112 << 23)) >> u32(13))
    # Next to 0.5 a float32's last bit is worth 2**-24, so the addition does the rounding.
    subnormal = u32(f32(abs(f32(x)) + f32(0.5)).view(np.uint32) - u32(0x3F000000))
    special = u32(0x7E00) if magnitude > 0x7F800000 else u32(0x7C00)
    half = special if magnitude >= 143 << 23 else subnormal if magnitude < 113 << 23 else normal
    return np.uint16(half | ((word >> u32(16)) & u32(0x8000)))


@register_jitable
def truth(x: Any) -> Any:
    return x != 0


_LOADERS: dict[str, Scalar] = {"float16": from_float16, "bfloat16": from_bfloat16, "bool": truth}
_STORERS: dict[str, Scalar] = {"float16": to_float16, "bfloat16": to_bfloat16, "bool": truth}
_UNCHANGED: Scalar = same


def loader(dtype: str) -> Scalar:
    return _LOADERS.get(dtype, _UNCHANGED)


def storer(dtype: str) -> Scalar:
    return _STORERS.get(dtype, _UNCHANGED)


@intrinsic
def _truncating_divide(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return (builder.sdiv if a.signed else builder.udiv)(*operands)

    return (a(a, a), emit) if isinstance(a, types.Integer) else None


@register_jitable
def integer_divide(a: Any, b: Any) -> Any:
    return _truncating_divide(a, b)


@register_jitable
def integer_fmod(a: Any, b: Any) -> Any:
    return a - _truncating_divide(a, b) * b


@register_jitable
def integer_power(a: Any, b: Any) -> Any:
    result, base, exponent = np.uint64(1), np.uint64(a), np.uint64(b)
    while exponent:
        if exponent & np.uint64(1):
            result *= base
        base *= base
        exponent >>= np.uint64(1)
    return result


@register_jitable
def integer_sign(a: Any) -> Any:
    return np.int8(a > 0) - np.int8(a < 0)


@register_jitable
def shift_left(a: Any, b: Any) -> Any:
    return np.uint64(a) << np.uint64(b) if np.uint64(b) < np.uint64(64) else np.uint64(0)


@register_jitable
def shift_right(a: Any, b: Any) -> Any:
    """Shifting by the width or more leaves only the sign. The machine's shift would wrap."""
    return a >> np.uint8(b) if np.uint64(b) < np.uint64(64) else a >> np.uint8(63) >> np.uint8(1)


@register_jitable
def flush(x: Any) -> Any:
    return x * f32(0) if abs(x) < np.finfo(x).tiny else x


@register_jitable
def exp_of_float32(x: Any) -> Any:
    """2**n * exp(r) with r within half of ln 2. Unlike the C library's, this is vectorised."""
    clamped = f32(-104) if x < f32(-104) else f32(89) if x > f32(89) else x
    # Beside 1.5 * 2**23 a float32 has no fraction, so this rounds, and n is in the low bits.
    shifted = f32(clamped * f32(1 / math.log(2)) + f32(0x00C00000))
    n = f32(shifted - f32(0x00C00000))
    r = clamped - n * f32(_LN2_HIGH) - n * f32(math.log(2) - _LN2_HIGH)
    tail = f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040))
    series = f32(1) + (r + r * r * (f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * tail))))
    # In two factors, since 2**n alone may be no normal float.
    biased = u32(shifted.view(np.uint32) + u32(254))
    first = u32(biased >> u32(1))
    second = u32(biased - first)
    return series * u32(first << u32(23)).view(np.float32) * u32(second << u32(23)).view(np.float32)


@register_jitable
def larger(a: Any, b: Any) -> Any:
    return a if (a >= b) | (a != a) else b


@register_jitable
def smaller(a: Any, b: Any) -> Any:
    return a if (a <= b) | (a != a) else b


@register_jitable
def select(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b


@register_jitable
def rescale(x: Any, scale: Any, zero: Any) -> Any:
    return f32(np.int64(x) - np.int64(zero)) * scale


@register_jitable
def quantized(x: Any, scale: Any, zero: Any) -> Any:
    limits = np.iinfo(zero)
    return np.int32(min(max(np.rint(x / scale) + f32(zero), f32(limits.min)), f32(limits.max)))


_FUNCTIONS: dict[str, Scalar] = {
    **UNARY,
    **BINARY,
    **{"erf": math.erf, "erfc": math.erfc, "maximum": larger, "minimum": smaller},
    **{"left_shift": shift_left, "right_shift": shift_right, "flush": flush},
    **{"cast": same, "second": second, "where": select},
    **{"dequantize": rescale, "quantize": quantized},
}
_VECTORISED_EXP: Scalar = exp_of_float32
_ON_INTEGERS: dict[str, Scalar] = {
    **{"divide": integer_divide, "fmod": integer_fmod, "power": integer_power},
    **{"sign": integer_sign},
    **dict.fromkeys(("floor", "ceil", "rint"), same),
}


def function(name: str, dtype: str) -> Scalar:
    if name == "exp" and dtype in ("float32", "float16", "bfloat16"):
        return _VECTORISED_EXP
    return (_ON_INTEGERS.get(name) if "int" in dtype else None) or _FUNCTIONS[name]
