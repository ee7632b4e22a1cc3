"""Turns what --impl names into a module, or into an object that has a module's attributes."""

import importlib
import importlib.util
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from nnbench.drivers import primitive_names, use_primitive_files
from nnbench.plugin import KernelFunction
from nnbench.plugins.functions import fitting_primitives, with_kernel_functions
from nnbench.settings import Impl, installed_plug_ins

# A function that serves every primitive may be older than these, so its name has to mention them.
ONLY_BY_NAME = ("gru", "elman")


class NeighbourFinder:
    """Modules beside a plug-in go before installed ones, as for a script. Otherwise an older copy might be checked.

    The plug-in itself is left out, so that one named torch.py can import torch.
    """

    def __init__(self, plug_in: Path) -> None:
        self.plug_in = plug_in

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if path is not None or name == self.plug_in.stem or name in sys.stdlib_module_names:
            return None
        spec = PathFinder.find_spec(name, [str(self.plug_in.parent)])
        is_plain_folder = spec is not None and spec.loader is None
        return None if is_plain_folder else spec


def module_name(path: Path) -> str:
    """The name under which a process that the plug-in spawns can import it, unless that is another module's."""
    spec = importlib.util.find_spec(path.stem) if path.stem.isidentifier() and path.stem != "__main__" else None
    is_own = spec is not None and spec.origin is not None and Path(spec.origin).absolute() == path
    return path.stem if is_own else f"nnbench_plugin_{path.stem}"


def load_python(path: Path) -> ModuleType:
    sys.meta_path.insert(0, NeighbourFinder(path))
    sys.path.append(str(path.parent))
    module = ModuleType(module_name(path))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def load_pickled(path: Path) -> Any:
    """Loads what `nnbench.run` was given. A function offers the primitive that it is named for, or else any."""
    folders, content = pickle.loads(path.read_bytes())
    sys.path[:] = dict.fromkeys([*folders, *sys.path])  # it imports what its caller would
    source = pickle.loads(content)
    if isinstance(source, ModuleType):
        return source
    name = getattr(source, "__name__", "")
    if name in primitive_names():
        return SimpleNamespace(**{name: source})
    fitting = fitting_primitives(source) if isinstance(source, KernelFunction) else primitive_names()
    primitives = [primitive for primitive in fitting if primitive not in ONLY_BY_NAME or primitive in name.lower()]
    return SimpleNamespace(**dict.fromkeys(primitives, source))


def load_opencl(path: Path) -> Any:
    return importlib.import_module("nnbench.impls.opencl.user_kernel").load(path)


LOADERS: dict[str, Callable[[Path], Any]] = {".py": load_python, ".pickle": load_pickled, ".cl": load_opencl}


def load_compiled(impl: Impl) -> Any:
    with suppress(OSError):  # a cluster's worker may have no such folder
        os.chdir(impl.working_folder)
    path = Path(impl.path)
    variables = dict(impl.build_variables)
    if impl.is_program:
        return importlib.import_module("nnbench.impls._sources.c").load(path, variables, impl.allow)
    return importlib.import_module("nnbench.impls._sources.cuda").load(path, variables)


def load(impl: Impl) -> Any:
    use_primitive_files(impl.primitives)
    if impl.working_folder:
        return load_compiled(impl)
    if impl.path:
        path = Path(impl.path)
        return with_kernel_functions(LOADERS[path.suffix.lower()](path))
    if impl.role == "plug-in":
        return with_kernel_functions(installed_plug_ins()[impl.source].load())
    return importlib.import_module(f"nnbench.impls.{impl.source}")
