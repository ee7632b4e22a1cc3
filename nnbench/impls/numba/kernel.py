"""A kernel is a function of a plan, a task's number and a thread's number. It is compiled per class of plan.

A plan is a NamedTuple of ints, floats (which become f32), Pointers and Constants. Its class is the Pointers' element
types and the Constants' values; everything else is read at run time.
"""

import hashlib
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

from nnbench.impls.numba.simd.tracing import PlanType, traced
from nnbench.impls.numba.simd.values import BITS, Operand, Pointer, builder, constant
from nnbench.paths import cache_folder
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensor, aligned_bytes

Kernel = Callable[[Any, int, int], None]
OPTIONS = {"error_model": "numpy", "_nrt": False}
NUMPY_TYPES = {"f32": np.float32, "f64": np.float64, "s32": np.int32, "s64": np.int64, "u8": np.uint8}

# For a kernel's helpers that have loops of their own.
subroutine = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)


def data_of(tensor: Tensor) -> Pointer:
    return Pointer(tensor.data, tensor.type)


def table(values: Any, element: str = "s64") -> Pointer:
    return Pointer(np.ascontiguousarray(values, NUMPY_TYPES[element]), element)


def zeros(count: int, element: str = "f32") -> Pointer:
    """Aligned to a cache line."""
    block = aligned_bytes(count * BITS[element] // 8)
    block.fill(0)
    return Pointer(block, element)


@cache
def compiled_folder() -> Path:
    """Numba's cache misses edits in other files, so the folder is named for all of the sources."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return cache_folder() / "numba" / hashlib.sha256(sources).hexdigest()[:16]


@cache
def compiled(kernel: Kernel, plan_type: PlanType) -> Any:
    # A name for each class gives it cache files of its own, which two processes can then write without harm.
    variant = FunctionType(kernel.__code__, kernel.__globals__)
    variant.__qualname__ = f"{kernel.__name__}_{hashlib.sha256(plan_type.name.encode()).hexdigest()[:16]}"
    signature = numba.void(plan_type, numba.int64, numba.int64)
    # The vectors are explicit, so LLVM's search for more would only cost compile time.
    wanted = {"CACHE_DIR": str(compiled_folder()), "LOOP_VECTORIZE": 0}
    before = {name: getattr(numba.config, name) for name in wanted}
    vars(numba.config).update(wanted)
    try:
        with suppress(Exception):  # a cache that is damaged or cannot be written only costs time
            compiled_folder().mkdir(parents=True, exist_ok=True)
            return numba.cfunc(signature, cache=True, **OPTIONS)(variant)
        for path in compiled_folder().glob(f"*/*{variant.__qualname__}*"):
            with suppress(OSError):
                path.unlink()
        return numba.cfunc(signature, **OPTIONS)(variant)
    finally:
        vars(numba.config).update(before)


@cache
def field_kinds(plan_class: type) -> list[tuple[str, str, str]]:
    def kind(annotation: Any) -> tuple[str, str]:
        if hasattr(annotation, "__metadata__"):
            return "constant", ""
        return ("pointer", "") if annotation is Pointer else ("scalar", "f32" if annotation is float else "s64")

    return [(name, *kind(annotation)) for name, annotation in plan_class.__annotations__.items()]


plan_type_of = cache(PlanType)


class Step(NamedTuple):
    """A kernel, bound to its plan, to be run for tasks 0 to `tasks` - 1."""

    function: int
    fields: Array
    tasks: int
    plan: Any  # keeps the arrays alive

    @property
    def addresses(self) -> tuple[int, int]:
        return self.function, self.fields.ctypes.data


def bind(kernel: Kernel, plan: tuple[Any, ...], tasks: int = 1) -> Step:
    fields, words = [], []
    for (name, kind, element), value in zip(field_kinds(type(plan)), plan, strict=True):
        fields.append((name, kind, value if kind == "constant" else element or value.element))
        if element == "f32":
            words.append(struct.pack("f4x", np.float32(value)))
        else:
            words.append(struct.pack("q", value.code.ctypes.data if kind == "pointer" else value if element else 0))
    function = compiled(kernel, plan_type_of(tuple(fields))).address
    return Step(function, np.frombuffer(b"".join(words), np.int64), tasks, plan)


@traced
def call_kernel(function: Operand, plan: Operand, first: Operand, second: Operand) -> None:
    """Run a bound kernel by its `addresses`."""
    target, *arguments = (constant(value, "s64").code for value in (function, plan, first, second))
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder().call(builder().inttoptr(target, signature.as_pointer()), arguments)
