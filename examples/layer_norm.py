"""Layer normalisation as a primitive of nnbench.

nnbench --primitive=examples/layer_norm.py --impl=examples/norms_numpy.py --layer-norm --dt=f32,bf16 8x768
"""

from dataclasses import dataclass

import numpy as np

from nnbench.primitive import BOOLEAN, NUMBER, USUAL_FLOATS, Primitive, ShapedProblem, choice, option, require, tensor


@dataclass(frozen=True, kw_only=True)
class LayerNorm(ShapedProblem):
    """Layer normalisation over the last axis."""

    driver = "layer_norm"  # its flag is --layer-norm

    dt: str = option("f32", choice(*USUAL_FLOATS), "The type of every tensor.")
    eps: float = option(1e-5, NUMBER, "Is added to the variance.", fuzz=(1e-12, 1e-3))
    affine: bool = option(True, BOOLEAN, "Multiplies the result by gamma, and adds beta.")

    def validate(self):
        require(self.eps > 0, "eps must be above 0")

    def describe_tensors(self):
        tensors = {"src": tensor(self.dt, self.dims)}
        if self.affine:
            # A kernel may read a fixed input once, while it prepares.
            tensors["gamma"] = tensor(self.dt, self.dims[-1:], "fixed")
            tensors["beta"] = tensor(self.dt, self.dims[-1:], "fixed")
        tensors["dst"] = tensor(self.dt, self.dims, "output")
        return tensors


def layer_norm(problem, inputs):
    # There is no mark, so a kernel has to compute in f32 and round only its result.
    x = inputs["src"]
    centred = x - x.mean(-1, keepdims=True)
    variance = (centred**2).mean(-1, keepdims=True)
    y = centred / np.sqrt(variance + problem.eps)
    if problem.affine:
        y = y * inputs["gamma"] + inputs["beta"]
    return {"dst": y}


PRIMITIVE = Primitive(problem=LayerNorm, formula=layer_norm)
