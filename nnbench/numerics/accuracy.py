"""The accuracy contract: what a correct kernel may do to a number. This module loads no NumPy."""

from dataclasses import dataclass

from nnbench.tensors.types import F32_UNIT, TYPES, ElementType


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """Each error is relative unless it says otherwise. One f32 ulp is up to two units."""

    # The type of partial sums.
    accumulator: str = "f32"
    # Of each operand of a matrix product, as where f32 is cut to TF32.
    operand_error: float = 0.0
    # Of a constant that f32 cannot hold. A kernel may compute it in two steps, as in alpha / n.
    constant_error: float = 2 * F32_UNIT
    # OpenCL allows a division 2.5 ulps, a square root 3, and pow 16.
    division_error: float = 5 * F32_UNIT
    root_error: float = 6 * F32_UNIT
    power_error: float = 32 * F32_UNIT
    # Of the exponent y where a result is taken as exp(y), as in pow(x, p) = exp(p log x).
    exponent_error: float = 4 * F32_UNIT
    # Of exp, log and the like.
    function_error: float = 24 * F32_UNIT
    # Of sigmoid, tanh and the like, relative to the result or to 1, whichever is more.
    activation_error: float = 24 * F32_UNIT
    # The part of that error which may have the same sign at every step of a recurrence.
    activation_bias: float = 12 * F32_UNIT

    @property
    def partial_sums(self) -> ElementType:
        return TYPES[self.accumulator]


STRICT = Accuracy()
