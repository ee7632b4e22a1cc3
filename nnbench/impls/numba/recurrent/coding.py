"""The way from values to the 8-bit codes of an int8 problem, and back. docs/int8.md has the formulas.

The buffers of a scan hold f32 values under --quant too. Whoever reads h from one rounds it, and all get the same code.
"""

from typing import NamedTuple

from nnbench.impls.numba.kernel import table
from nnbench.impls.numba.simd.arithmetic import at_least, at_most, fma
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.tensors.types import TYPES

CODE_TYPES = ("u8", "s8")


class Coding(NamedTuple):
    """In traced code. The fields are f32, and so are the codes."""

    scale: Value
    shift: Value
    step: Value  # 1 / scale
    least: Value  # code
    greatest: Value

    def saturate(self, code: Value) -> Value:
        return at_most(at_least(code, self.least), self.greatest)

    def code_of(self, value: Value) -> Value:
        return self.saturate(fma(value, self.scale, self.shift)).intrinsic("rint")

    def value_of(self, code: Value) -> Value:
        return (code - self.shift) * self.step


def static_coding(scale: float, shift: float, codes: str) -> Pointer:
    """On the host, return the table that `load_coding` reads."""
    return table([scale, shift, 1 / scale, TYPES[codes].least, TYPES[codes].greatest], "f32")


def load_coding(fields: Pointer) -> Coding:
    return Coding(*(fields[index] for index in range(len(Coding._fields))))
