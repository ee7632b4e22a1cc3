"""The column reduction of many small matrices, which are called panels here.

Why it is fast: a vector of columns runs down all rows of its panel in registers, and needs no mask: what it reads
beyond the last column gives results that the next panel overwrites. One epilogue serves many panels.
"""

from typing import Any

from nnbench.impls.numba.contract.accumulators import (
    COUNT,
    FIRST_RESULT,
    OFFSET,
    RECORD_WORDS,
    ReduceArgs,
    allocate_accumulators,
    combine_into,
    identity,
    run_epilogue,
)
from nnbench.impls.numba.contract.columns import reduce_edge
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.memory import Variable, store
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Pointer, Value
from nnbench.impls.numba.threads import partition


@traced
def reduce_panels(args: ReduceArgs, results: Pointer, source: Pointer, panels: Any) -> None:
    lanes = args.row_lanes

    def reduce_panel(panel: Value) -> None:
        def reduce_columns(column: Value) -> None:
            def add_run(word: Value) -> None:
                strip = source + (panel * args.panel_stride + column + args.runs[word + OFFSET])
                rows = args.runs[word + COUNT]
                values = reduce_edge(args, strip, rows, lanes, args.columns - column, args.prefetch_distance)
                total.set(combine_into(args, total.get(), values))

            total = Variable(identity(args, lanes))
            for_range(0, args.run_count * RECORD_WORDS, RECORD_WORDS, add_run)
            store(results + (panel * args.columns + column), total.get())

        for_range(0, args.columns, lanes, reduce_columns)

    for_range(0, panels, 1, reduce_panel)


def panel_kernel(args: ReduceArgs, task: int, _: int) -> None:
    results = allocate_accumulators(args)
    first_group, end_group = partition(args.group_count, task, args.tasks)
    for index in range(first_group, end_group):
        group = args.groups + index * RECORD_WORDS
        reduce_panels(args, results, args.source + group[OFFSET], group[COUNT])
        run_epilogue(args, results, group[COUNT] * args.columns, group[FIRST_RESULT] * args.columns)
