"""An implementation in this process: our own kernels in a worker, and any other in a process of its own."""

import importlib
import importlib.util
from collections.abc import Callable, Collection, Sequence
from functools import cache
from time import perf_counter
from types import ModuleType
from typing import Any

from nnbench.allowances import Allowances, merged, parse_allowances
from nnbench.drivers import RECURRENT_PRIMITIVES, primitive_names
from nnbench.drivers.base import Problem
from nnbench.errors import Unavailable, Unsupported, suggestion
from nnbench.host import processor_name
from nnbench.outcome import Stage
from nnbench.plugin import Call, Device, Engine
from nnbench.plugins import sampling
from nnbench.plugins.blame import blaming
from nnbench.plugins.interface import Samples, SingleTime, Turn
from nnbench.plugins.supports import supports_of
from nnbench.result import Identity
from nnbench.tensors.tensor import Tensors


def exact_text(value: object) -> str:
    """A library's own class of strings, such as PyTorch's version, must not reach the checker or a report."""
    return "".join(str(value))


def plain_device(device: Device) -> Device:
    """The facts that a record gives, without the context or queue of a subclass."""
    versions = {exact_text(name): exact_text(version) for name, version in device.versions.items()}
    return Device(
        exact_text(device.name), exact_text(device.kind), versions, hardware_id=exact_text(device.hardware_id)
    )


def open_device(module: Any, engine: Engine) -> Device:
    if not hasattr(module, "open_device"):
        return Device(processor_name())
    device = module.open_device(engine)
    if not isinstance(device, Device):
        raise TypeError(f"open_device() must return an nnbench.Device, not {device!r}")
    return device


def allow_of(owner: object) -> Allowances:
    text = getattr(owner, "allow", "")
    if callable(text):  # a function of that name is the plug-in's own business
        return parse_allowances("")
    try:
        return parse_allowances(text)
    except ValueError as error:
        raise Unavailable(f"allow = {text!r}: {error}") from None


def stated_allowances(module: object) -> dict[str, Allowances]:
    """For each primitive, those of the module and those of its function."""
    common = allow_of(module)
    return {name: merged([*common, *allow_of(getattr(module, name, None))]) for name in primitive_names()}


@cache
def primitive_module(package: str, primitive: str, family: str = "") -> ModuleType | None:
    """The recurrent primitives may share one module. A family of their problems, such as training, has its own."""
    stems = (primitive, "recurrent") if primitive in RECURRENT_PRIMITIVES else (primitive,)
    for stem in (family,) if family else stems:
        spec = importlib.util.find_spec(f"{package}.{stem}")
        # A folder of stale bytecode, which an update of a checkout leaves behind, has no origin.
        if spec and spec.origin:
            return importlib.import_module(spec.name)
    return None


class LocalCall:
    def __init__(self, call: Call, tensors: Tensors, prepare_seconds: float) -> None:
        self.call = call
        self.tensors = tensors
        self.prepare_seconds = prepare_seconds
        self.kernel = exact_text(call.kernel)
        self.warnings: tuple[str, ...] = ()

    def run(self, stage: Stage, changed: Collection[str], upload: bool, wanted: Collection[str]) -> None:
        with blaming(stage):
            if upload:
                self.call.upload()
            self.call.run()
            self.call.download()
            self.kernel = exact_text(self.call.kernel)  # a call may change its route once it has run
            self.warnings = tuple(map(exact_text, self.call.warnings))

    def time_one(self) -> SingleTime:
        with blaming(Stage.TIMING):
            self.call.upload()
            return sampling.time_one(self.call, self.tensors)

    def download(self, stage: Stage) -> None:
        with blaming(stage):
            self.call.download()

    def fetch(self, names: Collection[str]) -> None:
        """The tensors are the checker's own, so they are current."""


class LocalImplementation:
    isolated = False

    def __init__(self, module: Any, device: Device, built_in: bool) -> None:
        self.module = module
        self.device = device
        self.built_in = built_in
        self.supports = None if built_in else supports_of(module)
        self.identity = Identity(
            plain_device(device),
            repairs_caches=hasattr(module, "repair_caches"),
            supports=self.supports,
            compiles_in_first_call=bool(getattr(module, "compiles_in_first_call", False)),
            # A built-in implementation states them for all primitives at once, and to list those takes a while.
            allow=stated_allowances(module) if hasattr(module, "allow") or not built_in else None,
        )

    def function(self, primitive: str, family: str = "") -> Callable[..., Any]:
        """A built-in implementation is a package with a module for each primitive, which loads when it is needed."""
        module = primitive_module(self.module.__name__, primitive, family) if self.built_in else self.module
        if module is None and family:
            raise Unsupported(f"the implementation has no {family} {primitive}")
        function: Callable[..., Any] | None = getattr(module, primitive, None)
        if not callable(function):
            others = [name for name, value in getattr(module, "__dict__", {}).items() if callable(value)]
            raise Unsupported(f"the implementation has no {primitive}{suggestion(primitive, others)}")
        return function

    def prepare(self, problem: Problem, tensors: Tensors) -> LocalCall:
        start = perf_counter()
        with blaming(Stage.PREPARE):
            if self.supports and problem.driver in self.supports:
                self.supports[problem.driver].require(problem)
            device = (self.device,) if hasattr(self.module, "open_device") else ()
            call = self.function(problem.driver, problem.family)(problem, tensors, *device)
            if not isinstance(call, Call):
                if not callable(call):
                    raise TypeError(f"{problem.driver}() must return the function that runs the kernel, not {call!r}")
                call = Call(call)
            return LocalCall(call, tensors, perf_counter() - start)

    def take_turn(self, calls: Sequence[LocalCall], turn: Turn, heartbeat: Callable[[], None]) -> Samples:
        with blaming(Stage.TIMING):
            return sampling.take_turn([(prepared.call, prepared.tensors) for prepared in calls], turn, heartbeat)

    def wait_for_idle_threads(self) -> None:
        sampling.wait_for_idle_threads()

    def release(self) -> None:
        """Only the checker holds the calls."""
