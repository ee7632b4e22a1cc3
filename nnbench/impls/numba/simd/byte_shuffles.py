"""Shuffles of 16, 32 or 64 bytes whose indices are data, and not part of the code."""

from typing import NamedTuple

import numpy as np

from nnbench.impls.numba.simd.host import AVX2, AVX512, FEATURES, LANES
from nnbench.impls.numba.simd.memory import load
from nnbench.impls.numba.simd.shuffles import concatenate, split
from nnbench.impls.numba.simd.values import Pointer, Value, call
from nnbench.tensors.arrays import Array

REGISTER_BYTES = 4 * LANES
HAS_VBMI = AVX512 and "avx512vbmi" in FEATURES
SEGMENT_SHUFFLES = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}


class Shuffle(NamedTuple):
    indices: Value
    mask: Value  # of the indices that are not negative; LLVM would derive it anew in each iteration of a loop


def reach(width: int) -> int:
    """In a vector of so many bytes, an index counts within its own byte's aligned group of this many."""
    return width if HAS_VBMI else 16 if AVX2 else 1


def stored_shuffles(indices: Array) -> Array:
    """On the host, turn each row of indices into the bytes that `load_shuffle` takes. A negative index gives 0."""
    return np.hstack([indices, np.where(indices < 0, 0, -1)]).astype(np.int8)


def load_shuffle(stored: Pointer, width: int) -> Shuffle:
    return Shuffle(load(stored, width, "s8"), load(stored + width, width, "s8"))


def shuffle_bytes(vector: Value, shuffle: Shuffle) -> Value:
    def shuffled(instruction: str, values: Value, indices: Value) -> Value:
        return values.wrap(call(f"llvm.x86.{instruction}", values.code.type, values.code, indices.code))

    if not AVX2:
        return vector & shuffle.mask
    if HAS_VBMI and vector.lanes > 16:
        return shuffled(f"avx512.permvar.qi.{8 * vector.lanes}", vector, shuffle.indices) & shuffle.mask
    width = min(vector.lanes, REGISTER_BYTES)
    registers = zip(split(vector, width), split(shuffle.indices, width), strict=True)
    return concatenate([shuffled(SEGMENT_SHUFFLES[width], *register) for register in registers])
