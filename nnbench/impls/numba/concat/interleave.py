"""Concat of dense matrices with a few columns each, such as Nx3 and Nx1 into Nx4.

Why it is fast: a reorder would move a few bytes at a time. This kernel loads many rows of each source as one vector,
interleaves them with constant shuffles, and stores many rows of the target as one vector.
"""

from typing import Any, NamedTuple

from nnbench.impls.numba.call import Route
from nnbench.impls.numba.kernel import bind, table
from nnbench.impls.numba.reorder import RAW_TYPES, Source
from nnbench.impls.numba.simd.arithmetic import at_most
from nnbench.impls.numba.simd.memory import load, pointer_to, store
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import partition, task_count
from nnbench.tensors.layout import ceil_div
from nnbench.tensors.loops import Loop

MAX_COLUMNS = 8  # of the target; each way to divide them among the sources is compiled separately
MIN_ROWS = 4096  # that are worth a compilation
TILE_COLUMN_BYTES = 32  # a tile has as many rows as make so many bytes in one column


class InterleaveArgs(NamedTuple):
    sources: Pointer  # their addresses
    target: Pointer
    tiles: int
    last_tile_row: int  # where the last tile starts; it overlaps the one before
    tasks: int
    widths: Constant[tuple[int, ...]]  # the columns of each source


@traced
def interleave_tile(args: InterleaveArgs, tile: Any) -> None:
    element = args.target.element
    rows = TILE_COLUMN_BYTES // args.target.itemsize
    target_width = sum(args.widths)
    lanes = rows * target_width
    first_row = at_most(tile * rows, args.last_tile_row)
    result = None
    for index, width in enumerate(args.widths):
        values = load(pointer_to(args.sources[index], element) + first_row * width, rows * width, element)
        first_column = sum(args.widths[:index])
        # `spread` puts the source's elements into their lanes of the result, and `blend` takes those lanes.
        spread = [0] * lanes
        blend = list(range(lanes))
        for element_index in range(rows * width):
            row, column = divmod(element_index, width)
            lane = row * target_width + first_column + column
            spread[lane] = element_index
            blend[lane] = lanes + lane
        values = values.shuffle(spread)
        result = values if result is None else result.shuffle(blend, values)
    assert result is not None
    store(args.target + first_row * target_width, result)


def interleave_kernel(args: InterleaveArgs, task: int, _: int) -> None:
    first_tile, end_tile = partition(args.tiles, task, args.tasks)
    for tile in range(first_tile, end_tile):
        interleave_tile(args, tile)


def dense_matrix_loops(rows: int, width: int, target_width: int) -> tuple[Loop, ...]:
    """Return the loops of a box that copies a dense matrix into some columns of a wider one."""
    over_rows = Loop(rows, (width, target_width))
    return (over_rows,) if width == 1 else (Loop(width, (1, 1)), over_rows)


def bind_interleave(sources: list[Source], target: Pointer) -> Route | None:
    """Return the route, if each box is a dense matrix of few columns and together they fill the target."""
    boxes = [(box, source.data) for source in sources for box in source.boxes]
    if not 1 < len(boxes) <= MAX_COLUMNS or not all(box.loops for box, _ in boxes):
        return None
    boxes.sort(key=lambda pair: pair[0].target_offset)
    row_loops = [box.loops[-1] for box, _ in boxes]
    rows = row_loops[0].extent
    target_width = row_loops[0].target_stride
    if rows < MIN_ROWS or target_width > MAX_COLUMNS:
        return None
    widths = tuple(loop.source_stride for loop in row_loops)
    if 0 in widths or sum(widths) != target_width:
        return None
    if [box.loops for box, _ in boxes] != [dense_matrix_loops(rows, width, target_width) for width in widths]:
        return None

    tile_rows = TILE_COLUMN_BYTES // target.itemsize
    tiles = ceil_div(rows, tile_rows)
    tasks = task_count(2 * target.array.nbytes, tiles)
    args = InterleaveArgs(
        sources=table([data.host_address + box.source_offset * data.itemsize for box, data in boxes]),
        target=Pointer(target.array, RAW_TYPES[target.itemsize]),
        tiles=tiles,
        last_tile_row=rows - tile_rows,
        tasks=tasks,
        widths=widths,
    )
    return Route("interleave", [bind(interleave_kernel, args, tasks)])
