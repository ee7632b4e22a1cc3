"""Right GRUs, beyond those that every cell has: the forms in which kernels take the blend and the attention."""

from collections.abc import Callable
from typing import Any

from nnbench.drivers.faults import Compute, Variant, computed_in
from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.recurrent import variants
from nnbench.drivers.recurrent.mistakes import with_parts
from nnbench.numerics.exact import Emulated
from nnbench.numerics.value import Value
from nnbench.ref.gru import GruCell

Blend = Callable[[Any, Any, Any], Value]  # from the share that is kept, h and the candidate


def cell_with_blend(form: Blend) -> type[GruCell]:
    class Blending(GruCell):
        def blend(self, keep: Value, h: Value, candidate: Value) -> Value:
            return form(keep, h, candidate)

    return Blending


class SubtractedAttention(GruCell):
    def attend(self, update: Value, attention: Value) -> Value:
        keep: Value = update - attention * update
        return keep


def narrow_throughout(cell_type: type[GruCell]) -> Compute:
    """Run a cell with every operation rounded to the problem's type."""
    return with_parts(variants.narrow_arithmetic, cell_type=cell_type)


def blending(form: Blend) -> Compute:
    return narrow_throughout(cell_with_blend(form))


def has_attention(problem: Gru) -> bool:
    return "attention" in problem.with_


VARIANTS = [
    *variants.VARIANTS,
    Variant("h stays in f32", computed_in(Emulated()), variants.is_16_bit),
    Variant("the blend as n + u (h - n)", blending(lambda u, h, n: n + u * (h - n))),
    Variant("the blend as h + (1 - u) (n - h)", blending(lambda u, h, n: h + (1 - u) * (n - h))),
    Variant("the blend as n - u n + u h", blending(lambda u, h, n: n - u * n + u * h)),
    Variant("the attention as u - a u", narrow_throughout(SubtractedAttention), has_attention),
]
