"""The runs of a problem with post-ops.

Aimed rows meet operands that vary, which tests the post-ops and shows the reduction through them. The rows that the
problem would have without post-ops meet neutral operands, which keeps all that they test as far as the chain lets it.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from nnbench.drivers.contract.aims import Survey, aimed, choose, survey
from nnbench.drivers.contract.operands import Draw, draw_operands, moderate, neutral_operands, special, whole, wide
from nnbench.drivers.contract.rows import Rows
from nnbench.tensors.arrays import Array, Arrays
from nnbench.tensors.layout import ceil_div

Run = tuple[Array, Arrays]  # the rows, and the operands
MOST_DRAWS = 8  # of operands, in search of some that leave a live result to enough rows
ENOUGH_LIVE_ROWS = 0.5
AIMED_TURNS = 16
ENOUGH_RESULTS = 16  # for each kind of aim; a small problem with fewer gets several runs
MOST_RUNS = 6


def telling_operands(rows: Rows, kind: Draw) -> tuple[Arrays, Survey]:
    """One operand can hide every result, as a negative factor before relu does."""
    drawn = []
    for _ in range(MOST_DRAWS if len(rows.problem.inputs) > 1 else 1):
        operands = draw_operands(rows.problem, rows.rng, kind)
        drawn.append((operands, survey(rows, operands)))
        if drawn[-1][1].live_share >= ENOUGH_LIVE_ROWS:
            break
    return max(drawn, key=lambda pair: pair[1].live_share)


def aimed_run(rows: Rows, kind: Draw, **wishes: bool) -> Run:
    operands, found = telling_operands(rows, kind)
    return aimed(rows, choose(rows, found, strays=True, **wishes), rows.anywhere()), operands


def aimed_runs(rows: Rows, kind: Draw, **wishes: bool) -> Iterator[Run]:
    count = min(ceil_div(ENOUGH_RESULTS, rows.count), MOST_RUNS) if rows.is_small else 1
    return (aimed_run(rows, kind, **wishes) for _ in range(count))


def turns(rows: Rows) -> Iterator[Run]:
    """Let the places take turns at deciding a live result. In a sum every element does, in each run."""
    operands, found = telling_operands(rows, moderate)
    alg = rows.problem.alg
    all_places = rows.all_turns(AIMED_TURNS) if alg in ("max", "min") else rows.turns(AIMED_TURNS)
    for places in islice(all_places, 1 if alg in ("sum", "mean") else None):
        yield aimed(rows, choose(rows, found, strays=False), places), operands


def with_neutral_operands(rows: Rows, runs: Iterator[Array]) -> Iterator[Run]:
    problem = rows.problem
    operands = {name: np.full(problem.inputs[name].dims, value) for name, value in neutral_operands(problem).items()}
    return ((values, operands) for values in runs)


def with_operands(rows: Rows, fill: str, plain_runs: Callable[[str], Iterator[Array]]) -> Iterator[Run]:
    """`plain_runs` yields the rows of a fill without post-ops."""
    problem = rows.problem
    if not problem.attr_post_ops:
        yield from with_neutral_operands(rows, plain_runs(fill))
        return
    if fill == "random":
        yield aimed_run(rows, moderate, between=True)
        return
    if fill == "sharp":
        yield from aimed_runs(rows, whole)
        yield from aimed_runs(rows, moderate, between=True)
        yield from turns(rows)
        # These results have more bits than an aimed row of a narrow type can give.
        yield from ((values, draw_operands(problem, rows.rng, moderate)) for values in plain_runs("random"))
        if problem.alg in ("max", "min"):
            return
    elif fill == "extreme":
        yield from aimed_runs(rows, wide, large=True, between=True)
    elif len(problem.inputs) > 1:
        yield from aimed_runs(rows, special)
    yield from with_neutral_operands(rows, plain_runs(fill))
