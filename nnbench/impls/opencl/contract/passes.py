"""A reduction usually takes one pass. The serial form takes two where each result has many short runs.

The runs of neighbouring results lie side by side, so the first pass goes down the columns in full vectors. The second
one reduces the short rows of those totals, and finishes the results. Here the results are a, b and c:

    run 0   a a a b b b c c c
    run 1   a a a b b b c c c
    totals  A A A B B B C C C
"""

from typing import NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.drivers.contract.problem import Contract
from nnbench.impls.opencl.call import OVERHANG, ClCall
from nnbench.impls.opencl.contract.algebra import accumulator_type
from nnbench.impls.opencl.contract.nest import Nest
from nnbench.impls.opencl.contract.serial import USUAL_WIDTH
from nnbench.tensors.layout import Layout, Term
from nnbench.tensors.loops import Loop
from nnbench.tensors.types import TYPES

TYPE_OF_TOTALS = {"float": "f32", "int": "s32"}  # by accumulator; `long` is absent, since no pass reads s64
FEWEST_RUNS = 64
FEWEST_ELEMENTS = 128 << 10  # that repay the further launches


class Pass(NamedTuple):
    nest: Nest
    src: cl.Buffer
    elements: int  # of src
    dst: cl.Buffer
    algebra: dict[str, object]  # the defines of algebra.cl
    finishes: bool = True  # else it stores the totals as they are
    block: int = 1  # each result fills so many elements, with zeros after it


def suits_two_passes(problem: Contract, whole: Pass) -> bool:
    nest = whole.nest
    has_short_runs = nest.rows and nest.longest_run < USUAL_WIDTH and 0 < nest.kept[0].stride <= USUAL_WIDTH
    has_many_runs = nest.run_stride and len(nest.runs) >= FEWEST_RUNS and whole.elements >= FEWEST_ELEMENTS
    return bool(has_short_runs and has_many_runs and accumulator_type(problem) in TYPE_OF_TOTALS)


def two_passes(call: ClCall, problem: Contract, whole: Pass) -> list[Pass]:
    nest = whole.nest
    inner, *outer = nest.kept
    count = nest.result.size * inner.stride
    type = TYPE_OF_TOTALS[accumulator_type(problem)]
    totals = call.scratch(count * TYPES[type].size + OVERHANG)

    columns = Nest(
        kept=(Loop(inner.extent * inner.stride, (1,)), *outer),
        runs=np.array([[nest.runs[0, 0], len(nest.runs)]]),
        stride=nest.run_stride,
        rows=False,
        result=Layout((count,), (Term(0, 1, count, 1),), 0, count),
    )
    unfinished = {"DST": type, "NORM": "NO_NORM", "INTEGER_DST": type == "s32"}
    first = Pass(columns, whole.src, whole.elements, totals, whole.algebra | unfinished, finishes=False)

    rows = Nest((Loop(nest.result.size, (inner.stride,)),), np.array([[0, nest.longest_run]]), 1, True, nest.result)
    mapped = {"SRC": type, "MAP": "unchanged"}
    return [first, whole._replace(nest=rows, src=totals, elements=count, algebra=whole.algebra | mapped)]
