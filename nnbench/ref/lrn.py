"""y = x / omega^beta, where omega = k + alpha / n * (the sum of x^2 over the window)."""

from typing import Any, Protocol

from nnbench.numerics.arithmetic import Arithmetic
from nnbench.numerics.exact import EXACT
from nnbench.numerics.functions import Window
from nnbench.numerics.value import Value, Values, evaluate
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.layout import Dims

LEAST_INVERTIBLE_BETA = 0.25  # with a smaller one, a rounded scale says too little of omega for a kernel to rely on it


class Normalisation(Protocol):
    @property
    def dt(self) -> str: ...
    @property
    def alpha(self) -> float: ...
    @property
    def beta(self) -> float: ...
    @property
    def k(self) -> float: ...
    @property
    def divisor(self) -> int: ...
    @property
    def window_axes(self) -> Dims: ...
    @property
    def reach(self) -> tuple[int, int]: ...
    @property
    def backward(self) -> bool: ...


def window_of(problem: Normalisation) -> Window:
    offset = abs(problem.k * problem.divisor / problem.alpha) if problem.alpha else 0.0
    return Window(problem.window_axes, *problem.reach, offset=offset)


def omega_of(problem: Normalisation, x: Value) -> Value:
    return (x**2).window_sum(window_of(problem)) * (problem.alpha / problem.divisor) + problem.k


def formula(problem: Normalisation, inputs: Values) -> Values:
    x = inputs["src"]
    beta = problem.beta
    omega = omega_of(problem, x)
    if not problem.backward:
        return {"dst": x / omega**beta}

    # A workspace may keep omega and dst in the problem's type, or else the scale, from which a kernel recovers omega.
    # Each `times` tops up the first choice's error to the second's. With 0, only the type's range counts.
    omega = omega.may_round(problem.dt, "omega")
    scale = (omega**-beta).may_round(problem.dt, "scale", times=0)
    kept_scale = scale.may_round(problem.dt, "scale", times=max(0, 1 - beta))
    dst = (x * scale).may_round(problem.dt, "dst", times=max(1, 1 / max(beta, LEAST_INVERTIBLE_BETA) - beta))
    dy = inputs["diff_dst"]
    terms = (dy * dst / omega).may_use_power(omega, -beta - 1)
    from_windows = terms.window_sum(window_of(problem).transpose())
    # Automatic differentiation gives this term once for each factor of x * x, and may flush each half.
    half = x * (problem.alpha * beta / problem.divisor) * from_windows
    return {"diff_src": dy * kept_scale - half * 2}


def lrn(problem: Normalisation, inputs: Arrays, arithmetic: Arithmetic[Any] = EXACT) -> dict[str, Any]:
    return evaluate(formula, problem, inputs, arithmetic)
