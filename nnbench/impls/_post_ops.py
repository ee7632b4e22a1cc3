"""Where a reduction's post-ops find their operands, for our own kernels.

The kernels count their results densely, in the order that they have in src. An operand has any layout, and is
broadcast. So the results fall into equal runs, along each of which the operand has one stride:

    offset of result i = starts[i // run] + i % run * stride

A scalar is one run with a stride of 0, and an operand that lies as the results do is one run with a stride of 1.
"""

import math
from typing import NamedTuple

import numpy as np

from nnbench.drivers.contract.problem import Contract
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import Layout, Term
from nnbench.tensors.loops import axis_offset, axis_terms


class Operand(NamedTuple):
    tensor: str  # that holds it
    type: str  # as which it is read
    starts: Array
    run: int
    stride: int


def offsets_over(terms: list[Term], operand: Layout) -> Array:
    """List the operand's offsets for a nest of terms. Results in the padding read the last element of their axis."""
    extents = [term.extent for term in terms]
    counters = np.indices(extents, sparse=True)
    offsets = np.full(extents, operand.offset)
    for axis, size in enumerate(operand.dims):
        indices = sum(
            counter * term.divisor for counter, term in zip(counters, terms, strict=True) if term.axis == axis
        )
        offsets += axis_offset(axis_terms(operand, axis), np.minimum(indices, size - 1))
    return offsets.ravel()


def in_runs(results: Layout, operand: Layout) -> tuple[Array, int, int]:
    """Return the starts, the run and the stride. A run is as many of the innermost terms as keep to one stride."""
    terms = [term for term in results.terms if term.extent > 1]
    offsets = offsets_over(terms, operand)
    stride = int(offsets[1] - offsets[0]) if terms else 0
    lengths = (math.prod(term.extent for term in terms[first:]) for first in range(len(terms) + 1))
    run = next(length for length in lengths if (np.diff(offsets.reshape(-1, length)) == stride).all())
    return offsets[::run].copy(), run, stride


def operands_of(problem: Contract, results: Layout) -> list[list[Operand]]:
    """Return those of each post-op. `results` is dense, and has the axes of src."""

    def operand(name: str, type: str) -> Operand:
        layout = problem.by_source_axes(problem.inputs[name].layout)
        return Operand(problem.input_tensors[name], type, *in_runs(results, layout))

    return [
        [operand(name, op.reads_as(problem.inputs[name].type)) for name in names]
        for op, names in zip(problem.attr_post_ops, problem.operand_names, strict=True)
    ]
