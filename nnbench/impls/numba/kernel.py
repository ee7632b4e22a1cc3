"""Binds a kernel to its arguments.

A kernel is a function of its arguments and two integers. The thread pool passes it a task and a thread; a kernel that
another one calls may give them other meanings.

The arguments are a NamedTuple of ints, floats (which become f32), Pointers and Constants. A kernel is compiled for the
Pointers' element types and the Constants' values. All else is read at run time, from a struct of 8 bytes a field.
"""

import ctypes
import struct
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from nnbench.impls.numba.compiler import Kernel, compiled
from nnbench.impls.numba.simd.tracing import ArgsType, traced
from nnbench.impls.numba.simd.values import BITS, Operand, Pointer, builder, constant
from nnbench.tensors.arrays import location_of
from nnbench.tensors.tensor import Tensor, aligned_bytes

NUMPY_TYPES = {"f32": np.float32, "f64": np.float64, "s32": np.int32, "s64": np.int64, "u8": np.uint8}


def data_of(tensor: Tensor) -> Pointer:
    return Pointer(tensor.data, tensor.type)


def table(values: Any, element: str = "s64") -> Pointer:
    """Copy numbers into a row-major array for a kernel."""
    array = np.array(values, NUMPY_TYPES[element], order="C")
    return Pointer(array, element, location_of(array))


def zeros(count: int, element: str = "f32") -> Pointer:
    """Allocate zeros that are aligned to a cache line."""
    block = aligned_bytes(count * BITS[element] // 8)
    block.fill(0)
    return Pointer(block, element)


class BoundKernel(NamedTuple):
    """A compiled kernel with its arguments. The thread pool runs it for each task in range(tasks)."""

    function: int  # its address
    packed_args: Any  # the struct that it reads
    tasks: int
    kept_alive: Any  # all that the struct holds addresses of

    @property
    def addresses(self) -> tuple[int, int]:
        """Those of the function and of its arguments."""
        return self.function, ctypes.addressof(self.packed_args)

    def keeping(self, *objects: object) -> "BoundKernel":
        """Also keep objects alive whose addresses the arguments hold as plain numbers."""
        return BoundKernel(self.function, self.packed_args, self.tasks, (self.kept_alive, objects))


class Signature:
    """Which of a kernel's arguments are of which kind. A problem may bind hundreds, so this is worked out once."""

    def __init__(self, kernel: Kernel, args_class: type) -> None:
        self.kernel = kernel
        self.names = list(args_class.__annotations__)
        hints = list(args_class.__annotations__.values())
        self.constants = [index for index, hint in enumerate(hints) if hasattr(hint, "__metadata__")]
        self.pointers = [index for index, hint in enumerate(hints) if hint is Pointer]
        self.floats = [index for index, hint in enumerate(hints) if hint is float]
        self.format = struct.Struct("".join("f4x" if hint is float else "q" for hint in hints))
        self.struct_type = ctypes.c_int64 * len(hints)
        self.function_address = cache(self.compile)

    def compile(self, *specialisation: Any) -> int:
        """Take the Constants' values and then the Pointers' element types, and return the function's address."""
        kinds = [("scalar", "f32" if index in self.floats else "s64") for index in range(len(self.names))]
        for index, detail in zip(self.constants + self.pointers, specialisation, strict=True):
            kinds[index] = ("pointer" if index in self.pointers else "constant", detail)
        fields = tuple((name, *kind) for name, kind in zip(self.names, kinds, strict=True))
        return int(compiled(self.kernel, ArgsType(fields)).address)


signature_of = cache(Signature)


def bind(kernel: Kernel, args: tuple[Any, ...], tasks: int = 1) -> BoundKernel:
    """Pack the arguments, and compile the kernel for them unless that has been done."""
    signature = signature_of(kernel, type(args))
    words = list(args)
    specialisation = []
    for index in signature.constants:
        specialisation.append(args[index])
        words[index] = 0
    for index in signature.pointers:
        pointer = args[index]
        specialisation.append(pointer.element)
        words[index] = pointer.location or pointer.host_address  # the first is quicker, and a problem has thousands
    for index in signature.floats:
        words[index] = np.float32(args[index])  # this overflows to infinity, where `struct` would raise an error
    packed_args = signature.struct_type()
    signature.format.pack_into(packed_args, 0, *words)
    return BoundKernel(signature.function_address(*specialisation), packed_args, tasks, args)


@traced
def call_kernel(function: Operand, args: Operand, first: Operand, second: Operand) -> None:
    """Call a bound kernel from another, given its two `addresses` and its two integers."""
    address, *arguments = (constant(value, "s64").code for value in (function, args, first, second))
    function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder().call(builder().inttoptr(address, function_type.as_pointer()), arguments)
