"""Checks and times neural-network kernels."""

from typing import TYPE_CHECKING, Any

from nnbench.errors import Unavailable, Unsupported, UsageError
from nnbench.plugin import Call, Device, Engine, kernel

if TYPE_CHECKING:
    from nnbench.api import check, problems, run
    from nnbench.importers.torch_model import trace as trace  # not in __all__, as it needs PyTorch
    from nnbench.record import Record

__version__ = "0.2.0"
# The garbage collector's threshold in our own processes. With Python's, it takes a fifth of the imports' time.
YOUNG_OBJECTS = 100_000
__all__ = [
    "Call",
    "Device",
    "Engine",
    "Record",
    "Unavailable",
    "Unsupported",
    "UsageError",
    "check",
    "kernel",
    "problems",
    "run",
]


def __getattr__(name: str) -> Any:
    """These load on first use, so that the command and its workers start quickly."""
    import importlib

    if name == "trace":
        return importlib.import_module("nnbench.importers.torch_model").trace
    if name not in ("check", "problems", "run", "Record"):
        raise AttributeError(f"module 'nnbench' has no attribute {name!r}")
    return getattr(importlib.import_module("nnbench.api"), name)
