"""What the forward pass keeps for the backward pass, and which rows of it are in use.

A buffer of the tape has the layout that schedule.py describes, with the whole sequence as one chunk. Each microbatch
has a part of it, so that one product takes the rows of them all.
"""

from typing import Any, NamedTuple

from nnbench.impls.numba.kernel import BoundKernel, bind, call_kernel, table
from nnbench.impls.numba.recurrent.buffers import BLOCK, Buffer, Workspace, offset_by
from nnbench.impls.numba.recurrent.epilogues import Patch, patch_at
from nnbench.impls.numba.recurrent.schedule import Microbatch
from nnbench.impls.numba.simd.arithmetic import splat
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, store
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import partition
from nnbench.impls.numba.training.matrices import PADDING, Axis, plain_axis
from nnbench.tensors.layout import ceil_div, round_up

SLAB_ROWS = 1024  # the gradient of a weight sums about so many at a time, since a longer panel would not stay in L2


class Tape:
    def __init__(self, workspace: Workspace, steps: int, microbatches: list[Microbatch]) -> None:
        self.workspace = workspace
        self.part_rows = part_rows(steps, microbatches)
        self.rows = self.part_rows * len(microbatches)
        self.buffers: dict[object, Buffer] = {}

    def add(self, purpose: object, width: int, element: str) -> Buffer:
        self.buffers[purpose] = self.workspace.row_major(purpose, self.rows, width, element)
        return self.buffers[purpose]

    def part(self, buffer: Buffer, microbatch: int) -> Buffer:
        return buffer.from_column(microbatch * self.part_rows * buffer.row_stride)


def part_rows(steps: int, microbatches: list[Microbatch]) -> int:
    return (steps + 1) * microbatches[0].rows


class LiveRowArgs(NamedTuple):
    first_row: Pointer  # by step
    active_rows: Pointer
    steps: int
    part_start: int  # the microbatch's first row on the tape
    live_rows: Pointer
    counts: Pointer  # of all those rows, and then of each slab's
    slabs: int
    slab_rows: int


def live_rows_kernel(args: LiveRowArgs, _: int, __: int) -> None:
    """Append one microbatch's rows to the list, and pad it."""
    count = args.counts[0] if args.part_start else 0
    for step in range(args.steps):
        for row in range(args.active_rows[step]):
            args.live_rows[count] = args.part_start + args.first_row[step] + row
            count += 1
    for place in range(count, count + BLOCK):
        args.live_rows[place] = PADDING
    args.counts[0] = count
    for slab in range(args.slabs):
        args.counts[1 + slab] = min(max(count - slab * args.slab_rows, 0), args.slab_rows)


class LiveRows(NamedTuple):
    """The rows of the tape that hold a step of a sequence."""

    all: Axis
    slabs: list[Axis]  # the same in parts


def bind_live_rows(steps: int, microbatches: list[Microbatch]) -> tuple[list[BoundKernel], LiveRows]:
    """Return the kernels that list the rows, and that list."""
    size = steps * sum(microbatch.rows for microbatch in microbatches)
    slab_rows = round_up(ceil_div(size, max(1, round(size / SLAB_ROWS))) or 1, BLOCK)
    starts = range(0, size or 1, slab_rows)
    indices = table(plain_axis(size).indices.array)
    counts = table([0] * (1 + len(starts)))
    slabs = [
        Axis(offset_by(indices, start), min(slab_rows, size - start), used_size=offset_by(counts, 1 + number))
        for number, start in enumerate(starts)
    ]
    rows = part_rows(steps, microbatches)
    args = [
        LiveRowArgs(batch.first_row, batch.active_rows, steps, index * rows, indices, counts, len(slabs), slab_rows)
        for index, batch in enumerate(microbatches)
    ]
    return [bind(live_rows_kernel, one) for one in args], LiveRows(Axis(indices, size, counts), slabs)


class RecordArgs(NamedTuple):
    """Wraps one of the forward pass's updates."""

    update_function: int
    update_args: int
    width: int  # of each block's sums; 0 if the update keeps its gates itself
    totals: Pointer  # W x, stored like a Patch
    block_stride: int
    first_row: Pointer  # by step
    # The rest is for an LSTM.
    c: Pointer
    c_vector_stride: int
    kept_c: Pointer
    kept_c_stride: int  # 0 for the other cells
    next_first_row: Pointer
    # And this for its layer norm.
    sums: Pointer
    sums_block_stride: int
    blocks: int
    active_rows: Pointer
    team_size: int


@traced
def record(args: RecordArgs, step: Any, fields: tuple[Any, ...], for_update: Any) -> None:
    """Move the sums into W x, which so keeps the gates' inputs. Then run the update, and keep an LSTM's new c."""
    patch = Patch(*fields)
    totals = args.totals + args.first_row[step] * BLOCK
    kept_c = args.kept_c + args.next_first_row[step] * args.kept_c_stride

    def move_sums(row: Value, block: Value, sums: Pointer) -> None:
        target = totals + (block * args.block_stride + row * BLOCK)

        def move_vector(offset: Value) -> None:
            store(target + offset, load(target + offset, LANES) + load(sums + offset, LANES))
            store(sums + offset, splat(0, LANES))

        for_range(0, args.width, LANES, move_vector)

    def keep_c(row: Value, block: Value, _: Pointer) -> None:
        c = load(args.c + (block * args.c_vector_stride + row * LANES), LANES)
        store(kept_c + (row * args.kept_c_stride + block * LANES), c)

    branch(args.width != 0, lambda: patch.for_each(move_sums))
    call_kernel(args.update_function, args.update_args, step, for_update)
    branch(args.kept_c_stride != 0, lambda: patch.for_each(keep_c))


def recording_epilogue(args: RecordArgs, step: int, patch: int) -> None:
    record(args, step, patch_at(patch), patch)


def recording_rows_kernel(args: RecordArgs, step: int, rank: int) -> None:
    """For an update with layer norm, whose threads share out the rows."""
    first_row, end_row = partition(args.active_rows[step], rank, args.team_size)
    record(args, step, (args.sums, args.sums_block_stride, first_row, end_row, 0, args.blocks, 0), rank)
