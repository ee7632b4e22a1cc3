"""What the libraries that nnbench compares with have in common. docs/peers.md gives the rules of the comparison."""

import importlib
from collections.abc import Mapping
from types import ModuleType

from nnbench.errors import Unavailable, Unsupported
from nnbench.host import processor_name
from nnbench.plugin import Device, Engine


def installed(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which of nnbench's extras brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Unavailable(f"{error}; install it with: pip install 'nnbench[{extra}]'") from None


def require_cpu(engine: Engine) -> None:
    if engine.kind == "gpu":
        raise Unavailable("it runs only on the CPU")
    if engine.index:
        raise Unavailable(f"there is no cpu:{engine.index}; the CPU has index 0")


def cpu_device(versions: Mapping[str, str]) -> Device:
    return Device(processor_name(), "cpu", versions)


def decline_if(condition: object, reason: str) -> None:
    """Have the test reported as SKIPPED, with that reason."""
    if condition:
        raise Unsupported(reason)
