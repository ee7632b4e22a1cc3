"""The main loop of an implementation's own process. `harness.isolated` is the other end.

A request is a method of `Server` with its arguments. The answer is what that returns, or the exception that ends the
test. The tensors here are copies of the checker's, and their bytes follow a request or an answer. They are private
memory and not shared, since shared memory lacks huge pages, which would slow a peer beside our own kernels.
"""

import gc
import importlib
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nnbench.child import Channel, connect_to_parent
from nnbench.drivers.base import Problem
from nnbench.errors import UsageError
from nnbench.outcome import Stage, Stop
from nnbench.plugin import Engine
from nnbench.plugins.blame import blaming
from nnbench.plugins.interface import Remarks, Samples, SingleTime, Turn
from nnbench.plugins.loaders import load
from nnbench.result import Identity
from nnbench.settings import Impl

if TYPE_CHECKING:
    from nnbench.limits import Limits
    from nnbench.plugins.local import LocalCall
    from nnbench.plugins.tracking import FileTracker
    from nnbench.tensors.tensor import Tensors

HEARTBEAT = "alive"  # sent ahead of the answer during a long turn
HEARTBEAT_SECONDS = 0.1
NO_ROOM = 86  # the exit code where the tensors cannot be allocated, so that their bytes cannot be read either


class NewFiles(NamedTuple):
    """It is sent ahead of an answer."""

    digest: str
    files: tuple[str, ...]


class Server:
    """A prepared call and its tensors are known by a number that the checker chooses."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.module: Any = None
        self.tracker: FileTracker | None = None
        self.tensors: dict[int, Tensors] = {}
        self.calls: dict[int, LocalCall] = {}
        self.outgoing: list[Any] = []  # the bytes that follow the next answer
        self.last_heartbeat = 0.0
        self.process = os.getpid()

    def load(self, impl: Impl) -> None:
        if self.module:
            return
        # A peer loads before NumPy does, since it may bring a newer C++ runtime than the system's.
        if impl.role == "plug-in" and not self.tracker:
            self.track(impl)
        with blaming(Stage.LOAD):
            self.module = load(impl)
        self.built_in = impl.role != "plug-in"
        if self.tracker and getattr(self.module, "__file__", None):  # of an installed plug-in too
            self.tracker.add_source(Path(self.module.__file__))

    def track(self, impl: Impl) -> None:
        import nnbench.plugins.local  # noqa: F401 (what nnbench imports is not the plug-in's)
        from nnbench.plugins.tracking import FileTracker

        self.tracker = FileTracker(impl.folder)
        if impl.path:
            self.tracker.add_source(Path(impl.path))
            self.tracker.separate_numba_cache()

    def open(self, impl: Impl, engine: Engine) -> Identity:
        self.load(impl)
        from nnbench.plugins.local import LocalImplementation, open_device

        with blaming(Stage.LOAD):
            self.implementation = LocalImplementation(self.module, open_device(self.module, engine), self.built_in)
        identity = self.identity()
        if self.tracker:
            self.tracker.on_new_file = self.tell_files
        return identity

    def tell_files(self) -> None:
        """The plug-in has read a file during a test. If it crashes now, the verdict has to name that file too."""
        if self.tracker and os.getpid() == self.process and threading.current_thread() is threading.main_thread():
            self.channel.send(NewFiles(*self.tracker.so_far()))

    def identity(self) -> Identity:
        if not self.tracker:
            return self.implementation.identity
        digest, files = self.tracker.snapshot()
        return self.implementation.identity._replace(digest=digest, files=files)

    def files_at_load(self, impl: Impl) -> tuple[str, ...]:
        """It opens no device, which this machine may lack."""
        self.load(impl)
        return self.tracker.snapshot()[1] if self.tracker else ()

    def repair_caches(self, impl: Impl) -> bool:
        self.load(impl)
        with blaming(Stage.LOAD):
            return hasattr(self.module, "repair_caches") and bool(self.module.repair_caches())

    def receive_tensors(self, number: int, names: list[str]) -> None:
        self.channel.receive_into(self.tensors[number][name].raw for name in names)

    def prepare(self, number: int, problem: Problem, skews: dict[str, int]) -> tuple[str, float]:
        from nnbench.tensors.tensor import Tensor

        if number not in self.tensors:
            self.tensors[number] = {name: Tensor(spec, skews[name]) for name, spec in problem.tensors.items()}
        self.receive_tensors(number, list(problem.input_tensors.values()))
        call = self.implementation.prepare(problem, self.tensors[number])
        self.calls[number] = call
        return call.kernel, call.prepare_seconds

    def run(self, number: int, stage: Stage, changed: list[str], upload: bool, wanted: list[str]) -> Remarks:
        self.receive_tensors(number, changed)
        self.calls[number].run(stage, changed, upload, wanted)
        self.fetch(number, wanted)
        return Remarks(self.calls[number].kernel, self.calls[number].warnings)

    def time_one(self, number: int) -> SingleTime:
        names = list(self.tensors[number])
        self.receive_tensors(number, names)
        single = self.calls[number].time_one()
        self.fetch(number, names)
        return single

    def download(self, number: int, stage: Stage) -> None:
        self.calls[number].download(stage)
        self.fetch(number, list(self.tensors[number]))

    def fetch(self, number: int, names: list[str]) -> None:
        self.outgoing = [self.tensors[number][name].raw for name in names]

    def take_turn(self, numbers: list[int], turn: Turn) -> Samples:
        self.last_heartbeat = time.monotonic()
        return self.implementation.take_turn([self.calls[number] for number in numbers], turn, self.heartbeat)

    def heartbeat(self) -> None:
        if time.monotonic() - self.last_heartbeat > HEARTBEAT_SECONDS:
            self.channel.send(HEARTBEAT)
            self.last_heartbeat = time.monotonic()

    def wait_for_idle_threads(self) -> None:
        self.implementation.wait_for_idle_threads()

    def release(self) -> Identity:
        """Returns the identity, which grows where a plug-in loads files late."""
        self.calls.clear()
        self.tensors.clear()
        gc.collect(1)  # a cycle may hold a call
        return self.identity()

    def measure_limits(self) -> "Limits":
        """Each of our own implementations has a module that measures its device."""
        with blaming(Stage.LIMITS):
            module = importlib.import_module(f"{self.module.__name__}.limits")
            limits: Limits = module.measure(self.implementation.device)
        return limits

    def answer(self, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            result = getattr(self, method)(*arguments)
        except (Stop, UsageError) as ending:
            result = ending
        except MemoryError:  # not the implementation's, which would have become a Stop
            os._exit(NO_ROOM)
        self.channel.send(result, self.outgoing)
        self.outgoing = []


def serve(descriptor: int) -> None:
    channel = connect_to_parent(descriptor)
    server = Server(channel)
    with suppress(EOFError, ConnectionError):
        while True:
            server.answer(*channel.receive_promptly())
