"""What threads need to meet: sequentially consistent operations on an s64, and ways to wait."""

from typing import Any

from llvmlite import ir

from nnbench.impls.numba.simd.host import X86
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value, branch, builder, call, constant

WORD = ir.IntType(64)
SPINS_PER_YIELD = 256


@traced
def atomic_load(pointer: Pointer) -> Any:
    return Value(builder().load_atomic(pointer.to(WORD), "seq_cst", 8), "s64")


@traced
def atomic(operation: str, pointer: Pointer, operand: Operand) -> Value:
    """LLVM's `add`, `xchg`, `max` and the like. Gives the value from before."""
    return Value(builder().atomic_rmw(operation, pointer.to(WORD), constant(operand, "s64").code, "seq_cst"), "s64")


@traced
def publish(pointer: Pointer, value: Operand) -> None:
    """A store that is seen after all earlier ones. The thread does not wait for it."""
    builder().store_atomic(constant(value, "s64").code, pointer.to(WORD), "release", 8)


@traced
def relax(spins: Operand) -> None:
    """One turn of a waiting loop. Now and then it offers the core to whoever is being waited for."""

    def pause() -> None:
        if X86:
            call("llvm.x86.sse2.pause", ir.VoidType())

    def give_way() -> None:
        call("sched_yield", ir.IntType(32))

    branch((constant(spins, "s64") & SPINS_PER_YIELD - 1) == SPINS_PER_YIELD - 1, give_way, pause)
