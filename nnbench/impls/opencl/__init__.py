"""OpenCL kernels, for GPUs and for CPUs. docs/opencl.md tells how they work."""

from nnbench.impls.opencl.device import open_device

__all__ = ["open_device"]
