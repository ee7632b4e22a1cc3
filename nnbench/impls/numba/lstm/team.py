"""Teams of threads, whose members go through a list of phases in step.

A phase is a kernel that is called with a step's number and a member's. Each member has the same part of every phase,
so its weights stay in its cache. A part that its owner does not begin is taken by whoever waits for it.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from nnbench.impls.numba.kernel import Step, bind, call_kernel, subroutine, table, zeros
from nnbench.impls.numba.simd.atomics import atomic, atomic_load, publish, relax
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import LINE

Phase = tuple[Step, int]
PROGRESS_WORDS = 2 * LINE  # of a member: the last phase that was begun, and the last that was finished
PATIENCE = 200  # spins, some microseconds


class Teams(NamedTuple):
    phases: Pointer  # a function, a plan and a step for each
    starts: Pointer  # each team's first phase
    teams: int
    members: int
    progress: Pointer


@subroutine
def try_part(phase: Pointer, number: int, member: int, begun: Pointer) -> bool:
    if atomic_load(begun) >= number or atomic("max", begun, number) >= number:
        return False
    call_kernel(phase[0], phase[1], phase[2], member)
    publish(begun + LINE, number)
    return True


def work(plan: Teams, task: int, _: int) -> None:
    team, member = divmod(task, plan.members)
    progress, patience = plan.progress + team * plan.members * PROGRESS_WORDS, PATIENCE
    for number in range(plan.starts[team] + 1, plan.starts[team + 1] + 1):
        phase = plan.phases + 3 * (number - 1)
        if plan.members == 1:
            call_kernel(phase[0], phase[1], phase[2], 0)
            continue
        try_part(phase, number, member, progress + member * PROGRESS_WORDS)
        stood_in = False
        for other in range(plan.members):
            begun, spins = progress + other * PROGRESS_WORDS, 0
            while atomic_load(begun + LINE) < number:
                if spins == patience and try_part(phase, number, other, begun):
                    stood_in = True
                else:
                    relax(spins)
                spins += 1
        patience = 0 if stood_in else PATIENCE


def clear_progress(plan: Teams, _: int, __: int) -> None:
    for member in range(plan.teams * plan.members):
        plan.progress[member * PROGRESS_WORDS] = plan.progress[member * PROGRESS_WORDS + LINE] = 0


def teamwork(programs: Sequence[Sequence[Phase]], members: int) -> list[Step]:
    """One team for each list of phases."""
    kernels = {id(kernel): kernel for program in programs for kernel, _ in program}
    addresses = {key: kernel.addresses for key, kernel in kernels.items()}
    phases = table([(*addresses[id(kernel)], step) for program in programs for kernel, step in program])
    starts, teams = table([0, *accumulate(map(len, programs))]), len(programs)
    plan = Teams(phases, starts, teams, members, zeros(teams * members * PROGRESS_WORDS, "s64"))
    return [bind(clear_progress, plan), bind(work, plan, teams * members)._replace(plan=(plan, kernels))]


@subroutine
def share(count: int, member: int, members: int) -> tuple[int, int]:
    return count * member // members, count * (member + 1) // members
