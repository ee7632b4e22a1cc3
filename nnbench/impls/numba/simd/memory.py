"""Loads and stores, which convert between the stored type and the one that is computed in."""

from functools import partial
from typing import Any

from llvmlite import ir

from nnbench.impls.numba.simd.arithmetic import at_most, first_lanes, keep_first
from nnbench.impls.numba.simd.conversions import convert
from nnbench.impls.numba.simd.host import AVX2, AVX512, X86
from nnbench.impls.numba.simd.tracing import stack, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value, branch, builder, call, constant, llvm_type

PAGE = 4096


def int32(number: int) -> Any:
    return ir.IntType(32)(number)


@traced
def address(pointer: Pointer) -> Value:
    return Value(builder().ptrtoint(pointer.code, ir.IntType(64)), "s64")


@traced
def retyped(pointer: Pointer, element: str) -> Pointer:
    return Pointer(pointer.code, element)


@traced
def pointer_to(location: Operand, element: str) -> Pointer:
    return Pointer(builder().inttoptr(constant(location, "s64").code, ir.IntType(8).as_pointer()), element)


@traced
def load(pointer: Pointer, lanes: int, element: str = "f32") -> Value:
    code = builder().load(pointer.to(llvm_type(pointer.element, lanes)), align=1)
    return convert(Value(code, pointer.element, lanes), element)


def load_in_any_order(pointer: Pointer, lanes: int) -> list[Value]:
    """Two vectors' worth. The even and the odd elements of bf16 become f32 without a shuffle; other types stay."""
    if pointer.element != "bf16":
        return [load(pointer + at, lanes, pointer.element) for at in (0, lanes)]
    pairs = load(retyped(pointer, "s32"), lanes, "s32")
    return [(pairs << 16).view("f32"), (pairs & -0x10000).view("f32")]


@traced
def store(pointer: Pointer, value: Value) -> None:
    stored = convert(value, pointer.element).code
    builder().store(stored, pointer.to(stored.type), align=1)


@traced
def copy_bytes(target: Pointer, source: Pointer, count: Operand) -> None:
    call("memcpy", target.code.type, target.code, source.code, constant(count, "s64").code)


def copy_few(target: Pointer, source: Pointer, count: Operand, most: int) -> None:
    """By the bits of the count. A call of the C library would cost the loop around it its registers."""
    count = at_most(count, most)

    def copy(lanes: int) -> None:
        at = count & -2 * lanes
        store(target + at, load(source + at, lanes, source.element))

    for bit in range(most.bit_length()):
        branch((count & 1 << bit) != 0, partial(copy, 1 << bit))


def has_masks(pointer: Pointer) -> bool:
    return AVX512 or (AVX2 and pointer.size >= 4)


@traced
def load_some(pointer: Pointer, count: Operand, lanes: int, element: str = "f32") -> Value:
    """The first `count` lanes, at least one, are loaded. The rest hold anything, and reading them cannot fault."""

    def through_stack() -> Value:
        spare = stack(pointer.element, lanes)
        copy_few(spare, pointer, count, lanes)
        return load(spare, lanes, pointer.element)

    within_page = (address(pointer) & PAGE - 1) <= PAGE - lanes * pointer.size
    return convert(branch(within_page, lambda: load(pointer, lanes, pointer.element), through_stack), element)


@traced
def load_first(pointer: Pointer, count: Operand, lanes: int, element: str = "f32") -> Value:
    """Lanes from `count` on are 0."""
    return keep_first(load_some(pointer, count, lanes, element), count)


@traced
def store_first(pointer: Pointer, value: Value, count: Operand) -> None:
    """Only the first `count` lanes, which may be more than there are."""
    stored = convert(value, pointer.element)
    if has_masks(pointer):
        mask, target = first_lanes(value.lanes, count), pointer.to(stored.code.type)
        call(f"llvm.masked.store.{stored.suffix}.p0", ir.VoidType(), stored.code, target, int32(1), mask.code)
    else:
        spare = stack(pointer.element, value.lanes)
        store(spare, stored)
        copy_few(pointer, spare, count, value.lanes)


@traced
def stream(pointer: Pointer, value: Value) -> None:
    """A store that passes the caches by. The pointer is aligned to the vector, and `finish_streams` must follow."""
    stored = convert(value, pointer.element)
    instruction = builder().store(stored.code, pointer.to(stored.code.type), align=stored.lanes * pointer.size)
    instruction.set_metadata("nontemporal", builder().module.add_metadata([int32(1)]))


@traced
def finish_streams() -> None:
    if X86:
        call("llvm.x86.sse.sfence", ir.VoidType())


@traced
def prefetch(pointer: Pointer, writing: bool = False, level: int = 1) -> None:
    """Into the cache of that level. Any address will do."""
    call("llvm.prefetch.p0", ir.VoidType(), pointer.code, int32(int(writing)), int32(4 - level), int32(1))


class Variable:
    """A Value that a loop at run time may change. LLVM keeps it in a register."""

    def __init__(self, value: Value) -> None:
        self.place, self.lanes = stack(value.element, value.lanes), value.lanes
        self.set(value)

    def get(self) -> Value:
        return load(self.place, self.lanes, self.place.element)

    def set(self, value: Value) -> None:
        store(self.place, value)
