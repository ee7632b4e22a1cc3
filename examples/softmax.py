"""Softmax as a primitive of nnbench.

nnbench --primitive=examples/softmax.py --impl=examples/norms_numpy.py --softmax --dt=f32,bf16 8x1000
"""

from dataclasses import dataclass

import numpy as np

from nnbench.primitive import INTEGER, TAG, USUAL_FLOATS, Primitive, ShapedProblem, choice, option, require, tensor


@dataclass(frozen=True, kw_only=True)
class Softmax(ShapedProblem):
    """Softmax along one axis."""

    driver = "softmax"

    dt: str = option("f32", choice(*USUAL_FLOATS), "The type of src and dst.")
    tag: str = option("abx", TAG, "The layout of src and dst.")
    axis: int = option(-1, INTEGER, "The axis to normalise; a negative one counts from the end.", fuzz=(-2, 0, 1))

    def validate(self):
        rank = len(self.dims)
        require(-rank <= self.axis < rank, f"axis {self.axis} is out of range for rank {rank}")

    def describe_tensors(self):
        return {
            "src": tensor(self.dt, self.dims, tag=self.tag),
            "dst": tensor(self.dt, self.dims, "output", tag=self.tag),
        }


def softmax(problem, inputs):
    # A framework that runs each operation on 16-bit tensors rounds at the three marks. It still adds in f32.
    x = inputs["src"]
    shifted = (x - x.max(problem.axis, keepdims=True)).may_round(problem.dt)
    weights = np.exp(shifted).may_round(problem.dt)
    total = weights.sum(problem.axis, keepdims=True).may_round(problem.dt)
    return {"dst": weights / total}


PRIMITIVE = Primitive(problem=Softmax, formula=softmax)
