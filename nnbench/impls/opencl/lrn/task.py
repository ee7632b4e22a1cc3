"""What both LRN kernels are asked to do."""

from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.indexing import real_terms
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout, Term


class Task(NamedTuple):
    problem: Lrn
    call: ClCall
    buffers: list[cl.Buffer]  # src, backward diff_dst, and the output

    def window_terms(self, layout: Layout) -> list[Term] | None:
        """From the outermost. None where an axis of the window is blocked or padded."""
        terms = [term for term in real_terms(layout) if term.axis in self.problem.window_axes]
        return None if any(term.extent != layout.dims[term.axis] or term.divisor > 1 for term in terms) else terms

    @property
    def formula(self) -> Array:
        """struct Formula. With beta 0 the window must not count, whatever it holds."""
        problem = self.problem
        scale = problem.alpha / problem.divisor
        k, scale = (problem.k, scale) if problem.beta else (1, 0)
        return np.array([k, scale, -problem.beta, 2 * scale * problem.beta], np.float32)
