"""AVX-512's dot product of bf16 pairs, which does two multiplications in each lane."""

from llvmlite import ir

from nnbench.impls.numba.simd.host import AVX512, FEATURES
from nnbench.impls.numba.simd.values import Value, builder, call, constant


class BfloatType(ir.Type):
    """LLVM's type for bf16, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


BFLOAT = BfloatType()


def has_bf16_dot() -> bool:
    return AVX512 and "avx512bf16" in FEATURES


def dot_bf16(a: Value, b: Value, total: Value) -> Value:
    """Return total + a0 * b0 + a1 * b1, where each s32 of `a` and `b` holds a pair. A scalar is broadcast.

    It rounds as two FMAs do, and flushes subnormals.
    """
    pairs_type = ir.VectorType(BFLOAT, 2 * total.lanes)
    factors = [builder().bitcast(constant(pairs, "s32", total.lanes).code, pairs_type) for pairs in (a, b)]
    return total.wrap(call("llvm.x86.avx512bf16.dpbf16ps.512", total.code.type, total.code, *factors))
