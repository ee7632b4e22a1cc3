"""The drivers, which parse problems, and the primitives, which judge them. Each is found by its name."""

import importlib
import pkgutil
from functools import cache
from typing import TYPE_CHECKING

from nnbench.drivers.base import Driver

if TYPE_CHECKING:
    from nnbench.drivers.primitive import Primitive


@cache
def all_drivers() -> dict[str, Driver]:
    packages = [found.name for found in pkgutil.iter_modules(__path__) if found.ispkg]
    grammars = [importlib.import_module(f"{__name__}.{package}.grammar") for package in packages]
    return {driver.name: driver for grammar in grammars for driver in grammar.DRIVERS}


@cache
def primitive_of(name: str) -> "Primitive":
    """Load the primitive behind `Problem.driver`. This imports NumPy, so parsing does not call it."""
    primitive: Primitive = importlib.import_module(f"{__name__}.{name}.primitive").PRIMITIVE
    return primitive
