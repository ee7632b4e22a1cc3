"""The kernel that copies boxes, and can convert and scale on the way.

A box is a loop nest around an item. An item is a row that is contiguous on both sides, or a matrix to transpose.

Why it is fast:
- Each box has a method that fits its items, and the switch between methods lies outside the innermost loop.
- A ragged end is covered by a last vector or tile that overlaps the one before, so there are no masks or scalar tails.
- All boxes advance together, one slab of the target at a time. A cache line that several boxes fill is then still in
  the cache when the last of them comes.
- The strides of stores are `opaque`, which keeps them in registers. Where speculative store bypass is off, as in many
  virtual machines, all later loads wait for a store whose address waits for a load.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.simd.arithmetic import at_most
from nnbench.impls.numba.simd.control import branch, for_range, switch
from nnbench.impls.numba.simd.conversions import convert, opaque
from nnbench.impls.numba.simd.host import AVX512, CACHE_LINE
from nnbench.impls.numba.simd.memory import (
    PREFETCH_BYTES,
    address_of,
    copy_nontemporal,
    load,
    memcpy,
    pointer_to,
    store,
    store_fence,
    store_nontemporal,
)
from nnbench.impls.numba.simd.shuffles import transpose
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import BITS, Pointer, Value
from nnbench.impls.numba.threads import partition

# The tiles that are transposed in registers, as (width, height), by the size of the target's elements.
TILE_SHAPES = {
    1: ((4, 4), (8, 8), (16, 8), (32, 8), (32, 16), *([(64, 16)] if AVX512 else [])),
    2: ((4, 4), (8, 8), (16, 8), (32, 8)),
    4: ((4, 4), (8, 4), (16, 4)),
    8: ((4, 2), (8, 2)),
}
CONVERTED_LANES = 16  # a cache line of f32
MAX_LOOPS = 64  # all but a few of a box's loops have two iterations or more, so it cannot have more
TINY_ROW = 8  # the loop over rows with fewer elements is unrolled
TINY_ROW_UNROLL = 4

# The methods. One below LONG_ROW, m, is for short rows, which two moves of 2^m elements cover.
LONG_ROW = 7  # a loop over vectors
BULK_ROW = 8  # memcpy, or non-temporal stores
FIRST_TRANSPOSE = 9  # one for each of TILE_SHAPES follows, and then the largest with non-temporal stores


class BoxRecord(NamedTuple):
    """A row of the table of boxes."""

    source: int  # the address of the first item
    target: int
    width: int  # an item's elements along the target's contiguous axis
    height: int  # a matrix's elements along the source's contiguous axis
    source_pitch: int  # elements between a matrix's rows in the source
    target_pitch: int
    method: int
    items: int
    first_loop_word: int  # where its loops begin in the table of loops
    loop_count: int


BOX_WORDS = len(BoxRecord._fields)
SOURCE, TARGET, WIDTH, HEIGHT, SOURCE_PITCH, TARGET_PITCH, METHOD, ITEMS, FIRST_LOOP_WORD, LOOP_COUNT = range(BOX_WORDS)
# A row of the table of loops. The strides count bytes.
LOOP_WORDS = 3
EXTENT, SOURCE_STRIDE, TARGET_STRIDE = range(LOOP_WORDS)


class ReorderArgs(NamedTuple):
    boxes: Pointer
    loops: Pointer  # each box's loops around its item, innermost first
    scales: Pointer  # for each box
    box_count: int
    slabs: int
    tasks: int
    source_type: Constant[str]
    target_type: Constant[str]
    converts: Constant[bool]
    nontemporal: Constant[bool]


def short_row_methods(itemsize: int, converts: bool) -> int:
    """Return how many of the methods for short rows are compiled."""
    widest_move = CONVERTED_LANES // 2 if converts else CACHE_LINE // itemsize
    return widest_move.bit_length()


def scale_and_convert(values: Value, scale: Value, element: str) -> Value:
    product = "f64" if "f64" in (values.element, element) else "f32"
    return convert(convert(values, product) * convert(scale, product), element)


def to_target_type(args: Any, scale: Value, values: Value) -> Value:
    return scale_and_convert(values, scale, args.target_type) if args.converts else values


def copy_vector(args: ReorderArgs, source: Pointer, target: Pointer, offset: Any, lanes: int, scale: Value) -> None:
    store(target + offset, to_target_type(args, scale, load(source + offset, lanes, source.element)))


def copy_short_row(args: ReorderArgs, lanes: int, width: Any, scale: Value, source: Pointer, target: Pointer) -> None:
    """Copy from `lanes` to twice as many elements. A width of None stands for exactly `lanes`."""
    for offset in [0] if width is None else [0, width - lanes]:
        copy_vector(args, source, target, offset, lanes, scale)


def long_row_lanes(itemsize: int, converts: bool) -> int:
    return CONVERTED_LANES if converts else CACHE_LINE // itemsize


@traced
def copy_long_row(args: Any, width: Any, scale: Value, source: Pointer, target: Pointer) -> None:
    lanes = long_row_lanes(target.itemsize, args.converts)
    for_range(0, width - lanes, lanes, lambda offset: copy_vector(args, source, target, offset, lanes, scale))
    copy_vector(args, source, target, width - lanes, lanes, scale)


def copy_bulk_row(args: ReorderArgs, width: Any, source: Pointer, target: Pointer) -> None:
    if args.nontemporal:
        copy_nontemporal(target, source, width, PREFETCH_BYTES)
    elif not args.converts:
        memcpy(target, source, width * target.itemsize)  # the C library knows this processor's fastest way


def row_pointers(first: Pointer, pitch: Value, count: int) -> Iterator[Pointer]:
    """Each is one addition from the last. LLVM would keep every multiple of the pitch, most of them on the stack."""
    address = address_of(first)
    step = opaque(pitch * first.itemsize)
    for _ in range(count):
        yield pointer_to(address, first.element)
        address = opaque(address + step)


def transpose_matrix(
    args: ReorderArgs,
    box: Pointer,
    tile_shape: tuple[int, int],
    store_row: Callable[[Pointer, Value], None],
    scale: Value,
    source: Pointer,
    target: Pointer,
) -> None:
    """Copy source[x * source_pitch + y] to target[y * target_pitch + x], tile by tile."""
    width = box[WIDTH]
    height = box[HEIGHT]
    source_pitch = box[SOURCE_PITCH]
    target_pitch = box[TARGET_PITCH]
    tile_width, tile_height = tile_shape

    def transpose_tile(x: Value, y: Value) -> None:
        y = at_most(y, height - tile_height)
        x = at_most(x, width - tile_width)
        source_rows = row_pointers(source + (x * source_pitch + y), source_pitch, tile_width)
        rows = [load(row, tile_height, source.element) for row in source_rows]
        columns = transpose(rows, partial(to_target_type, args, scale), target.element)
        target_rows = row_pointers(target + (y * target_pitch + x), target_pitch, tile_height)
        for row, values in zip(target_rows, columns, strict=True):
            store_row(row, values)

    for_range(0, width, tile_width, lambda x: for_range(0, height, tile_height, partial(transpose_tile, x)))


@traced
def copy_items(
    args: ReorderArgs, box: Pointer, source: Value, target: Value, loop: Pointer, count: Value, scale: Value
) -> None:
    """Copy `count` items along `loop`, starting at the addresses `source` and `target`."""
    width = box[WIDTH]
    source_stride = loop[SOURCE_STRIDE]
    target_stride = loop[TARGET_STRIDE]
    itemsize = BITS[args.target_type] // 8

    def for_each_item(copy: Callable[..., None], *arguments: Any, unroll: int = 1) -> Callable[[], None]:
        def copy_item(step: Value, index: Value) -> None:
            item_source = pointer_to(source + index * source_stride, args.source_type)
            item_target = pointer_to(target + index * step, args.target_type)
            copy(args, *arguments, item_source, item_target)

        return lambda: for_range(0, count, 1, partial(copy_item, opaque(target_stride)), unroll)

    def short_rows(method: int) -> None:
        if method < short_row_methods(itemsize, args.converts):
            lanes = 1 << method
            unroll = TINY_ROW_UNROLL if lanes < TINY_ROW else 1
            one_move = for_each_item(copy_short_row, lanes, None, scale, unroll=unroll)
            two_moves = for_each_item(copy_short_row, lanes, width, scale, unroll=unroll)
            branch(width == lanes, one_move, two_moves)

    shapes = TILE_SHAPES[itemsize]
    methods: list[Callable[[], None]] = [
        *(partial(short_rows, method) for method in range(LONG_ROW)),
        for_each_item(copy_long_row, width, scale),
        for_each_item(copy_bulk_row, width),
        *(for_each_item(transpose_matrix, box, shape, store, scale) for shape in shapes),
    ]
    if args.nontemporal:
        methods.append(for_each_item(transpose_matrix, box, shapes[-1], store_nontemporal, scale))
    switch(box[METHOD], methods)


def reorder_kernel(args: ReorderArgs, task: int, _: int) -> None:
    indices = stack_array("s64", MAX_LOOPS)  # of the box's loops
    first_slab, end_slab = partition(args.slabs, task, args.tasks)
    for slab in range(first_slab, end_slab):
        for box_index in range(args.box_count):
            box = args.boxes + box_index * BOX_WORDS
            loops = args.loops + box[FIRST_LOOP_WORD]
            source = box[SOURCE]
            target = box[TARGET]
            first_item = slab * box[ITEMS] // args.slabs
            remaining = (slab + 1) * box[ITEMS] // args.slabs - first_item

            # Find the indices and the addresses of the slab's first item.
            quotient = first_item
            for depth in range(box[LOOP_COUNT] if remaining else 0):
                loop = loops + LOOP_WORDS * depth
                index = quotient % loop[EXTENT]
                quotient //= loop[EXTENT]
                indices[depth] = index
                source += indices[depth] * loop[SOURCE_STRIDE]
                target += indices[depth] * loop[TARGET_STRIDE]

            while remaining:
                count = min(remaining, loops[EXTENT] - indices[0])
                copy_items(args, box, source, target, loops, count, args.scales[box_index])
                remaining -= count

                # Add `count` to the innermost index, and carry as an odometer does.
                depth = 0
                loop = loops
                while remaining and indices[depth] + count == loop[EXTENT]:
                    source -= indices[depth] * loop[SOURCE_STRIDE]
                    target -= indices[depth] * loop[TARGET_STRIDE]
                    indices[depth] = 0
                    depth += 1
                    loop += LOOP_WORDS
                    count = 1
                indices[depth] += count
                source += count * loop[SOURCE_STRIDE]
                target += count * loop[TARGET_STRIDE]
    if args.nontemporal:
        store_fence()
