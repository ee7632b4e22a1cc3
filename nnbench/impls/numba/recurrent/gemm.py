"""The loops around the micro-kernels: sums = operand @ packed weights, for the rows of one step or of several.

    for each patch of this thread's blocks of columns:
        for each panel of the patch:
            for each tile of rows:  micro-kernel
        epilogue(patch)

Why it is fast: each thread has the same blocks in every step, so its weights stay in its own L2. Every other call
takes them backwards, and so starts with those that were used last. The epilogue finds the sums still in L1.
"""

from typing import Any, NamedTuple

from nnbench.impls.numba.kernel import call_kernel
from nnbench.impls.numba.recurrent.buffers import BLOCK
from nnbench.impls.numba.recurrent.epilogues import patch_address
from nnbench.impls.numba.recurrent.microkernels import MicroKernel, Tile
from nnbench.impls.numba.simd.arithmetic import at_most, select
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.memory import prefetch, reinterpret
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value, constant
from nnbench.impls.numba.threads import PADDED_WORD, partition

MAX_ROWS = 128  # of a GEMM without a buffer of sums, whose patch lies on the stack
PATCH_FLOATS = MAX_ROWS * BLOCK
PATCH_VECTORS = 16  # with fewer rows, a patch has several blocks, so that the epilogue gets so many vectors of cells
MAX_PREFETCHED_OPERAND = 4096  # elements, which fit L1


class GemmArgs(NamedTuple):
    operand: Pointer
    operand_stride: int
    operand_rank_stride: int  # 0 if the ranks share the operand
    first_row: Pointer  # of the operand, by step
    rows: Pointer  # by step
    weights: Pointer  # they begin with `first_block`
    microkernel: Constant[MicroKernel]
    depth: int
    first_block: int
    blocks: int
    sums: Pointer  # they begin with block 0
    sums_block_stride: int  # 0 if only the epilogue needs them
    sums_first_row: Pointer  # by step
    epilogue_function: int  # 0 if there is none
    epilogue_args: int
    min_prefetching_tiles: int  # so many tiles of rows prefetch the next panel
    went_backwards: Pointer  # for each rank, in its last call
    splits: int  # a thread's blocks take so many calls, which are numbered from step * splits
    team_size: int


class RowTiling(NamedTuple):
    tiles: Value
    height: Value
    taller_tiles: Value  # the first so many have one more row
    prefetch_bytes: Value  # of the next panel, in each iteration of a micro-kernel


@traced
def panel_shape(args: GemmArgs) -> tuple[int, int]:
    """Return a panel's width, and the panels in a block."""
    return args.microkernel.panel_width, args.microkernel.panels_per_block


@traced
def configure_and_tile_rows(args: GemmArgs, rows: Any) -> RowTiling:
    microkernel = args.microkernel
    microkernel.configure(rows)
    max_rows = microkernel.max_rows
    tiles = (rows + (max_rows - 1)) // max_rows
    iteration_bytes = constant(microkernel.k_step * microkernel.panel_width * microkernel.weight_bytes, "s64")
    prefetch_bytes = select(tiles >= args.min_prefetching_tiles, iteration_bytes // tiles, 0)  # the tiles share it
    if microkernel.uses_amx:
        return RowTiling(tiles, constant(max_rows, "s64"), constant(0, "s64"), prefetch_bytes)
    return RowTiling(tiles, rows // tiles, rows % tiles, prefetch_bytes)


@traced
def multiply_panel(
    args: GemmArgs, operand: Pointer, rows: Any, tiling: RowTiling, panel: Any, next_panel: Any, sums: Pointer
) -> None:
    microkernel = args.microkernel
    tiles, height, taller_tiles, prefetch_bytes = tiling
    first_panel = args.first_block * microkernel.panels_per_block
    weights = microkernel.panel_at(args.weights, panel - first_panel, args.depth)
    next_weights = microkernel.panel_at(args.weights, next_panel - first_panel, args.depth)

    def multiply_tile(index: Value) -> None:
        row = index * height + at_most(index, taller_tiles)
        tile = Tile(
            microkernel,
            rows=at_most(height + (index < taller_tiles).cast("s64"), rows - row),
            prefetch_from=reinterpret(next_weights, "u8") + index * prefetch_bytes * (args.depth // microkernel.k_step),
            prefetch_bytes=prefetch_bytes,
            operand=operand + row * args.operand_stride,
            operand_stride=args.operand_stride,
            weights=weights,
            depth=args.depth,
            sums=sums + row * BLOCK,
        )
        microkernel.multiply(tile)

    for_range(0, tiles, 1, multiply_tile)


@traced
def prefetch_operand(args: GemmArgs, operand: Pointer, rows: Operand) -> None:
    """Other cores have just written h. Asking for all its cache lines at once overlaps the misses."""

    def prefetch_row(row: Value) -> None:
        start = operand + row * args.operand_stride
        for_range(0, args.depth, CACHE_LINE // operand.itemsize, lambda column: prefetch(start + column))

    for_range(0, rows, 1, prefetch_row)


def gemm_kernel(args: GemmArgs, call: int, rank: int) -> None:
    step, split = divmod(call, args.splits)
    rows = args.rows[step]
    start, stop = partition(args.blocks, rank * args.splits + split, args.team_size * args.splits)
    if rows == 0 or start == stop:
        return
    first_block = args.first_block + start
    end_block = args.first_block + stop
    backwards = 1 - args.went_backwards[rank * PADDED_WORD]
    args.went_backwards[rank * PADDED_WORD] = backwards
    operand = args.operand + (rank * args.operand_rank_stride + args.first_row[step] * args.operand_stride)
    tiling = configure_and_tile_rows(args, rows)
    if args.team_size > 1 and not args.operand_rank_stride and rows * args.depth <= MAX_PREFETCHED_OPERAND:
        prefetch_operand(args, operand, rows)

    panel_width, panels_per_block = panel_shape(args)
    direction = 1 - 2 * backwards  # 1 or -1
    blocks_per_patch = max(1, PATCH_VECTORS // rows)
    block_stride = args.sums_block_stride or rows * BLOCK
    patch_buffer = stack_array("f32", PATCH_FLOATS)
    for done in range(0, end_block - first_block, blocks_per_patch):
        # The patch has the blocks from `low` to `low + count`.
        count = min(blocks_per_patch, end_block - first_block - done)
        low = end_block - done - count if backwards else first_block + done
        if args.sums_block_stride:
            sums = args.sums + args.sums_first_row[step] * BLOCK
        else:
            sums = patch_buffer - low * block_stride
        panel = (low + count) * panels_per_block - 1 if backwards else low * panels_per_block
        for _ in range(count * panels_per_block):
            next_panel = min(max(panel + direction, first_block * panels_per_block), end_block * panels_per_block - 1)
            offset = panel // panels_per_block * block_stride + panel % panels_per_block * panel_width
            multiply_panel(args, operand, rows, tiling, panel, next_panel, sums + offset)
            panel += direction
        if args.epilogue_function:
            # The epilogue prefetches for the next patch, but never from another thread's blocks.
            to_next_patch = direction * min(count, end_block - first_block - done - count)
            patch = patch_address(sums, block_stride, 0, rows, low, low + count, to_next_patch)
            call_kernel(args.epilogue_function, args.epilogue_args, step, patch)
