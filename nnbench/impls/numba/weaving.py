"""Sources of a few elements to a row are woven together in registers, many rows at a time."""

from typing import Any, NamedTuple

from nnbench.impls.numba.copying import RAW, Part
from nnbench.impls.numba.kernel import Step, bind, table
from nnbench.impls.numba.simd.arithmetic import at_most
from nnbench.impls.numba.simd.memory import load, pointer_to, store
from nnbench.impls.numba.simd.tracing import Constant, traced
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import share, task_count
from nnbench.tensors.layout import ceil_div

WIDEST = 8  # elements in a row of the target; each way to divide them up is a class of its own
FEWEST_ROWS = 4096  # that are worth a compile
STEP_BYTES = 32  # of each column


class Weave(NamedTuple):
    sources: Pointer  # their addresses
    target: Pointer
    steps: int
    last_row: int  # at which a whole step can start
    tasks: int
    widths: Constant[tuple[int, ...]]


@traced
def weave_step(plan: Weave, step: Any) -> None:
    element, rows, total = plan.target.element, STEP_BYTES // plan.target.size, sum(plan.widths)
    first, woven = at_most(step * rows, plan.last_row), None
    for number, width in enumerate(plan.widths):
        values = load(pointer_to(plan.sources[number], element) + first * width, rows * width, element)
        start = sum(plan.widths[:number])
        lanes = [(lane // total, lane % total - start) for lane in range(rows * total)]
        spread = values.pick([row * width + column if 0 <= column < width else 0 for row, column in lanes])
        own = [lane + len(lanes) * (0 <= column < width) for lane, (_, column) in enumerate(lanes)]
        woven = spread if woven is None else woven.pick(own, spread)
    assert woven is not None
    store(plan.target + first * total, woven)


def weave_kernel(plan: Weave, task: int, _: int) -> None:
    first_step, end_step = share(plan.steps, task, plan.tasks)
    for step in range(first_step, end_step):
        weave_step(plan, step)


def weave(parts: list[Part], target: Pointer) -> list[Step]:
    """A step, if each part is one dense run of short rows, and together they fill the target."""
    pieces = sorted(((box, part.source) for part in parts for box in part.boxes), key=lambda piece: piece[0].target)
    if not 1 < len(pieces) <= WIDEST or not all(box.loops for box, _ in pieces):
        return []
    (rows, _, total), widths = pieces[0][0].loops[-1], tuple(box.loops[-1].source for box, _ in pieces)
    nests = [((width, 1, 1), (rows, width, total))[width == 1 :] for width in widths]
    if (
        rows < FEWEST_ROWS
        or not sum(widths) == total <= WIDEST
        or 0 in widths
        or [box.loops for box, _ in pieces] != nests
    ):
        return []
    per_step = STEP_BYTES // target.size
    steps = ceil_div(rows, per_step)
    tasks = task_count(2 * target.code.nbytes, steps)
    sources = table([source.code.ctypes.data + box.source * source.size for box, source in pieces])
    plan = Weave(sources, Pointer(target.code, RAW[target.size]), steps, rows - per_step, tasks, widths)
    return [bind(weave_kernel, plan, tasks)]
