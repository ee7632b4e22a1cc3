"""Numbers split into bf16 limbs, so that AMX can multiply f16 and f32 exactly enough.

AMX takes only bf16. An f16 is exactly the sum of two bf16 limbs, and an f32 of three, so a product of such matrices is
a sum of several products of limbs.

In a split operand, each TILE_DEPTH numbers are stored as their first limbs, then their second limbs, and so on. A
Pointer to it has a stand-in element type, which only tells how much room a number takes.
"""

import math
from functools import reduce
from operator import add

from nnbench.impls.numba.simd.amx import TILE_DEPTH
from nnbench.impls.numba.simd.arithmetic import select
from nnbench.impls.numba.simd.conversions import odd_bf16, truncate_to_bf16
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import address_of, load, pointer_to, store
from nnbench.impls.numba.simd.values import Pointer, Value

BF16_BYTES = 2
AMX_OPERAND_TYPES = {"bf16": "bf16", "f16": "s32", "f32": "s64"}  # by the problem's type
SPLIT_TYPES = {"s32": 2, "s64": 3}  # the limbs of each stand-in
# By the number of limbs, the pairs of an operand's limb and a weight's limb that are multiplied. Only one of the two
# changes at a time, which saves tile loads. f32 leaves out the three products that are below its ulp.
LIMB_PRODUCTS = {
    1: ((0, 0),),
    2: ((1, 1), (1, 0), (0, 0), (0, 1)),
    3: ((2, 0), (1, 0), (1, 1), (0, 1), (0, 2), (0, 0)),
}


def limb_count(element: str) -> int:
    return SPLIT_TYPES.get(element, 1)


def leading_limb(value: Value) -> Value:
    """Truncate an f32 to bf16's precision."""
    return odd_bf16(value.bitcast("s32"))


def limb_pointers(pointer: Pointer) -> list[Pointer]:
    """Find the limbs of a number in a split operand, whose rows must be aligned to TILE_DEPTH numbers."""
    address = address_of(pointer)
    offset = address & (TILE_DEPTH * pointer.itemsize - 1)
    first = pointer_to(address - offset + offset // (pointer.itemsize // BF16_BYTES), "bf16")
    return [first + TILE_DEPTH * limb for limb in range(limb_count(pointer.element))]


def store_operand(pointer: Pointer, value: Value) -> None:
    """Store a vector of f32, and split it if the pointer's type says so."""
    if limb_count(pointer.element) == 1:
        store(pointer, value)
        return
    for limb in limb_pointers(pointer):
        store(limb, truncate_to_bf16(value))
        value = select(abs(value) == math.inf, 0, value - leading_limb(value))  # inf - inf would be a NaN


def load_operand(pointer: Pointer) -> Value:
    """Load a vector as f32, and add up its limbs if it is split."""
    limbs = [pointer] if limb_count(pointer.element) == 1 else limb_pointers(pointer)
    return reduce(add, (load(limb, LANES) for limb in limbs))
