"""The accuracy contract: what a correct kernel may do to a number. This module loads no NumPy."""

from functools import cache
from typing import NamedTuple

from nnbench.allowances import Allowances, amount_of, types_of
from nnbench.tensors.types import F32_UNIT, TYPES, ElementType

TF32_BITS = 11
OPERAND_BITS = {"tf32": TF32_BITS, "f16": 11, "bf16": 8}
# A tensor core cuts f32 to TF32 unless the kernel rounds it first, which doubles the error.
OPERAND_ERRORS = {"tf32": 2.0**-10, "f16": TYPES["f16"].unit, "bf16": TYPES["bf16"].unit}


@cache
def sum_type(range_of: str, precision_of: str) -> ElementType:
    return TYPES[range_of]._replace(unit=TYPES[precision_of].unit)


class Accuracy(NamedTuple):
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

    # The rest is for allowances alone, which docs/accuracy.md describes.
    activation_allowance: float = 0.0  # absolute
    power_allowance: float = 0.0
    operand_bits: int = 0  # of the narrowest type that is allowed, if any
    operands_in_f16: bool = False  # so they have its range, even if bf16 is allowed too
    sums_in_f16: bool = False
    intermediates: str = "f32"  # the type to which every result of an operation may be rounded
    pow_by_cube: bool = False
    running_sum: bool = False
    finite: bool = False
    flush: bool = False
    truncate: bool = False
    wrap: bool = False
    saturate: bool = False
    ints_as_f32: bool = False
    saturate_pairs: bool = False
    row_shares: bool = False

    @classmethod
    def allowing(cls, allowances: Allowances, narrowest: str = "f32") -> "Accuracy":
        """`narrowest` is the float type with the fewest bits among the problem's inputs."""
        operands = types_of("products", allowances)
        accumulators = types_of("accumulate", allowances)
        return cls(
            accumulator=max(["f32", *accumulators], key=lambda type: TYPES[type].unit),
            operand_error=max((OPERAND_ERRORS[type] for type in operands), default=0.0),
            operand_bits=min((OPERAND_BITS[type] for type in operands), default=0),
            operands_in_f16="f16" in operands,
            sums_in_f16="f16" in accumulators,
            activation_allowance=amount_of("activations", allowances),
            power_allowance=amount_of("pow", allowances),
            intermediates=narrowest if "intermediates" in allowances else "f32",
            pow_by_cube="pow-by-cube" in allowances,
            running_sum="running-sum" in allowances,
            finite="finite" in allowances,
            flush="flush" in allowances,
            truncate="truncate" in allowances,
            wrap="wrap" in allowances,
            saturate="saturate" in allowances,
            ints_as_f32="ints-as-f32" in allowances,
            saturate_pairs="saturate-pairs" in allowances,
            row_shares="row-shares" in allowances,
        )

    @property
    def range_of_sums(self) -> str:
        """The type with the least range in which partial sums may be kept."""
        return "f16" if self.sums_in_f16 else self.accumulator

    @property
    def partial_sums(self) -> ElementType:
        return sum_type(self.range_of_sums, self.accumulator)

    @property
    def lean(self) -> float:
        """About how far the allowances let all results err to one side."""
        return max(self.activation_allowance, self.power_allowance, self.operand_error, self.partial_sums.unit)

    def narrows_more_than(self, other: "Accuracy") -> bool:
        has_other_types = (self.partial_sums, self.intermediates) != (other.partial_sums, other.intermediates)
        return has_other_types or self.operand_error > other.operand_error

    def computes_worse_than(self, other: "Accuracy") -> bool:
        """Tell whether its functions or its types are less precise."""
        return self.lean > other.lean or self.narrows_more_than(other)


STRICT = Accuracy()
