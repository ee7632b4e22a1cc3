"""Chooses lanes: by a vector of indices, by a mask from a table, or by a shift across two vectors."""

import numpy as np
from llvmlite import binding, ir

from nnbench.impls.numba.simd.arithmetic import select, splat
from nnbench.impls.numba.simd.conversions import convert
from nnbench.impls.numba.simd.host import AVX2, AVX512, LANES
from nnbench.impls.numba.simd.memory import load, reinterpret
from nnbench.impls.numba.simd.shuffles import concatenate, split
from nnbench.impls.numba.simd.values import INT32, Pointer, Value, builder, call, llvm_type
from nnbench.tensors.arrays import Array

MASK_BITS = 1 if AVX512 else 32  # for each lane, in a table of masks


def permute(register: Value, indices: Value) -> Value:
    """Select from LANES lanes of 32 bits. The indices are s32, and count modulo LANES."""
    if indices.lanes > LANES:
        return concatenate([permute(register, part) for part in split(indices, LANES)])
    if AVX2:
        name = "llvm.x86.avx512.permvar.sf.512" if AVX512 else "llvm.x86.avx2.permps"
        floats = register.bitcast("f32")
        return floats.wrap(call(name, floats.code.type, floats.code, indices.code)).bitcast(register.element)
    result = register.code
    for lane in range(LANES):
        index = indices.shuffle([lane]) & (LANES - 1)
        result = builder().insert_element(result, builder().extract_element(register.code, index.code), INT32(lane))
    return register.wrap(result)


def mask_bytes(masks: Array) -> Array:
    """On the host, turn booleans into the bytes of a table. The last axis is the lanes, a multiple of 8."""
    if AVX512:
        return np.packbits(masks, axis=-1, bitorder="little")
    return (-masks.astype(np.int32)).view(np.uint8)


def register_mask(mask: Pointer, first_lane: int) -> Value:
    """Load a register's part of a mask."""
    if not AVX512:
        return load(reinterpret(mask, "s32") + first_lane, LANES, "s32") < 0  # type: ignore[no-any-return]
    return Value(builder().load((mask + first_lane // 8).typed(llvm_type("bool", LANES)), align=1), "bool", LANES)


def select_by_mask(mask: Pointer, lanes: int, if_true: Value, if_false: Value) -> Value:
    """The mask has so many lanes, as bits, and is repeated for a wider vector."""
    registers = enumerate(zip(split(if_true, LANES), split(if_false, LANES), strict=True))
    return concatenate([select(register_mask(mask, number * LANES % lanes), *pair) for number, pair in registers])


def load_by_mask(pointer: Pointer, mask: Pointer, lanes: int) -> Value:
    """Load as f32 the lanes that are true in a mask. The others are 0, and need not exist.

    AVX-512 has an instruction for each type, and AVX2 for those of 32 bits.
    """
    zeros = splat(0, LANES, pointer.element)
    name = f"llvm.masked.load.{zeros.suffix}.p0"
    registers = []
    for lane in range(0, lanes, LANES):
        address = (pointer + lane).typed(zeros.code.type)
        bits = register_mask(mask, lane).code
        registers.append(zeros.wrap(call(name, zeros.code.type, address, INT32(1), bits, zeros.code)))
    return convert(concatenate(registers), "f32")


def masked(value: Value, mask: Pointer, lanes: int) -> Value:
    """Make those lanes of an f32 vector 0 that are false in a mask of so many lanes, which is repeated if need be."""
    if AVX512:
        return select_by_mask(mask, lanes, value, splat(0, value.lanes))
    bits = load(reinterpret(mask, "s32"), lanes, "s32")
    return (value.bitcast("s32") & concatenate([bits] * (value.lanes // lanes))).bitcast("f32")


def add_masked(total: Value, value: Value, mask: Pointer, lanes: int) -> Value:
    return select_by_mask(mask, lanes, total + value, total) if AVX512 else total + masked(value, mask, lanes)


def shift_blocks(low: Value, high: Value, block: int, shift: int) -> Value:
    """Shift each block of lanes of `low` down, and fill it up from the start of the same block of `high`."""
    if not AVX512 or block < LANES:
        to_high = low.lanes - block
        indices = [lane + shift + to_high * (lane % block + shift >= block) for lane in range(low.lanes)]
        return low.shuffle(indices, high)
    # LLVM would choose a permutation, which needs a register of indices and overwrites an operand.
    binding.initialize_native_asmparser()
    skipped, shift = divmod(shift, LANES)
    shifted = []
    for blocks in zip(split(low, block), split(high, block), strict=True):
        registers = [register.code for part in blocks for register in split(part, LANES)]
        signature = ir.FunctionType(registers[0].type, [registers[0].type] * 2)
        for first in range(skipped, skipped + block // LANES):
            operands = registers[first : first + 2]
            code = builder().asm(signature, f"valignd $${shift}, $1, $2, $0", "=v,v,v", operands, side_effect=False)
            shifted.append(Value(code, low.element, LANES))
    return concatenate(shifted)
