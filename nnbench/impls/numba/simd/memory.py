"""Loads and stores. They convert between the stored element type and the one that is computed in."""

from functools import partial
from typing import Any

from llvmlite import ir

from nnbench.impls.numba.simd.arithmetic import align_down, at_most, mask_tail, prefix_mask
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.conversions import convert, even_bf16, odd_bf16
from nnbench.impls.numba.simd.host import AVX2, AVX512, CACHE_LINE, PAGE, X86
from nnbench.impls.numba.simd.tracing import stack_array, traced
from nnbench.impls.numba.simd.values import (
    BYTE_POINTER,
    INT32,
    Operand,
    Pointer,
    Value,
    builder,
    call,
    constant,
    llvm_type,
)

SPREAD_PAGES = 8
PREFETCH_BYTES = 6 << 10  # how far ahead a stream from memory is best prefetched
MAX_MEMCPY_BYTES = 256 << 10  # for more than L2 holds, the C library takes a way that is slower in L3


@traced
def address_of(pointer: Pointer) -> Value:
    return Value(builder().ptrtoint(pointer.code, ir.IntType(64)), "s64")


@traced
def pointer_to(address: Operand, element: str) -> Pointer:
    return Pointer(builder().inttoptr(constant(address, "s64").code, BYTE_POINTER), element)


@traced
def reinterpret(pointer: Pointer, element: str) -> Pointer:
    return Pointer(pointer.code, element)


@traced
def load(pointer: Pointer, lanes: int, element: str = "f32") -> Value:
    """Load a vector from any address, and convert it to `element`."""
    code = builder().load(pointer.typed(llvm_type(pointer.element, lanes)), align=1)
    return convert(Value(code, pointer.element, lanes), element)


@traced
def store(pointer: Pointer, value: Value) -> None:
    """Convert a vector to the pointer's element type, and store it at any address."""
    stored = convert(value, pointer.element).code
    builder().store(stored, pointer.typed(stored.type), align=1)


class VolatileLoad(ir.LoadInstr):
    """LLVM's `load volatile`, which llvmlite lacks."""

    def descr(self, text: list[str]) -> None:
        super().descr(text)
        text[-1] = text[-1].replace("load", "load volatile", 1)


def reload(pointer: Pointer, lanes: int) -> Value:
    """Load a vector for one use. LLVM does not merge it with an equal load, so it need not hold a register."""
    value = load(pointer, lanes, pointer.element)
    value.code.__class__ = VolatileLoad
    return value


def load_two_unordered(pointer: Pointer, lanes: int) -> list[Value]:
    """Load two vectors whose lanes may be in any order. bf16 is widened to f32 without a shuffle; other types stay."""
    if pointer.element != "bf16":
        return [load(pointer + offset, lanes, pointer.element) for offset in (0, lanes)]
    pairs = load(reinterpret(pointer, "s32"), lanes, "s32")
    return [even_bf16(pairs), odd_bf16(pairs)]


@traced
def memcpy(target: Pointer, source: Pointer, byte_count: Operand) -> None:
    call("memcpy", target.code.type, target.code, source.code, constant(byte_count, "s64").code)


def copy_short(target: Pointer, source: Pointer, count: Operand, limit: int) -> None:
    """Copy min(count, limit) elements, with one move for each set bit of that number.

    A call of memcpy would make the loop around it spill its vector registers.
    """
    count = at_most(count, limit)

    def move(lanes: int) -> None:
        offset = align_down(count, 2 * lanes)
        store(target + offset, load(source + offset, lanes, source.element))

    for bit in range(limit.bit_length()):
        lanes = 1 << bit
        branch((count & lanes) != 0, partial(move, lanes))


@traced
def load_partial(pointer: Pointer, count: Operand, lanes: int, element: str = "f32") -> Value:
    """Load the first `count` lanes, which must be one at least. The others are undefined.

    A whole vector is loaded unless it would cross into the next page, so the load cannot fault.
    """

    def whole_vector() -> Value:
        return load(pointer, lanes, pointer.element)

    def through_stack() -> Value:
        buffer = stack_array(pointer.element, lanes)
        copy_short(buffer, pointer, count, lanes)
        return load(buffer, lanes, pointer.element)

    within_page = (address_of(pointer) & (PAGE - 1)) <= PAGE - lanes * pointer.itemsize
    return convert(branch(within_page, whole_vector, through_stack), element)


@traced
def load_masked(pointer: Pointer, count: Operand, lanes: int) -> Value:
    """Load the first `count` lanes, which must be one at least. The others are 0."""
    return mask_tail(load_partial(pointer, count, lanes), count)


@traced
def store_masked(pointer: Pointer, value: Value, count: Operand) -> None:
    """Store only the first `count` lanes. The count may exceed the lanes."""
    stored = convert(value, pointer.element)
    has_instruction = AVX512 or (AVX2 and pointer.itemsize >= 4)
    if has_instruction:
        mask = prefix_mask(value.lanes, count)
        target = pointer.typed(stored.code.type)
        alignment = INT32(1)
        call(f"llvm.masked.store.{stored.suffix}.p0", ir.VoidType(), stored.code, target, alignment, mask.code)
    else:
        buffer = stack_array(pointer.element, value.lanes)
        store(buffer, stored)
        copy_short(pointer, buffer, count, value.lanes)


@traced
def store_nontemporal(pointer: Pointer, value: Value) -> None:
    """Store past the caches. The pointer must be aligned to the vector, and `store_fence` must follow."""
    stored = convert(value, pointer.element)
    instruction = builder().store(stored.code, pointer.typed(stored.code.type), align=stored.lanes * pointer.itemsize)
    instruction.set_metadata("nontemporal", builder().module.add_metadata([INT32(1)]))


@traced
def copy_nontemporal(target: Pointer, source: Pointer, count: Any, ahead: int = 0) -> None:
    """Copy past the caches. Only whole cache lines can bypass them, so the head and the tail take plain stores.

    With `ahead`, the source is prefetched by so many bytes.
    """

    def copy_line(offset: Value) -> None:
        store_nontemporal(target + offset, load(source + offset, lanes, source.element))
        if ahead:
            prefetch(source + offset + ahead // source.itemsize)

    def copy_part(start: Operand, length: Value) -> None:
        branch(length > 0, lambda: copy_short(target + start, source + start, length, lanes))

    lanes = CACHE_LINE // target.itemsize
    head = at_most((-address_of(target) & (CACHE_LINE - 1)) // target.itemsize, count)
    tail = head + align_down(count - head, lanes)
    copy_part(0, head)
    for_range(head, tail, lanes, copy_line)
    copy_part(tail, count - tail)


@traced
def store_fence() -> None:
    """Order all non-temporal stores before the stores that follow."""
    if X86:
        call("llvm.x86.sse.sfence", ir.VoidType())


@traced
def prefetch(pointer: Pointer, level: int = 1) -> None:
    """Prefetch a cache line into L1 or L2. An invalid address does no harm."""
    for_reading = INT32(0)
    locality = INT32(4 - level)
    data_cache = INT32(1)
    call("llvm.prefetch.p0", ir.VoidType(), pointer.code, for_reading, locality, data_cache)


def prefetch_next_pages(pointer: Pointer) -> None:
    """Called for each line of a long stream, this prefetches the next SPREAD_PAGES pages side by side.

    Memory delivers several streams faster than one.
    """
    address = address_of(pointer)
    pages = SPREAD_PAGES * PAGE
    line = (address & (pages - 1)) // CACHE_LINE
    within = (line & (SPREAD_PAGES - 1)) * PAGE + line // SPREAD_PAGES * CACHE_LINE
    prefetch(pointer_to((address & -pages) + pages + within, "u8"), level=2)


class Variable:
    """A mutable Value, which carries state through `for_range`. LLVM promotes its stack slot to registers."""

    def __init__(self, value: Value) -> None:
        self.slot = stack_array(value.element, value.lanes)
        self.lanes = value.lanes
        self.set(value)

    def get(self) -> Value:
        return load(self.slot, self.lanes, self.slot.element)

    def set(self, value: Value) -> None:
        store(self.slot, value)
