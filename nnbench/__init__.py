"""Checks and times neural-network kernels."""

from nnbench.errors import Unavailable, Unsupported
from nnbench.plugin import Call, Device, Engine

__version__ = "0.1.0"
__all__ = ["Call", "Device", "Engine", "Unavailable", "Unsupported"]
