"""The constants of a problem's scheme: those of coding.cl, and what turns each column's sum into its value."""

from typing import Any, NamedTuple

import numpy as np

from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.impls.opencl.recurrent.layer import Layer
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensors

CODING = np.dtype("f4, f4, i4, i4, i4, f4")
SCHEME = np.dtype([("fixed", CODING), ("levels", "i4"), ("least_step", "f4")])
CODE_TYPES = {"u8": np.uint8, "s8": np.int8}


class Coding(NamedTuple):
    """As in coding.cl."""

    scale: float = 1.0
    shift: float = 0.0
    least: int = 0
    greatest: int = 0
    zero: int = 0
    step: float = 1.0


def fixed_coding(problem: Quantisable, tensors: Tensors) -> Coding:
    """The zero point is the code nearest to the shift. Its step of 1 leaves the scale to the columns."""
    scale, shift = (tensors[name].by_terms().item() for name in ("data_scale", "data_shift"))
    codes = np.iinfo(CODE_TYPES[problem.codes])
    return Coding(scale, shift, codes.min, codes.max, min(max(round(shift), codes.min), codes.max))


class Scheme:
    def __init__(self, problem: Quantisable, tensors: Tensors) -> None:
        self.tensors = tensors
        self.is_dynamic = problem.quant == "dynamic"
        self.fixed = Coding() if self.is_dynamic else fixed_coding(problem, tensors)
        levels = int(problem.levels) if self.is_dynamic else 0
        self.struct: Any = np.array((tuple(self.fixed), levels, problem.least_step), SCHEME)[()]

    def weight_steps(self, layer: Layer, name: str) -> Array:
        if self.is_dynamic:
            return self.tensors[f"{name}_step{layer.index}"].by_terms().astype(np.float64)
        return 1 / self.tensors["proj_scale" if name == "proj" else "weights_scale"].by_terms().astype(np.float64)

    def factors(self, layer: Layer, name: str, weights: Array) -> Array:
        """A scale and an offset in the place of each column's weights. The offset makes up for a rounded shift."""
        steps = np.broadcast_to(self.weight_steps(layer, name), weights.shape[:-1])
        scales = (steps if name == "proj" else layer.in_gate_order(steps)) / self.fixed.scale
        offsets = (self.fixed.zero - self.fixed.shift) * weights.sum(-1, np.int32) * scales
        return np.stack([scales, offsets], -1).astype(np.float32, order="C")
