"""Atomic operations on an s64, and spin waiting. They are sequentially consistent, except for `store_release`."""

from typing import Any

from llvmlite import ir

from nnbench.impls.numba.simd.control import branch
from nnbench.impls.numba.simd.host import X86
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import INT32, Operand, Pointer, Value, builder, call, constant

WORD = ir.IntType(64)
SPINS_PER_YIELD = 256  # a power of two


@traced
def atomic_load(pointer: Pointer) -> Any:
    return Value(builder().load_atomic(pointer.typed(WORD), "seq_cst", align=8), "s64")


@traced
def atomic_rmw(operation: str, pointer: Pointer, operand: Operand) -> Value:
    """Apply one of LLVM's read-modify-write operations, such as add, xchg or max. Return the old value."""
    old = builder().atomic_rmw(operation, pointer.typed(WORD), constant(operand, "s64").code, "seq_cst")
    return Value(old, "s64")


@traced
def store_release(pointer: Pointer, value: Operand) -> None:
    """Store a value that other threads see only after all earlier stores. This thread does not wait for it."""
    builder().store_atomic(constant(value, "s64").code, pointer.typed(WORD), "release", align=8)


@traced
def spin_once(spins: Operand) -> None:
    """Pause in a loop that has spun so many times. Now and then, yield the core to the thread being waited for."""

    def pause() -> None:
        if X86:
            call("llvm.x86.sse2.pause", ir.VoidType())

    def yield_core() -> None:
        call("sched_yield", INT32)

    last = SPINS_PER_YIELD - 1
    branch((constant(spins, "s64") & last) == last, yield_core, pause)
