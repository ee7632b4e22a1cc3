"""Finds an implementation by name or path, and opens its device."""

import importlib
import importlib.util
import linecache
import pickle
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from nnbench.drivers import all_drivers
from nnbench.drivers.base import Problem
from nnbench.errors import Unsupported
from nnbench.machine import processor_name
from nnbench.plugin import Call, Device, Engine
from nnbench.settings import built_in_names, installed_plug_ins
from nnbench.tensors.tensor import Tensors


@cache
def primitive_module(package: str, primitive: str) -> ModuleType | None:
    name = f"{package}.{primitive}"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


@dataclass(frozen=True)
class Implementation:
    module: Any
    device: Device
    built_in: bool

    def function(self, primitive: str) -> Callable[..., Any]:
        module = primitive_module(self.module.__name__, primitive) if self.built_in else self.module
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
    """From its text, since a cached compilation can miss an edit made within the same second."""
    name = f"nnbench_plugin_{path.stem}_{zlib.crc32(bytes(path)):x}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))  # for its helper modules
    linecache.checkcache(str(path))
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def unpickle(path: Path) -> Any:
    """What `nnbench.run` was given. A function offers the primitive that it is named for, or else any."""
    folders, content = pickle.loads(path.read_bytes())
    sys.path += [folder for folder in folders if folder not in sys.path]
    if isinstance(source := pickle.loads(content), ModuleType):
        return source
    name = getattr(source, "__name__", "")
    return SimpleNamespace(**dict.fromkeys([name] if name in all_drivers() else all_drivers(), source))


def load(location: str) -> Any:
    if location in built_in_names():
        return importlib.import_module(f"nnbench.impls.{location}")
    if (path := Path(location)).suffix.lower() == ".cl":
        return importlib.import_module("nnbench.impls.opencl.user_kernel").load(path)
    if path.suffix.lower() in (".py", ".pickle"):
        return (unpickle if path.suffix == ".pickle" else import_file)(path)
    return installed_plug_ins()[location].load()


@lru_cache(maxsize=256)
def open_implementation(location: str, engine: Engine, version: int = 0) -> Implementation:
    """A file is loaded again when its version changes. Raises Unavailable, or whatever a plug-in raises."""
    module = load(location)
    device = module.open_device(engine) if hasattr(module, "open_device") else Device(processor_name())
    return Implementation(module, device, location in built_in_names())
