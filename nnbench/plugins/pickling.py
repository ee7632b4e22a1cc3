"""Sends a function or a module from the caller of `nnbench.run` to a plug-in's process."""

import inspect
import io
import linecache
import pkgutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import cloudpickle

from nnbench.errors import UsageError

TRITON_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def rebuild_triton_kernel(kind: type, function: Any, lines: list[str], options: dict[str, Any]) -> Any:
    """Triton compiles from the source text, which a notebook's cell or another machine has no file for."""
    filename = function.__code__.co_filename
    linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
    return kind(function, **options)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A Triton kernel holds a lock and its compiled code, so it is made anew from its Python function."""
        triton_jit = sys.modules.get("triton.runtime.jit")
        if triton_jit and isinstance(value, triton_jit.JITFunction):
            lines = linecache.getlines(value.fn.__code__.co_filename)
            options = {name: getattr(value, name) for name in TRITON_OPTIONS}
            return rebuild_triton_kernel, (type(value), value.fn, lines, options)
        if isinstance(value, ContextVar):  # a function under @np.errstate refers to one of NumPy's
            for module_name, module in list(sys.modules.items()):
                for name, member in getattr(module, "__dict__", {}).items():
                    if member is value and module_name not in cloudpickle.list_registry_pickle_by_value():
                        return pkgutil.resolve_name, (f"{module_name}:{name}",)
        return super().reducer_override(value)


def pickled(source: ModuleType | Callable[..., Any]) -> bytes:
    """A package's module goes by name. The rest goes as it is now, since a test or a notebook may have changed it."""
    home = None if isinstance(source, ModuleType) and source.__package__ else inspect.getmodule(source)
    content = io.BytesIO()
    with ExitStack() as stack:
        if home and home.__name__ in sys.modules and home.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(home)
            stack.callback(cloudpickle.unregister_pickle_by_value, home)
        try:
            Pickler(content).dump(source)
        except Exception as error:
            remedy = "create such objects inside the function, or pass the module or file that holds it"
            raise UsageError(f"{source!r} cannot be sent to the worker process ({error}); {remedy}") from None
    return cloudpickle.dumps((sys.path, content.getvalue()))  # type: ignore[no-any-return]
