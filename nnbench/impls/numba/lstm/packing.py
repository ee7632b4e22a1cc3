"""Copies weights into the order in which the tiles read them."""

from typing import Any, NamedTuple

from nnbench.impls.numba.lstm.buffers import RUN
from nnbench.impls.numba.lstm.tiles import Engine
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, store
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer, Value, branch, repeat
from nnbench.impls.numba.threads import share

STRIP = 128  # terms of a sum that are copied together, so that the transposition stays in the first cache
SCATTERED_STRIP = 8  # where each lies in a cache line of its own


class Packing(NamedTuple):
    source: Pointer
    row_stride: int
    depth_stride: int
    rows: Pointer  # for each column its row of the source, or -1
    depth: int
    operand: Constant[str]
    target: Pointer
    columns: int
    panels: int
    target_depth: int
    target_start: int  # along the sums
    tasks: int


def place_in_panel(engine: Engine, panel: Pointer, column: Value, k: Value) -> Pointer:
    """On vectors, two vectors of bf16 share their words. A tile's row has two terms of each of 16 sums."""
    if not engine.on_vectors:
        run = engine.skip(panel, k // RUN * RUN)
        return run + (column // 16 * 16 * RUN + k % RUN // 2 * 32 + column % 16 * 2 + k % 2)
    if engine.weights == "bf16":
        column = column // (2 * LANES) * (2 * LANES) + column % LANES * 2 + column // LANES % 2
    return engine.skip(panel, k) + column


def put_weight(engine: Engine, place: Pointer, source: Pointer) -> None:
    """All pieces have their weight's sign, and none is zero, so that an infinite input gives infinity."""
    if engine.pieces == 1:
        store(place, load(source, 1, source.element))
        return
    rest = load(source, 1)
    trace = rest * 2.0**-40
    for piece in range(engine.pieces):
        store(place + engine.columns * (piece * RUN), ((rest + trace).view("s32") >> 16).cast("bf16"))
        rest -= (rest.view("s32") & -0x10000).view("f32")


@traced
def pack_strip(plan: Packing, panel: Any, start: Any, stop: Any) -> None:
    engine = Engine(plan.operand, plan.target.element, plan.columns)
    target = engine.skip(plan.target, panel * plan.target_depth)

    def pack_column(column: Value) -> None:
        row = plan.rows[panel * plan.columns + column]

        def pack_one(k: Value) -> None:
            place = place_in_panel(engine, target, column, k + plan.target_start)
            put_weight(engine, place, plan.source + (row * plan.row_stride + k * plan.depth_stride))

        branch(row >= 0, lambda: repeat(start, stop, 1, pack_one))

    repeat(0, plan.columns, 1, pack_column)


def pack(plan: Packing, task: int, _: int) -> None:
    first, last = share(plan.panels, task, plan.tasks)
    strip = STRIP if plan.depth_stride == 1 else SCATTERED_STRIP
    for panel in range(first, last):
        for start in range(0, plan.depth, strip):
            pack_strip(plan, panel, start, min(start + strip, plan.depth))
