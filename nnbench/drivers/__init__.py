"""A package per primitive, found by name. docs/architecture.md lists the modules that each one has."""

import importlib
import pkgutil
from functools import cache
from types import ModuleType

from nnbench.drivers.base import Driver


@cache
def all_drivers() -> dict[str, Driver]:
    packages = (found.name for found in pkgutil.iter_modules(__path__) if found.ispkg)
    return {driver.name: driver for package in packages for driver in part(package, "grammar").DRIVERS}


@cache
def part(primitive: str, module: str) -> ModuleType:
    """A module of a primitive's package. They load on demand, since most need NumPy and parsing does not."""
    return importlib.import_module(f"{__name__}.{primitive}.{module}")
