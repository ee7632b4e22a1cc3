"""Finds an implementation by name or path, and opens its device."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from nnbench.drivers.base import Problem
from nnbench.errors import Unavailable, Unsupported
from nnbench.machine import processor_name
from nnbench.plugin import Call, Device, Engine
from nnbench.tensors.tensor import Tensors


@dataclass(frozen=True)
class Implementation:
    module: ModuleType
    device: Device
    built_in: bool

    def function(self, primitive: str) -> Callable[..., Any]:
        module = self.module
        if self.built_in and importlib.util.find_spec(f"{module.__name__}.{primitive}"):
            module = importlib.import_module(f"{module.__name__}.{primitive}")
        if not callable(function := getattr(module, primitive, None)):
            raise Unsupported(f"the implementation has no {primitive}")
        return function  # type: ignore[no-any-return]

    def prepare(self, problem: Problem, tensors: Tensors) -> Call:
        device = (self.device,) if hasattr(self.module, "open_device") else ()
        call = self.function(problem.driver)(problem, tensors, *device)
        if not isinstance(call, Call) and not callable(call):
            raise TypeError(f"{problem.driver}() must return the function that runs the kernel, not {call!r}")
        return call if isinstance(call, Call) else Call(call)


def import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"nnbench_plugin_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # for its helper modules
    spec.loader.exec_module(module)
    return module


@cache
def open_implementation(source: str, engine: Engine) -> Implementation:
    """Raises Unavailable, or whatever a plug-in raises while it loads."""
    built_in = not source.endswith(".py")
    module = importlib.import_module(f"nnbench.impls.{source}") if built_in else import_file(Path(source))
    if hasattr(module, "open_device"):
        return Implementation(module, module.open_device(engine), built_in)
    if built_in and engine.kind == "gpu":
        raise Unavailable("it runs only on the CPU")
    return Implementation(module, Device(processor_name()), built_in)
