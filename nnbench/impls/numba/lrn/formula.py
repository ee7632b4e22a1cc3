"""The arithmetic of LRN on vectors, which all kernels share. With `sum` for the sum over a window:

    omega    = k + alpha * sum(src^2);  dst = src * omega^-beta
    backward:  direct = diff_dst * omega^-beta;  indirect = direct * src / omega
    diff_src = direct - 2 alpha beta * src * sum(indirect), over the mirrored window

No running sum is kept, so a large element cannot spoil its neighbours.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from nnbench.impls.numba.simd.arithmetic import fma, select
from nnbench.impls.numba.simd.powers import inverse_powers, log2, power
from nnbench.impls.numba.simd.values import Value

FAST_QUARTERS = (2, 3, 4)  # these powers come from square roots


class Parameters(Protocol):
    """What the arguments of all kernels have."""

    @property
    def k(self) -> Any: ...
    @property
    def alpha(self) -> Any: ...
    @property
    def beta(self) -> Any: ...
    @property
    def quarters(self) -> int:
        """4 beta if that is among FAST_QUARTERS, or else 0."""


def add_taps(taps: Sequence[Value]) -> Value:
    """Add in two chains, which halves the latency."""
    if len(taps) == 1:
        return taps[0]
    return sum(taps[2::2], taps[0]) + sum(taps[3::2], taps[1])


def omega_of(args: Parameters, sum_of_squares: Value) -> Value:
    return fma(sum_of_squares, args.alpha, args.k)


def log2_of_scale(args: Parameters, sum_of_squares: Value) -> Value:
    """The first half of a general power, for a kernel that takes the halves apart."""
    return select(args.beta == 0, 0, log2(omega_of(args, sum_of_squares)) * -args.beta)


def normalise(args: Parameters, sum_of_squares: Value, values: Value) -> tuple[Value, Value]:
    """Return values * omega^-beta, and 1 / omega."""
    omega = omega_of(args, sum_of_squares)
    if args.quarters:
        return inverse_powers(omega, values, args.quarters)
    return values * select(args.beta == 0, 1, power(omega, -args.beta)), 1 / omega


def gradient_terms(args: Parameters, sum_of_squares: Value, src: Value, diff_dst: Value) -> list[Value]:
    """Return the direct and the indirect term."""
    direct, inverse_omega = normalise(args, sum_of_squares, diff_dst)
    return [direct, direct * (src * inverse_omega)]


def gradient(args: Parameters, src: Value, direct: Value, sum_of_indirect: Value) -> Value:
    return fma(src * (args.alpha * args.beta * -2), sum_of_indirect, direct)
