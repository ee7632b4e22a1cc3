"""OpenCL kernels, for GPUs and for CPUs. docs/opencl.md tells how they work."""

from nnbench.impls.opencl.caches import repair_caches
from nnbench.impls.opencl.opening import open_device

__all__ = ["open_device", "repair_caches"]
