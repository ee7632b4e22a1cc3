"""What both LRN kernels work on."""

from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.drivers.lrn.problem import Lrn
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout, Term
from nnbench.tensors.loops import nontrivial_terms


class Operands(NamedTuple):
    problem: Lrn
    layout: Layout  # of every buffer
    buffers: list[cl.Buffer]  # src, then diff_dst in the backward pass, and then the output

    def window_terms(self) -> list[Term] | None:
        """Returns the terms of the window's axes, outermost first, or None if one of them is blocked or padded."""
        terms = [term for term in nontrivial_terms(self.layout) if term.axis in self.problem.window_axes]
        if any(term.extent != self.layout.dims[term.axis] or term.divisor > 1 for term in terms):
            return None
        return terms

    def formula(self) -> Array:
        """Packs struct Formula."""
        problem = self.problem
        if not problem.beta:  # omega is then made 1, since the window must not count even if it holds NaN
            return np.array([1, 0, -problem.beta, 0], np.float32)
        scale = problem.alpha / problem.divisor
        return np.array([problem.k, scale, -problem.beta, 2 * scale * problem.beta], np.float32)
