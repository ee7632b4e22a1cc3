"""LRN, forward and backward."""

from collections.abc import Callable

from nnbench.drivers.lrn.problem import Lrn
from nnbench.impls.numba.copying import copy_step, zero_padding
from nnbench.impls.numba.kernel import bind, data_of, table, zeros
from nnbench.impls.numba.lrn.kernel import ARRAYS, UNROLLED_TAPS, Plan, lrn_kernel
from nnbench.impls.numba.lrn.tiles import tiling
from nnbench.impls.numba.threads import THREADS, launcher, task_count
from nnbench.plugin import Device
from nnbench.tensors.layout import round_up
from nnbench.tensors.tensor import Tensors

BYTES_PER_ELEMENT = 16  # that a copy moves in the time that one element takes
SAFE_K = 1e-3  # with a k of at least this, padding that goes through the formula comes out as 0


def lrn(problem: Lrn, tensors: Tensors, _: Device) -> Callable[[], None]:
    src, result = tensors["src"], tensors["diff_src" if problem.backward else "dst"]
    if not src.layout.size:
        return launcher([])
    tiles, runs, windows, span, lanes, slices, pitch = tiling(
        src.layout, problem.window_axes, *problem.reach, problem.backward
    )
    *early, (stride, below, above) = windows
    margin = round_up(0 if pitch else max(stride * max(reach) for stride, *reach in windows), lanes) + 2 * lanes
    area, taps = round_up(span, 16) + 2 * margin, below + above + 1
    tasks = task_count(src.layout.size * BYTES_PER_ELEMENT, len(tiles))
    plan = Plan(
        src=data_of(src),
        diff_dst=data_of(tensors.get("diff_dst", src)),
        result=data_of(result),
        tiles=table(tiles),
        runs=table(runs),
        windows=table(early),
        scratch=zeros((THREADS if tasks > 1 else 1) * area * (ARRAYS + len(early))),
        tile_count=len(tiles),
        tasks=tasks,
        slices=slices,
        pitch=pitch,
        early_axes=len(early),
        area=area,
        margin=margin,
        stride=stride,
        below=below,
        above=above,
        k=problem.k,
        alpha=problem.alpha / problem.divisor,
        beta=problem.beta,
        lanes=lanes,
        taps=taps if taps in UNROLLED_TAPS and all(sum(reach) == below + above for _, *reach in early) else 0,
        three_quarters=problem.beta == 0.75,
        backward=problem.backward,
    )
    steps = [bind(lrn_kernel, plan, tasks)]
    if problem.k < SAFE_K or problem.beta > 8:
        steps += copy_step([zero_padding(result.layout, result.type)], data_of(result))
    return launcher(steps)
