"""LRN, forward and backward. formula.py has the arithmetic.

The usual layouts go through pipeline.py, as slices.py or as stream.py: walks.py chooses, and segments.py lists their
tables. tiles.py takes all else: tiling.py cuts the tensor for it, and runs.py walks one tile.
"""

from typing import Any

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls.numba.call import NativeCall, Route, route_name
from nnbench.impls.numba.kernel import bind, data_of, table, zeros
from nnbench.impls.numba.lrn.formula import FAST_QUARTERS
from nnbench.impls.numba.lrn.segments import sideways_masks, slice_segments, stream_segments, stream_tables
from nnbench.impls.numba.lrn.slices import SliceArgs, slice_kernel
from nnbench.impls.numba.lrn.stream import StreamArgs, stream_kernel
from nnbench.impls.numba.lrn.tiles import SCRATCH_ARRAYS, UNROLLED_TAPS, TileArgs, tile_kernel
from nnbench.impls.numba.lrn.tiling import FULL_LANES, Tiling, tiling_for
from nnbench.impls.numba.lrn.walks import Walk, walk_for
from nnbench.impls.numba.reorder import bind_reorder, padding_source, wants_nontemporal
from nnbench.impls.numba.simd.host import CACHE_LINE
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import THREADS, task_count
from nnbench.plugin import Device
from nnbench.tensors.layout import Layout, round_up
from nnbench.tensors.tensor import Tensors

COST_IN_BYTES = 16  # one element takes about as long as a copy of so many bytes
# Within these limits k^-beta is finite, so padding that goes through the formula comes out as 0.
MIN_SAFE_K = 1e-3
MAX_SAFE_BETA = 8
SCRATCH_GAP = 2048  # elements; the processor's prefetcher must not run on into another thread's scratch


def scratch_margin(tiling: Tiling) -> int:
    """Return the zeros on each side of a scratch array, for windows and vectors that reach beyond the tile."""
    reach = max(w.stride * max(w.below, w.above) for w in tiling.windows)
    return round_up(reach, tiling.lanes) + 2 * tiling.lanes


def unrolled_taps(tiling: Tiling) -> int:
    """Return the number of taps to compile the kernel for, or 0 if it is to loop over them."""
    taps = tiling.windows[-1].taps
    return taps if taps in UNROLLED_TAPS and all(window.taps == taps for window in tiling.windows) else 0


def bind_tiles(problem: Lrn, layout: Layout, shared_args: dict[str, Any]) -> Route:
    tiling = tiling_for(layout, problem.window_axes, *problem.reach)
    *outer_windows, window = tiling.windows
    margin = scratch_margin(tiling)
    array_size = round_up(tiling.scratch_size, FULL_LANES) + 2 * margin
    tasks = task_count(layout.size * COST_IN_BYTES, len(tiling.tiles))
    threads = THREADS if tasks > 1 else 1
    thread_scratch = array_size * (SCRATCH_ARRAYS + len(outer_windows)) + SCRATCH_GAP
    args = TileArgs(
        tiles=table(tiling.tiles),
        runs=table(tiling.runs),
        outer_windows=table(outer_windows),
        scratch=zeros(threads * thread_scratch),
        thread_scratch=thread_scratch,
        tile_count=len(tiling.tiles),
        tasks=tasks,
        outer_window_count=len(outer_windows),
        array_size=array_size,
        margin=margin,
        tap_stride=window.stride,
        below=window.below,
        above=window.above,
        lanes=tiling.lanes,
        unrolled_taps=unrolled_taps(tiling),
        backward=problem.backward,
        **shared_args,
    )
    name = route_name(
        "tiles",
        half_vectors=tiling.lanes < FULL_LANES,
        any_window=not args.unrolled_taps,
        any_beta=not args.quarters,
    )
    return Route(name, [bind(tile_kernel, args, tasks)])


def bypasses_caches(walk: Walk, result: Pointer) -> bool:
    stays_aligned = walk.shape.is_flat or walk.stretch * result.itemsize % CACHE_LINE == 0
    return stays_aligned and wants_nontemporal(result.array)


def bind_slices(walk: Walk, size: int, shared_args: dict[str, Any]) -> Route:
    tasks = task_count(size * COST_IN_BYTES, walk.strips * walk.channels)
    segments, first_segments = slice_segments(walk, tasks)
    args = SliceArgs(
        segments=table(segments),
        first_segments=table(first_segments),
        masks=table(sideways_masks(walk), "u8"),
        sideways_stride=walk.sideways_stride,
        stretch=walk.stretch,
        channels=walk.channels,
        channel_stride=walk.block_stride,
        prefetch_channels=walk.prefetch_channels,
        nontemporal=bypasses_caches(walk, shared_args["result"]),
        shape=walk.shape,
        **shared_args,
    )
    name = route_name("slices", planes=walk.shape.sideways, any_beta=not args.quarters, nontemporal=args.nontemporal)
    return Route(name, [bind(slice_kernel, args, tasks)])


def bind_stream(walk: Walk, size: int, shared_args: dict[str, Any]) -> Route:
    tasks = task_count(size * COST_IN_BYTES, walk.strips)
    segments, first_segments = stream_segments(walk, tasks)
    places, masks = stream_tables(walk)
    args = StreamArgs(
        segments=table(segments),
        first_segments=table(first_segments),
        places=table(places),
        masks=table(masks, "u8"),
        last_strip=size - walk.shape.lanes,
        prefetch_distance=walk.prefetch_distance,
        nontemporal=bypasses_caches(walk, shared_args["result"]),
        whole_strips=walk.shape.is_flat and walk.channels % walk.shape.lanes == 0,
        shape=walk.shape,
        **shared_args,
    )
    name = route_name(
        "stream",
        blocks=not walk.shape.is_flat,
        whole_strips=args.whole_strips,
        any_beta=not args.quarters,
        nontemporal=args.nontemporal,
    )
    return Route(name, [bind(stream_kernel, args, tasks)])


def lrn(problem: Lrn, tensors: Tensors, _: Device) -> NativeCall:
    src = tensors["src"]
    result = tensors["diff_src" if problem.backward else "dst"]
    layout = src.layout
    if not layout.size:
        return NativeCall()
    shared_args = {
        "src": data_of(src),
        "diff_dst": data_of(tensors.get("diff_dst", src)),
        "result": data_of(result),
        "k": problem.k,
        "alpha": problem.alpha / problem.divisor,
        "beta": problem.beta,
        "quarters": int(4 * problem.beta) if 4 * problem.beta in FAST_QUARTERS else 0,
    }
    walk = walk_for(layout, src.data.itemsize, problem.window_axes, *problem.reach, problem.backward)
    if walk is None:
        routes = [bind_tiles(problem, layout, shared_args)]
    elif walk.is_sliced:
        routes = [bind_slices(walk, layout.size, shared_args)]
    else:
        routes = [bind_stream(walk, layout.size, shared_args)]
    if problem.k < MIN_SAFE_K or problem.beta > MAX_SAFE_BETA:
        routes.append(bind_reorder([padding_source(result.layout, result.type)], data_of(result)))
    return NativeCall(*routes)
