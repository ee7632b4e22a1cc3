"""The element types, as plain facts. Parsing needs these and must not wait for NumPy to load."""

import sys
from typing import NamedTuple


class ElementType(NamedTuple):
    numpy_name: str
    size: int  # in bytes
    least: float
    greatest: float
    unit: float = 0.0  # the unit roundoff: the largest relative error of one rounding
    tiny: float = 0.0  # the least normal number

    @property
    def flushable(self) -> float:
        """A kernel may take a smaller magnitude as 0. No processor has a mode that flushes an f8."""
        return self.tiny if self.size > 1 else 0.0


_BF16_MAX = (2 - 2.0**-7) * 2.0**127
_F32_MAX = (2 - 2.0**-23) * 2.0**127
_F64_MAX = sys.float_info.max

TYPES = {
    "f32": ElementType("float32", 4, -_F32_MAX, _F32_MAX, 2.0**-24, 2.0**-126),
    "f16": ElementType("float16", 2, -65504.0, 65504.0, 2.0**-11, 2.0**-14),
    "bf16": ElementType("bfloat16", 2, -_BF16_MAX, _BF16_MAX, 2.0**-8, 2.0**-126),
    "s32": ElementType("int32", 4, -(2**31), 2**31 - 1),
    "s8": ElementType("int8", 1, -128, 127),
    "u8": ElementType("uint8", 1, 0, 255),
    "f8_e4m3": ElementType("float8_e4m3fn", 1, -448.0, 448.0, 2.0**-4, 2.0**-6),  # it has NaN, but no infinity
    "f8_e5m2": ElementType("float8_e5m2", 1, -57344.0, 57344.0, 2.0**-3, 2.0**-14),
    "f64": ElementType("float64", 8, -_F64_MAX, _F64_MAX, 2.0**-53, 2.0**-1022),
}
USUAL_FLOATS = ("f32", "f16", "bf16")  # which every primitive has
F8_TYPES = ("f8_e4m3", "f8_e5m2")
RARE_FLOATS = (*F8_TYPES, "f64")  # a plug-in gets these only if it names them
FLOATS = (*USUAL_FLOATS, *RARE_FLOATS)
USUAL_TYPES = tuple(type for type in TYPES if type not in RARE_FLOATS)
ML_DTYPES = ("bf16", *F8_TYPES)  # NumPy has these only from the package ml_dtypes
F32_UNIT = TYPES["f32"].unit
