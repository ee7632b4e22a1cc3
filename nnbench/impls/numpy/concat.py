"""numpy.concatenate, into the tensor itself. A change of layout from or into blocks takes further copies."""

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.device import ArrayDevice
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.concat import LayoutOperators, changes_layout, joined
from nnbench.impls._peers.types import needs_saturation
from nnbench.plugin import Call
from nnbench.tensors.tensor import Tensors


def through_blocks(problem: Concat, operands: Operands) -> Call:
    """Each value is a function that computes it, so that the planning is not timed."""
    operators = LayoutOperators(
        transpose=lambda values, order: lambda: values().transpose(order),
        reshape=lambda values, dims: lambda: values().reshape(dims),
        crop=lambda values, dims: lambda: values()[tuple(map(slice, dims))],
        concat=lambda parts, axis: lambda **options: np.concatenate([part() for part in parts], axis, **options),
        zeros=lambda dims: np.zeros(dims, operands.tensors["src0"].dtype).view,
    )
    result, dst = joined(operators, problem, operands, lambda source: source.view)

    def run() -> None:
        if operands.tensors["dst"].layout.blocked:
            np.copyto(dst, result(), casting="unsafe")
        else:
            result(out=dst, casting="unsafe")

    return ArrayCall(run, operands)


def concat(problem: Concat, tensors: Tensors, device: ArrayDevice) -> Call:
    decline_if(problem.attr_scales, "numpy.concatenate has no scales")
    decline_if(needs_saturation(problem.sdt, problem.ddt), "NumPy's casts neither round nor saturate")
    operands = Operands(tensors, device)
    if changes_layout(problem) and any(tensor.layout.blocked for tensor in tensors.values()):
        return through_blocks(problem, operands)
    *sources, dst = map(operands.take, tensors)

    def run() -> None:
        np.concatenate(sources, problem.axis, out=dst, casting="unsafe")

    return ArrayCall(run, operands)
