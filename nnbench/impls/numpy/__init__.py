"""NumPy, which has concat and reductions, and runs them on one thread."""

from nnbench.impls._arrays.numpy import open_device

__all__ = ["open_device"]
