"""The kernel that packs weights into panels, in the order in which the micro-kernels read them. It is not timed."""

from typing import Any, NamedTuple

from nnbench.impls.numba.recurrent.limbs import leading_limb
from nnbench.impls.numba.recurrent.microkernels import MicroKernel
from nnbench.impls.numba.simd.amx import TILE_COLUMNS, TILE_DEPTH
from nnbench.impls.numba.simd.arithmetic import align_down, select
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.conversions import truncate_to_bf16
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, store
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import partition

K_STRIP = 128  # so many k are packed together, so that the transposition stays in L1
STRIDED_K_STRIP = 8  # where each k of the source lies in a cache line of its own
NEGLIGIBLE = 2.0**-40  # far below an ulp of f32


class PackArgs(NamedTuple):
    source: Pointer
    row_stride: int
    k_stride: int
    source_rows: Pointer  # for each packed column its row of the source, or -1 if it is padding
    depth: int
    microkernel: Constant[MicroKernel]
    target: Pointer
    panels: int
    target_depth: int
    target_first_k: int
    tasks: int


def packed_position(microkernel: MicroKernel, panel: Pointer, column: Value, k: Value) -> Pointer:
    """Find a weight in its panel, whose layout depends on the unit.

    fma   [k, column]
    dot   [k / 2, column, k % 2]
    amx   [k / 32, limb, column / 16, k % 32 / 2, column % 16, k % 2]
    """
    if microkernel.unit == "dot":
        return microkernel.weights_at(panel, k - k % 2) + (column * 2 + k % 2)
    if microkernel.uses_amx:
        tiles = microkernel.weights_at(panel, k // TILE_DEPTH * TILE_DEPTH)
        tile = column // TILE_COLUMNS * TILE_COLUMNS * TILE_DEPTH
        return tiles + (tile + k % TILE_DEPTH // 2 * (2 * TILE_COLUMNS) + column % TILE_COLUMNS * 2 + k % 2)
    if microkernel.weight_type == "bf16":  # two vectors are interleaved, as `load_weights` wants them
        interleaved = align_down(column, 2 * LANES) + column % LANES * 2 + column // LANES % 2
        column = select(column < align_down(microkernel.panel_width, 2 * LANES), interleaved, column)
    return microkernel.weights_at(panel, k) + column


def pack_weight(microkernel: MicroKernel, target: Pointer, source: Pointer) -> None:
    if microkernel.limbs == 1:
        store(target, load(source, 1, source.element))
        return
    remainder = load(source, 1)
    # This gives every limb the weight's sign and keeps it from being 0, so an infinite input gives infinity, not NaN.
    nudge = remainder * NEGLIGIBLE
    for limb in range(microkernel.limbs):
        store(target + microkernel.panel_width * (limb * TILE_DEPTH), truncate_to_bf16(remainder + nudge))
        remainder -= leading_limb(remainder)


@traced
def pack_strip(args: PackArgs, panel: Any, first_k: Any, end_k: Any) -> None:
    microkernel = args.microkernel
    packed_panel = microkernel.weights_at(args.target, panel * args.target_depth)

    def pack_column(column: Value) -> None:
        row = args.source_rows[panel * microkernel.panel_width + column]

        def pack_one(k: Value) -> None:
            target = packed_position(microkernel, packed_panel, column, k + args.target_first_k)
            pack_weight(microkernel, target, args.source + (row * args.row_stride + k * args.k_stride))

        branch(row >= 0, lambda: for_range(first_k, end_k, 1, pack_one))

    for_range(0, microkernel.panel_width, 1, pack_column)


def pack_kernel(args: PackArgs, task: int, _: int) -> None:
    first_panel, end_panel = partition(args.panels, task, args.tasks)
    strip = K_STRIP if args.k_stride == 1 else STRIDED_K_STRIP
    for panel in range(first_panel, end_panel):
        for k in range(0, args.depth, strip):
            pack_strip(args, panel, k, min(k + strip, args.depth))
