"""A plug-in that runs the OpenCL kernels with a GPU's knobs on any device, so that a CPU tests their group forms."""

import os
from dataclasses import replace

from nnbench.impls import opencl
from nnbench.impls.opencl.concat import concat
from nnbench.impls.opencl.contract import contract
from nnbench.impls.opencl.knobs import Knobs
from nnbench.impls.opencl.lrn import lrn

__all__ = ["concat", "contract", "lrn", "open_device"]
ANY_TYPE = {"sdt": "any", "ddt": "any"}
supports = {"concat": ANY_TYPE, "contract": ANY_TYPE | {"attr-post-ops": "any"}}


def open_device(engine):
    os.environ["POCL_EXTRA_BUILD_FLAGS"] = "-cl-opt-disable"  # the problems are small, and compiling is the cost
    return replace(opencl.open_device(engine), knobs=Knobs("gpu", "", ""))
