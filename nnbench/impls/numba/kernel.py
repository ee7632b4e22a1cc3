"""A kernel is a function of a plan, a task's number and a thread's number. It is compiled per class of plan.

A plan is a NamedTuple of ints, floats (which become f32), Pointers and Constants. Its class is the Pointers' element
types and the Constants' values; everything else is read at run time.
"""

import ctypes
import hashlib
import pickle
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_name
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.serialize import dumps

from nnbench.impls.numba.simd.host import FEATURES
from nnbench.impls.numba.simd.tracing import PlanType, traced
from nnbench.impls.numba.simd.values import BITS, Operand, Pointer, builder, constant
from nnbench.paths import cache_folder
from nnbench.tensors.arrays import location_of
from nnbench.tensors.tensor import Tensor, aligned_bytes

Kernel = Callable[[Any, int, int], None]
OPTIONS = {"error_model": "numpy", "_nrt": False}
NUMPY_TYPES = {"f32": np.float32, "f64": np.float64, "s32": np.int32, "s64": np.int64, "u8": np.uint8}

# For a kernel's helpers that have loops of their own.
subroutine = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)


def data_of(tensor: Tensor) -> Pointer:
    return Pointer(tensor.data, tensor.type)


def table(values: Any, element: str = "s64") -> Pointer:
    array = np.array(values, NUMPY_TYPES[element], order="C")
    return Pointer(array, element, location_of(array))


def zeros(count: int, element: str = "f32") -> Pointer:
    """Aligned to a cache line."""
    block = aligned_bytes(count * BITS[element] // 8)
    block.fill(0)
    return Pointer(block, element)


@cache
def compiled_folder() -> Path:
    """The folder is named for all that the compiled code depends on.

    Numba's cache misses edits in other files. It also numbers the entries of a function as they come, so two kinds
    of CPU that share a home folder could write the same file at once, and one would then load the other's code.
    """
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    target = f"{numba.__version__} {numba.config.CPU_NAME or get_host_cpu_name()} {sorted(FEATURES)}"
    return cache_folder() / "numba" / hashlib.sha256(sources + target.encode()).hexdigest()[:16]


class CheckedCacheFile:
    """Wraps Numba's cache file, and keeps a checksum with each entry, since damaged machine code would still load."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def save(self, key: Any, entry: Any) -> None:
        content = dumps(entry)
        self.file.save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        """Returns None for a miss, after which Numba compiles the kernel and replaces the entry."""
        checksum, content = self.file.load(key) or (None, b"")
        return pickle.loads(content) if zlib.crc32(content) == checksum else None


class QuickCache(FunctionCache):
    """Numba's own first imports all that it can compile, for a seventh of a second. A miss does that anyway."""

    def __init__(self, function: Kernel) -> None:
        super().__init__(function)
        self._cache_file: Any = CheckedCacheFile(self._cache_file)

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self._load_overload(signature, context)


def native(function: Kernel, plan_type: PlanType, cached: bool) -> Any:
    result: Any = CFunc(function, ((plan_type, numba.int64, numba.int64), numba.void), {}, OPTIONS)
    if cached:
        result._cache = QuickCache(function)
    result.compile()
    return result


@cache
def compiled(kernel: Kernel, plan_type: PlanType) -> Any:
    # A name for each class gives it cache files of its own, which two processes can then write without harm.
    variant = FunctionType(kernel.__code__, kernel.__globals__)
    variant.__qualname__ = f"{kernel.__name__}_{hashlib.sha256(plan_type.name.encode()).hexdigest()[:16]}"
    # The vectors are explicit, so LLVM's search for more would only cost compile time.
    wanted = {"CACHE_DIR": str(compiled_folder()), "LOOP_VECTORIZE": 0}
    before = {name: getattr(numba.config, name) for name in wanted}
    vars(numba.config).update(wanted)
    try:
        with suppress(Exception):  # a cache that is damaged or cannot be written only costs time
            compiled_folder().mkdir(parents=True, exist_ok=True)
            return native(variant, plan_type, cached=True)
        for path in compiled_folder().glob(f"*/*{variant.__qualname__}*"):
            with suppress(OSError):
                path.unlink()
        return native(variant, plan_type, cached=False)
    finally:
        vars(numba.config).update(before)


class Step(NamedTuple):
    """A kernel, bound to its plan, to be run for tasks 0 to `tasks` - 1."""

    function: int
    fields: Any
    tasks: int
    plan: Any  # keeps the arrays alive

    @property
    def addresses(self) -> tuple[int, int]:
        return self.function, ctypes.addressof(self.fields)


class Form:
    """How a kernel's plans lie in memory. A problem may bind hundreds, so this is worked out once."""

    def __init__(self, kernel: Kernel, plan_class: type) -> None:
        self.names, hints = zip(*plan_class.__annotations__.items(), strict=True)
        self.constants = [place for place, hint in enumerate(hints) if hasattr(hint, "__metadata__")]
        self.pointers = [place for place, hint in enumerate(hints) if hint is Pointer]
        self.floats = [place for place, hint in enumerate(hints) if hint is float]
        self.layout = struct.Struct("".join("f4x" if hint is float else "q" for hint in hints))
        self.memory = ctypes.c_int64 * len(hints)
        self.function = cache(lambda *details: compiled(kernel, self.plan_type(details)).address)

    def plan_type(self, details: tuple[Any, ...]) -> PlanType:
        """From the Constants' values, followed by the Pointers' elements."""
        kinds = dict.fromkeys(self.floats, ("scalar", "f32"))
        for place, detail in zip(self.constants + self.pointers, details, strict=True):
            kinds[place] = "pointer" if place in self.pointers else "constant", detail
        return PlanType(tuple((name, *kinds.get(place, ("scalar", "s64"))) for place, name in enumerate(self.names)))


form_of = cache(Form)


def bind(kernel: Kernel, plan: tuple[Any, ...], tasks: int = 1) -> Step:
    form, words, details = form_of(kernel, type(plan)), list(plan), []
    for place in form.constants:
        details.append(words[place])
        words[place] = 0
    for place in form.pointers:
        pointer = words[place]
        details.append(pointer.element)
        words[place] = pointer.location or pointer.code.ctypes.data
    for place in form.floats:
        words[place] = np.float32(words[place])
    fields = form.memory()
    form.layout.pack_into(fields, 0, *words)
    return Step(form.function(*details), fields, tasks, plan)


@traced
def call_kernel(function: Operand, plan: Operand, first: Operand, second: Operand) -> None:
    """Run a bound kernel by its `addresses`."""
    target, *arguments = (constant(value, "s64").code for value in (function, plan, first, second))
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder().call(builder().inttoptr(target, signature.as_pointer()), arguments)
