"""LRN, forward and backward. tiling.py cuts the tensor into tiles, runs.py walks one, and kernel.py computes."""

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls.numba.call import NativeCall, Route, route_name
from nnbench.impls.numba.kernel import bind, data_of, table, zeros
from nnbench.impls.numba.lrn.kernel import SCRATCH_ARRAYS, UNROLLED_TAPS, LrnArgs, lrn_kernel
from nnbench.impls.numba.lrn.tiling import FULL_LANES, Tiling, tiling_for
from nnbench.impls.numba.reorder import bind_reorder, padding_source
from nnbench.impls.numba.threads import THREADS, task_count
from nnbench.plugin import Device
from nnbench.tensors.layout import round_up
from nnbench.tensors.tensor import Tensors

COST_IN_BYTES = 16  # one element takes about as long as a copy of so many bytes
# Within these limits k^-beta is finite, so padding that goes through the formula comes out as 0.
MIN_SAFE_K = 1e-3
MAX_SAFE_BETA = 8


def scratch_margin(tiling: Tiling) -> int:
    """Return the zeros on each side of a scratch array, for windows and vectors that reach beyond the tile."""
    reach = 0 if tiling.is_sliced else max(w.stride * max(w.below, w.above) for w in tiling.windows)
    return round_up(reach, tiling.lanes) + 2 * tiling.lanes


def unrolled_taps(tiling: Tiling) -> int:
    """Return the number of taps to compile the kernel for, or 0 if it is to loop over them."""
    taps = tiling.windows[-1].taps
    return taps if taps in UNROLLED_TAPS and all(window.taps == taps for window in tiling.windows) else 0


def lrn(problem: Lrn, tensors: Tensors, _: Device) -> NativeCall:
    src = tensors["src"]
    result = tensors["diff_src" if problem.backward else "dst"]
    if not src.layout.size:
        return NativeCall()
    tiling = tiling_for(src.layout, problem.window_axes, *problem.reach, problem.backward)
    *outer_windows, window = tiling.windows
    margin = scratch_margin(tiling)
    array_size = round_up(tiling.scratch_size, FULL_LANES) + 2 * margin
    tasks = task_count(src.layout.size * COST_IN_BYTES, len(tiling.tiles))
    threads = THREADS if tasks > 1 else 1
    args = LrnArgs(
        src=data_of(src),
        diff_dst=data_of(tensors.get("diff_dst", src)),
        result=data_of(result),
        tiles=table(tiling.tiles),
        runs=table(tiling.runs),
        outer_windows=table(outer_windows),
        scratch=zeros(threads * array_size * (SCRATCH_ARRAYS + len(outer_windows))),
        tile_count=len(tiling.tiles),
        tasks=tasks,
        slices=tiling.slices,
        slice_stride=tiling.slice_stride,
        outer_window_count=len(outer_windows),
        array_size=array_size,
        margin=margin,
        tap_stride=window.stride,
        below=window.below,
        above=window.above,
        k=problem.k,
        alpha=problem.alpha / problem.divisor,
        beta=problem.beta,
        lanes=tiling.lanes,
        unrolled_taps=unrolled_taps(tiling),
        beta_is_three_quarters=problem.beta == 0.75,
        backward=problem.backward,
    )
    name = route_name(
        "sliced_tiles" if tiling.is_sliced else "whole_tiles",
        half_vectors=tiling.lanes < FULL_LANES,
        any_window=not args.unrolled_taps,
        any_beta=not args.beta_is_three_quarters,
    )
    routes = [Route(name, [bind(lrn_kernel, args, tasks)])]
    if problem.k < MIN_SAFE_K or problem.beta > MAX_SAFE_BETA:
        routes.append(bind_reorder([padding_source(result.layout, result.type)], data_of(result)))
    return NativeCall(*routes)
