"""Builds each vector of the target from a few loads of the sources, whose bytes a shuffle puts in place.

    source 0   a0 a0 a0 a1 a1 a1 a2 a2      a window: one load, and the indices that shuffle it
    source 1   b0 b1 b2 b3 b4 b5 b6 b7      another
    target     a0 a0 a0 b0 a1 a1 a1 b1      a column: one store

The target repeats a pattern of columns. It has one contiguous run of them, or with blocks one run for each block. A
slab is some repeats of the pattern. Addresses and steps count in bytes.

Why it is fast: however short the sources' rows are, each vector is converted and stored once and whole, with its
padding. A column's indices stay in registers while it runs down a slab, which stays in L1 until all have passed.
"""

from functools import partial
from typing import Any, NamedTuple

from nnbench.impls.numba.reorder.kernel import scale_and_convert
from nnbench.impls.numba.simd.arithmetic import align_down, splat
from nnbench.impls.numba.simd.byte_shuffles import load_shuffle, reach, shuffle_bytes
from nnbench.impls.numba.simd.control import branch, for_range, switch
from nnbench.impls.numba.simd.conversions import opaque
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.memory import address_of, copy_nontemporal, load, pointer_to, prefetch, store, store_fence
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Pointer, Value, constant
from nnbench.impls.numba.threads import partition

MAX_WINDOWS = 8  # of a column
UNROLLED_BYTES = 2 * CACHE_LINE  # a loop that loads fewer is unrolled
STAGE_BYTES = 32 << 10  # holds one run of a slab on its way past the caches

# A row of the table of windows. STEP leads to the next repeat, and SHUFFLE is the address of its indices.
WINDOW_WORDS = 4
SOURCE, OFFSET, STEP, SHUFFLE = range(WINDOW_WORDS)
# A row of the table of slabs. In one AT_EDGE a whole load could fault. The addresses of its first repeat follow.
REPEATS, AT_EDGE, TARGET, FIRST_SOURCE = range(4)


class ShuffleArgs(NamedTuple):
    slabs: Pointer
    run_offsets: Pointer
    column_offsets: Pointer  # within a run
    first_windows: Pointer  # of each column in each run, and then the end
    windows: Pointer
    scales: Pointer  # [run, column, lane]
    slab_count: int
    slab_words: int
    runs: int
    columns: int  # in a run
    run_bytes: int
    tasks: int
    source_type: Constant[str]
    target_type: Constant[str]
    width: Constant[int]  # the bytes of a window
    converted_lanes: Constant[int]  # of a column, or 0 if bytes are copied
    nontemporal: Constant[bool]
    prefetches: Constant[bool]


def window_start(slab: Pointer, window: Pointer) -> Pointer:
    return pointer_to(slab[FIRST_SOURCE + window[SOURCE]] + window[OFFSET], "s8")


@traced
def shuffle_column(args: ShuffleArgs, slab: Pointer, column: Any, target: Value) -> None:
    width = args.width
    first_window = args.first_windows[column]
    window_count = args.first_windows[column + 1] - first_window
    lanes = args.converted_lanes
    scales = load(args.scales + column * lanes, lanes) if lanes else None

    def store_vector(address: Value, vector: Value) -> None:
        values = vector.bitcast(args.source_type)
        if scales:
            values = scale_and_convert(values.shuffle(range(lanes)), scales, args.target_type)
        store(pointer_to(address, args.target_type), values)

    def window_at(index: Any) -> Pointer:
        return args.windows + constant((first_window + index) * WINDOW_WORDS, "s64")

    def by_vectors(count: int) -> None:
        windows = [window_at(index) for index in range(count)]
        starts = [window_start(slab, window) for window in windows]
        steps = [window[STEP] for window in windows]
        shuffles = [load_shuffle(pointer_to(window[SHUFFLE], "s8"), width) for window in windows]
        repeats = slab[REPEATS]
        target_step = opaque(constant(args.run_bytes, "s64"))  # reorder/kernel.py tells why

        def shuffle_repeat(repeat: Value) -> None:
            vector = splat(0, width, "s8")
            for start, step, shuffle in zip(starts, steps, shuffles, strict=True):
                vector |= shuffle_bytes(load(start + repeat * step, width, "s8"), shuffle)
                if args.prefetches:
                    prefetch(start + (repeat + repeats) * step)  # for the next slab
            store_vector(target + repeat * target_step, vector)

        unroll = max(1, UNROLLED_BYTES // (width * max(count, 2)))
        for_range(0, repeats, 1, shuffle_repeat, unroll)

    def by_bytes(repeat: Value) -> None:
        """Read only the bytes that are used."""

        def copy_byte(window: Pointer, byte: Value) -> None:
            index = pointer_to(window[SHUFFLE], "s8")[byte]
            group = window_start(slab, window) + repeat * window[STEP] + align_down(byte, reach(width))
            branch(index >= 0, lambda: store(vector + byte, load(group + index, 1, "s8")))

        vector = stack_array("s8", width)
        store(vector, splat(0, width, "s8"))
        for_range(0, window_count, 1, lambda index: for_range(0, width, 1, partial(copy_byte, window_at(index))))
        store_vector(target + repeat * args.run_bytes, load(vector, width, "s8"))

    branch(
        slab[AT_EDGE] == 0,
        lambda: switch(window_count, [partial(by_vectors, count) for count in range(MAX_WINDOWS + 1)]),
        lambda: for_range(0, slab[REPEATS], 1, by_bytes),
    )


@traced
def shuffle_run(args: ShuffleArgs, slab: Pointer, run: Any) -> None:
    target = slab[TARGET] + args.run_offsets[run]
    staged = address_of(stack_array("s8", STAGE_BYTES)) if args.nontemporal else target

    def build_column(column: Value) -> None:
        shuffle_column(args, slab, run * args.columns + column, staged + args.column_offsets[column])

    for_range(0, args.columns, 1, build_column)
    if args.nontemporal:
        copy_nontemporal(pointer_to(target, "s8"), pointer_to(staged, "s8"), slab[REPEATS] * args.run_bytes)


def shuffle_kernel(args: ShuffleArgs, task: int, _: int) -> None:
    first_slab, end_slab = partition(args.slab_count, task, args.tasks)
    for slab in range(first_slab, end_slab):
        for run in range(args.runs):
            shuffle_run(args, args.slabs + slab * args.slab_words, run)
    if args.nontemporal:
        store_fence()
