"""Teams of threads, whose members go through a list of phases in step.

A phase is some kernels, each called with a number, mostly the step's, and with a member's. Each member has the same
part of every phase, so its weights stay in its cache. A part that its owner does not begin is taken by whoever waits.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from nnbench.impls.numba.kernel import Step, bind, call_kernel, subroutine, table, zeros
from nnbench.impls.numba.simd.atomics import atomic, atomic_load, publish, relax
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value, repeat
from nnbench.impls.numba.threads import LINE

Call = tuple[Step, int]
# A member's two words, on lines of their own: twice the parts that are done, plus one while the next is under way;
# and the phases that are done, which the others wait for.
PROGRESS_WORDS = 2 * LINE
PATIENCE = 200  # spins, some microseconds


class Phase(NamedTuple):
    """The prelude needs nothing of the others' parts of the phase before, so it runs while their news travels."""

    calls: Sequence[Call]
    prelude: Sequence[Call] = ()


class Teams(NamedTuple):
    calls: Pointer  # a function, a plan and a number for each
    cuts: Pointer  # where in `calls` each phase begins, and where the next one's prelude does
    starts: Pointer  # each team's first phase
    teams: int
    members: int
    progress: Pointer


@traced
def make_calls(plan: Teams, first: Operand, last: Operand, member: Operand) -> None:
    def make(place: Value) -> None:
        call_kernel(plan.calls[place], plan.calls[place + 1], plan.calls[place + 2], member)

    repeat(3 * first, 3 * last, 3, make)


@subroutine
def try_part(plan: Teams, cuts: Pointer, phase: int, member: int, progress: Pointer) -> bool:
    """A part is a member's calls of one phase, and its prelude to the next."""
    if atomic_load(progress) != 2 * phase or atomic("max", progress, 2 * phase + 1) != 2 * phase:
        return False
    make_calls(plan, cuts[2 * phase], cuts[2 * phase + 1], member)
    publish(progress + LINE, phase + 1)
    make_calls(plan, cuts[2 * phase + 1], cuts[2 * phase + 2], member)
    publish(progress, 2 * phase + 2)
    return True


def work(plan: Teams, task: int, _: int) -> None:
    team, member = divmod(task, plan.members)
    cuts, phases = plan.cuts + 2 * plan.starts[team], plan.starts[team + 1] - plan.starts[team]
    if plan.members == 1:
        make_calls(plan, cuts[0], cuts[2 * phases], 0)
        return
    progress, patience = plan.progress + team * plan.members * PROGRESS_WORDS, PATIENCE
    for phase in range(phases):
        try_part(plan, cuts, phase, member, progress + member * PROGRESS_WORDS)
        stood_in = False
        for other in range(plan.members):
            theirs, spins = progress + other * PROGRESS_WORDS, 0
            while atomic_load(theirs + LINE) <= phase:
                if spins >= patience and try_part(plan, cuts, phase, other, theirs):
                    stood_in = True
                else:
                    relax(spins)
                spins += 1
        patience = 0 if stood_in else PATIENCE


def clear_progress(plan: Teams, _: int, __: int) -> None:
    for member in range(plan.teams * plan.members):
        plan.progress[member * PROGRESS_WORDS] = plan.progress[member * PROGRESS_WORDS + LINE] = 0


def teamwork(programs: Sequence[Sequence[Phase]], members: int) -> list[Step]:
    """One team for each list of phases. A team's first phase has no prelude."""
    runs = [run for program in programs for phase in program for run in (phase.prelude, phase.calls)]
    calls = table([word for run in runs for kernel, number in run for word in (*kernel.addresses, number)])
    cuts, starts = table([*accumulate(map(len, [*runs, ()]))]), table([0, *accumulate(map(len, programs))])
    teams = len(programs)
    plan = Teams(calls, cuts, starts, teams, members, zeros(teams * members * PROGRESS_WORDS, "s64"))
    working = bind(work, plan, teams * members)._replace(plan=(plan, runs))
    return [working] if members == 1 else [bind(clear_progress, plan), working]
