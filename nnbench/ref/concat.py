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
    def needs_f64(self) -> bool: ...
    @property
    def axis(self) -> int: ...
    @property
    def attr_scales(self) -> tuple[tuple[int, float], ...]: ...
    @property
    def scales(self) -> tuple[float, ...]: ...


def formula(problem: Concatenation, inputs: Values) -> Values:
    # Processors convert s32 to a 16-bit float by way of f32, which rounds twice, just as a scale of 1 would.
    # And where some sources have a scale, a kernel may multiply the others by 1, unless that would round an s32.
    is_computed = problem.ddt in ("f16", "bf16") if problem.sdt == "s32" else bool(problem.attr_scales)
    # A conversion may flush f16's subnormals, which a wider type has as normal numbers, and f8_e5m2 has too.
    is_computed |= problem.sdt == "f16" and problem.ddt in ("f32", "bf16", "f8_e5m2")
    # f64 is narrowed by way of f32 too. On the way to f64, any subnormal may be flushed.
    is_computed |= problem.sdt != problem.ddt and "f64" in (problem.sdt, problem.ddt) and problem.ddt != "f32"
    sources = []
    for number, scale in enumerate(problem.scales):
        source = inputs[f"src{number}"]
        sources.append(source.scaled(scale, problem.needs_f64) if scale != 1 or is_computed else source)
    return {"dst": concatenate(sources, problem.axis)}


def concat(problem: Concatenation, inputs: Arrays, arithmetic: Arithmetic[Any] = EXACT) -> dict[str, Any]:
    return evaluate(formula, problem, inputs, arithmetic)
