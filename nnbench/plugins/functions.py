"""Makes a plain plug-in of a module that has functions decorated with `nnbench.kernel`."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from nnbench.drivers import primitive_names
from nnbench.drivers.base import Problem
from nnbench.errors import Unavailable
from nnbench.plugin import Call, Device, Engine, KernelFunction
from nnbench.plugins.supports import read_supports

if TYPE_CHECKING:
    from nnbench.tensors.tensor import Tensors

ARRAYS_PACKAGE = "nnbench.impls._arrays"
PLAIN = "plain functions"  # beside the names of the array libraries


class Devices:
    """Each array library opens the engine's device for itself, and so do a module's plain functions."""

    def __init__(self, module: Any, functions: Mapping[str, Any]) -> None:
        self.module = module
        users = [function.arrays if isinstance(function, KernelFunction) else PLAIN for function in functions.values()]
        if hasattr(module, "open_device"):
            users.insert(0, PLAIN)  # the first user's device is the one that a record names
        self.users = dict.fromkeys(users)
        self.opened: dict[str, Device] = {}

    def open(self, engine: Engine) -> Device:
        from nnbench.plugins.local import open_device, plain_device  # they load NumPy

        for user in self.users:
            module = self.module if user == PLAIN else importlib.import_module(f"{ARRAYS_PACKAGE}.{user}")
            self.opened[user] = open_device(module, engine)
        devices = [plain_device(device) for device in self.opened.values()]
        if len({device.kind for device in devices}) > 1:
            places = ", ".join(f"{user} on the {device.kind}" for user, device in self.opened.items())
            raise Unavailable(f"a plug-in runs on one device, but this has {places}")
        versions = {name: version for device in devices for name, version in device.versions.items()}
        return replace(devices[0], versions=versions)

    def preparing(self, function: Any) -> Callable[..., Any]:
        """Return a plain plug-in's function, which gives `function` its own device."""

        def prepare(problem: Problem, tensors: "Tensors", _: Device) -> Call | Callable[[], object]:
            if isinstance(function, KernelFunction):
                function_call = importlib.import_module(f"{ARRAYS_PACKAGE}.autograd").function_call
                call: Call = function_call(function.function, problem, tensors, self.opened[function.arrays])
                return call
            device = (self.opened[PLAIN],) if hasattr(self.module, "open_device") else ()
            run: Callable[[], object] = function(problem, tensors, *device)
            return run

        vars(prepare)["allow"] = getattr(function, "allow", "")
        return prepare


def with_kernel_functions(module: Any) -> Any:
    """Return the module itself if it has no decorated function."""
    functions = {name: getattr(module, name) for name in primitive_names() if callable(getattr(module, name, None))}
    kernels = {name: function for name, function in functions.items() if isinstance(function, KernelFunction)}
    if not kernels:
        return module
    stated = getattr(module, "supports", None)
    supports = dict(stated) if isinstance(stated, Mapping) else {}
    for name, kernel in kernels.items():
        supports[name] = read_supports(name, kernel.supports or supports.get(name, {}), allow_list=True)
    devices = Devices(module, functions)
    attributes = {name: devices.preparing(function) for name, function in functions.items()}
    additions = {"supports": supports, "open_device": devices.open, "compiles_in_first_call": True}
    return SimpleNamespace(**vars(module) | attributes | additions)


def fitting_primitives(kernel: KernelFunction) -> list[str]:
    """Return those that a function may mean where its name does not tell, which are those that its `supports` fits."""
    fitting = []
    misfits = []
    for primitive in primitive_names():
        try:
            read_supports(primitive, kernel.supports)
            fitting.append(primitive)
        except Unavailable as misfit:
            misfits.append(str(misfit))
    if not fitting:
        raise Unavailable("; ".join(misfits))
    return fitting
