"""Dot products within each lane: of two bf16, of two s16, and of four bytes.

The factors come as s32, of which a scalar is broadcast.
"""

from llvmlite import ir

from nnbench.impls.numba.simd.conversions import BFLOAT
from nnbench.impls.numba.simd.host import AVX2, AVX512, FEATURES
from nnbench.impls.numba.simd.values import Value, builder, call, constant, llvm_type


def has_bf16_dot() -> bool:
    return AVX512 and "avx512bf16" in FEATURES


def dot_bf16(a: Value, b: Value, total: Value) -> Value:
    """Return total + a0 * b0 + a1 * b1, where each s32 of `a` and `b` holds a pair. A scalar is broadcast.

    It rounds as two FMAs do, and flushes subnormals.
    """
    pairs_type = ir.VectorType(BFLOAT, 2 * total.lanes)
    factors = [builder().bitcast(constant(pairs, "s32", total.lanes).code, pairs_type) for pairs in (a, b)]
    return total.wrap(call("llvm.x86.avx512bf16.dpbf16ps.512", total.code.type, total.code, *factors))


def has_vnni() -> bool:
    return "avx512vnni" in FEATURES if AVX512 else AVX2 and "avxvnni" in FEATURES


def pinned(value: Value) -> Value:
    """On x86, hide where a register's value came from. This emits no instruction.

    LLVM would regroup the additions to an integer accumulator, until their terms no longer fit the registers.
    """
    if not AVX2:
        return value
    type = value.code.type
    return value.wrap(builder().asm(ir.FunctionType(type, [type]), "", "=v,0", [value.code], side_effect=False))


def dot_s16(a: Value, b: Value, total: Value) -> Value:
    """Return total + a0 * b0 + a1 * b1, by vpmaddwd. It needs AVX2."""
    name = "llvm.x86.avx512.pmaddw.d.512" if AVX512 else "llvm.x86.avx2.pmadd.wd"
    factors = [constant(pairs, "s32", total.lanes).bitcast("s16").code for pairs in (a, b)]
    return total + total.wrap(call(name, total.code.type, *factors))


def dot_bytes_in_pairs(unsigned: Value, signed: Value, total: Value) -> Value:
    """Add four products of bytes by vpmaddubsw, which saturates the sum of each two in an s16. It needs AVX2."""
    name = "llvm.x86.avx512.pmaddubs.w.512" if AVX512 else "llvm.x86.avx2.pmadd.ub.sw"
    factors = [constant(quads, "s32", total.lanes).bitcast("u8").code for quads in (unsigned, signed)]
    pairs = Value(call(name, llvm_type("s16", 2 * total.lanes), *factors), "s16", 2 * total.lanes)
    return dot_s16(pairs.bitcast("s32"), constant(1, "s16", pairs.lanes).bitcast("s32"), total)


def dot_bytes(unsigned: Value, signed: Value, total: Value) -> Value:
    """Add four products of bytes exactly: by VNNI's vpdpbusd, or in plain operations."""
    a = constant(unsigned, "s32", total.lanes)
    b = constant(signed, "s32", total.lanes)
    if has_vnni():
        name = f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}"
        return total.wrap(call(name, total.code.type, total.code, a.code, b.code))
    a = a.bitcast("s16")
    b = b.bitcast("s16")
    # A product fits an s16. Shifts take the lanes apart, since they are cheap on every processor.
    for products in (a & 0xFF) * (b << 8 >> 8), (a >> 8 & 0xFF) * (b >> 8):
        pairs = products.bitcast("s32")
        total += (pairs << 16 >> 16) + (pairs >> 16)
    return total
