"""The kernel for a contiguous axis that is kept."""

from typing import Any

from nnbench.impls.numba.contract.totals import (
    ROWS_AT_ONCE,
    WIDE,
    Reduction,
    accumulate,
    combined,
    neutral,
    new_totals,
    terms,
    total_at,
    write,
)
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import (
    PAGE,
    address,
    store,
    store_first,
)
from nnbench.impls.numba.simd.shuffles import join
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer, Value, repeat
from nnbench.impls.numba.threads import share


@traced
def add_columns(plan: Reduction, totals: Pointer, source: Pointer, rows: Any, stride: Any, width: Any) -> None:
    def strips(start: Any, stop: Any, lanes: int, masked: bool) -> None:
        def strip(at: Value) -> None:
            def row_terms(row: Value) -> Value:
                return terms(plan, source + (row * stride + at), lanes, width - at if masked else None)

            def several(first: Value) -> Value:
                return join([row_terms(first + row) for row in range(together)])

            together = 4 if lanes == 16 and not masked else 1  # so that a narrow strip does not wait for its own total
            accumulate(plan, totals + at, lanes, rows & -together, together, several)
            if together > 1:
                accumulate(plan, totals + at, lanes, rows % together, 1, lambda row: row_terms(rows - 1 - row))

        repeat(start, stop, lanes, strip)

    strips(0, width & -WIDE, WIDE, masked=False)
    strips(width & -WIDE, width & -16, 16, masked=False)
    strips(width & -16, width, LANES, masked=True)


def column_kernel(plan: Reduction, task: int, _: int) -> None:
    totals, units = new_totals(plan), plan.parts * plan.group_count
    first_unit, end_unit = share(units, task, plan.tasks)
    for unit in range(first_unit, end_unit):
        part, group = unit // plan.group_count, plan.groups + unit % plan.group_count * 3
        columns = group[1]
        for at in range(0, columns * plan.folds, WIDE):
            store(totals + at, neutral(plan, WIDE))
        for number in range(part * plan.run_count // plan.parts, (part + 1) * plan.run_count // plan.parts):
            run = plan.runs + number * 3
            source, width = plan.source + (group[0] + run[0]), columns * plan.folds - run[2]
            turns = (run[1] + ROWS_AT_ONCE - 1) // ROWS_AT_ONCE if columns > WIDE else 1
            for turn in range(turns):
                # Two streams in one page would confuse the prefetcher, so rows that are close are dealt out in turn.
                first, apart, rows = turn, turns, (run[1] - turn + turns - 1) // turns
                if turns > 1 and address(source + plan.stride) - address(source) >= PAGE:
                    first, apart, rows = turn * ROWS_AT_ONCE, 1, min(ROWS_AT_ONCE, run[1] - turn * ROWS_AT_ONCE)
                add_columns(plan, totals, source + first * plan.stride, rows, apart * plan.stride, width)
        for at in range(0, columns if plan.folds > 1 else 0, LANES):
            total = total_at(plan, totals + at, LANES)
            for other in range(1, plan.folds):
                total = combined(plan, total, total_at(plan, totals + (other * columns + at), LANES))
            store_first(totals + at, total, columns - at)
        write(plan, totals, columns, part * plan.results + group[2])
