"""The drivers, which parse problems, and the primitives, which judge them. Each is found by its name.

A primitive is built in, or comes from a file of --primitive, or is installed as an entry point.
"""

import importlib
import pkgutil
from functools import cache
from typing import TYPE_CHECKING

from nnbench.drivers import external
from nnbench.drivers.base import Driver, Problem
from nnbench.settings import PrimitiveFile

if TYPE_CHECKING:
    from nnbench.drivers.primitive import Primitive


RECURRENT_PRIMITIVES = ("lstm", "gru", "elman")
SHARED_PACKAGES = ("recurrent", "training", "int8")  # every other package has a grammar


@cache
def built_in_drivers() -> dict[str, Driver]:
    packages = [found.name for found in pkgutil.iter_modules(__path__) if found.ispkg]
    grammars = [
        importlib.import_module(f"{__name__}.{name}.grammar") for name in packages if name not in SHARED_PACKAGES
    ]
    return {driver.name: driver for grammar in grammars for driver in grammar.DRIVERS}


def all_drivers() -> dict[str, Driver]:
    """Return the built-in drivers and those of the run's files. An installed one loads only when it is named."""
    return built_in_drivers() | external.drivers_in_use()


def driver_names() -> list[str]:
    """Return the name of every driver, the installed ones included, without loading any."""
    return list(dict.fromkeys([*all_drivers(), *external.entry_points()]))


def primitive_names() -> list[str]:
    """Return the names of the drivers that are not just another spelling of one."""
    spellings = [name for name, driver in built_in_drivers().items() if driver.primitive]
    return [name for name in driver_names() if name not in spellings]


def find_driver(name: str) -> Driver | None:
    """Look a driver up by its name, or by its flag without the two dashes."""
    name = name.replace("-", "_")
    driver = built_in_drivers().get(name) or external.drivers_in_use().get(name)
    if driver is None and name in external.entry_points():
        return external.installed(name).driver
    return driver


@cache
def built_in_primitive(name: str) -> "Primitive":
    primitive: Primitive = importlib.import_module(f"{__name__}.{name}.primitive").PRIMITIVE
    return primitive


def primitive_of(name: str) -> "Primitive":
    """Load the primitive behind `Problem.driver`. This imports NumPy, so parsing does not call it."""
    return built_in_primitive(name) if name in built_in_drivers() else external.addition(name).primitive


@cache
def derived_primitive(name: str, family: str) -> "Primitive":
    primitive: Primitive = importlib.import_module(f"{__name__}.{family}.primitive").derive(primitive_of(name))
    return primitive


def family_primitive(name: str, family: str) -> "Primitive":
    """The package of each of `Primitive.families` derives a primitive from the driver's own."""
    primitive = primitive_of(name)
    return derived_primitive(name, family) if family in primitive.families else primitive


def primitive_for(problem: Problem) -> "Primitive":
    """Load the primitive that judges a problem."""
    return family_primitive(problem.driver, problem.family)


def origin_of(name: str) -> external.Origin | None:
    """Return None for a built-in primitive."""
    return None if name in built_in_drivers() else external.addition(name).origin


def use_primitive_files(files: tuple[PrimitiveFile, ...]) -> None:
    """Add the drivers of these files to the grammar, in place of those of an earlier run."""
    external.use(files, taken=built_in_drivers())
