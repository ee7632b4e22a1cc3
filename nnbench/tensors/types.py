"""The element types, as plain facts. Parsing needs these and must not wait for NumPy to load."""

from typing import NamedTuple


class ElementType(NamedTuple):
    numpy_name: str
    size: int  # in bytes
    least: float
    greatest: float
    unit: float = 0.0  # the unit roundoff: the largest relative error of one rounding
    tiny: float = 0.0  # the least normal number


_BF16_MAX = (2 - 2.0**-7) * 2.0**127
_F32_MAX = (2 - 2.0**-23) * 2.0**127

TYPES = {
    "f32": ElementType("float32", 4, -_F32_MAX, _F32_MAX, 2.0**-24, 2.0**-126),
    "f16": ElementType("float16", 2, -65504.0, 65504.0, 2.0**-11, 2.0**-14),
    "bf16": ElementType("bfloat16", 2, -_BF16_MAX, _BF16_MAX, 2.0**-8, 2.0**-126),
    "s32": ElementType("int32", 4, -(2**31), 2**31 - 1),
    "s8": ElementType("int8", 1, -128, 127),
    "u8": ElementType("uint8", 1, 0, 255),
}
FLOATS = ("f32", "f16", "bf16")
F32_UNIT = TYPES["f32"].unit
