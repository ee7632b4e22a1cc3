"""The sources, each times its scale, one after another along the axis."""

from typing import Any, Protocol

from nnbench.numerics.arithmetic import Arithmetic
from nnbench.numerics.exact import EXACT
from nnbench.numerics.value import Values, concatenate, evaluate
from nnbench.tensors.arrays import Arrays


class Concatenation(Protocol):
    @property
    def sdt(self) -> str: ...
    @property
    def ddt(self) -> str: ...
    @property
    def axis(self) -> int: ...
    @property
    def attr_scales(self) -> tuple[tuple[int, float], ...]: ...
    @property
    def scales(self) -> tuple[float, ...]: ...


def formula(problem: Concatenation, inputs: Values) -> Values:
    # Processors convert s32 to a 16-bit float by way of f32, which rounds twice, just as a scale of 1 would.
    # And where some sources have a scale, a kernel may multiply the others by 1, unless that would round an s32.
    through_f32 = problem.ddt in ("f16", "bf16") if problem.sdt == "s32" else bool(problem.attr_scales)
    # A conversion may flush f16's subnormals, which are normal numbers in a wider type.
    through_f32 |= problem.sdt == "f16" and problem.ddt in ("f32", "bf16")
    sources = []
    for number, scale in enumerate(problem.scales):
        source = inputs[f"src{number}"]
        sources.append(source.scaled(scale) if scale != 1 or through_f32 else source)
    return {"dst": concatenate(sources, problem.axis)}


def concat(problem: Concatenation, inputs: Arrays, arithmetic: Arithmetic[Any] = EXACT) -> dict[str, Any]:
    return evaluate(formula, problem, inputs, arithmetic)
