"""The implementations that this worker has open. They are kept from job to job, and from run to run."""

import ctypes
from collections import OrderedDict
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from nnbench.harness.isolated import IsolatedImplementation
from nnbench.outcome import Stage
from nnbench.plugin import Engine
from nnbench.plugins.blame import blaming
from nnbench.plugins.interface import Implementation
from nnbench.plugins.loaders import load
from nnbench.settings import Impl, Settings

if TYPE_CHECKING:
    from nnbench.plugins.local import LocalImplementation

MOST_SPARE = 3  # processes that are kept for a later run, such as the next call of nnbench.check
DEFAULT_FLOAT_MODES = ctypes.c_void_p(-1)  # glibc's and musl's FE_DFL_ENV
processes: OrderedDict[tuple[Impl, Engine], IsolatedImplementation] = OrderedDict()  # the latest in use is last


@cache
def open_own(name: str, engine: Engine) -> "LocalImplementation":
    """Our own kernels run in the checker's process, which spares each call a round trip."""
    from nnbench.plugins.local import LocalImplementation, open_device

    try:
        with blaming(Stage.LOAD):
            module = load(Impl(name, name))
            return LocalImplementation(module, open_device(module, engine), built_in=True)
    finally:
        # To load a driver that was built with -ffast-math turns on flush-to-zero.
        ctypes.CDLL(None).fesetenv(DEFAULT_FLOAT_MODES)


def start_processes(impls: Iterable[Impl], settings: Settings) -> None:
    """Those that have no process yet load side by side."""
    for impl in impls:
        if impl.role == "own" or impl.is_stored:
            continue
        key = (impl, settings.engine)
        if key not in processes or not processes[key].alive:
            processes[key] = IsolatedImplementation(impl, settings.timeout)
            processes[key].start_opening(settings.engine)
        processes[key].timeout = settings.timeout
        processes.move_to_end(key)
    while len(processes) > len(settings.impls) + MOST_SPARE:
        processes.popitem(last=False)[1].close()


def open_implementation(impl: Impl, settings: Settings) -> Implementation:
    """Raises Stop if it cannot be loaded."""
    if impl.role == "own":
        return open_own(impl.source, settings.engine)
    start_processes([impl], settings)
    process = processes[impl, settings.engine]
    process.finish_opening()
    return process


def forget(impl: Impl, settings: Settings) -> None:
    """Ends its process, so that the next test loads it anew."""
    process = processes.pop((impl, settings.engine), None)
    if process:
        process.close()


def drop_outdated() -> None:
    """A run judges the files as they are when it starts, so a process that has loaded older ones has to go."""
    for key, process in list(processes.items()):
        if not process.is_current:
            processes.pop(key).close()
