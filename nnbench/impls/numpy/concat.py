"""numpy.concatenate, into the tensor itself."""

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.staging import StagedCall, Staging
from nnbench.impls._peers.types import needs_saturation
from nnbench.plugin import Call, Device
from nnbench.tensors.tensor import Tensors


def concat(problem: Concat, tensors: Tensors, device: Device) -> Call:
    decline_if(problem.attr_scales, "numpy.concatenate has no scales")
    decline_if(needs_saturation(problem.sdt, problem.ddt), "NumPy's casts neither round nor saturate")
    staging = Staging(tensors)
    *sources, dst = map(staging.strided, tensors)

    @np.errstate(all="ignore")
    def run() -> None:
        np.concatenate(sources, problem.axis, out=dst, casting="unsafe")

    return StagedCall(run, staging)
