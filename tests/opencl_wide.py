"""A plug-in that runs the OpenCL kernels with the 64-bit indices of a huge tensor, on a small one."""

from unittest.mock import patch

from nnbench.impls.opencl import indexing, open_device
from nnbench.impls.opencl.concat import concat
from nnbench.impls.opencl.contract import contract
from nnbench.impls.opencl.lrn import lrn

concat, contract, lrn = map(patch.object(indexing, "WIDE_FROM", 0), (concat, contract, lrn))

__all__ = ["concat", "contract", "lrn", "open_device"]
