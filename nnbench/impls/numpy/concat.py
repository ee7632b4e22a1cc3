"""numpy.concatenate, into the tensor itself."""

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._arrays.call import ArrayCall, Operands
from nnbench.impls._arrays.device import ArrayDevice
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.types import needs_saturation
from nnbench.plugin import Call
from nnbench.tensors.tensor import Tensors


def concat(problem: Concat, tensors: Tensors, device: ArrayDevice) -> Call:
    decline_if(problem.attr_scales, "numpy.concatenate has no scales")
    decline_if(needs_saturation(problem.sdt, problem.ddt), "NumPy's casts neither round nor saturate")
    operands = Operands(tensors, device)
    *sources, dst = map(operands.take, tensors)

    def run() -> None:
        np.concatenate(sources, problem.axis, out=dst, casting="unsafe")

    return ArrayCall(run, operands)
