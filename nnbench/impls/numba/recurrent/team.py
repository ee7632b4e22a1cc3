"""Teams of threads that run a list of phases, with a barrier after each.

A phase is some calls of kernels. Each call gets a number, mostly the step, and the thread's rank in its team. A rank
has the same share of every phase, so its weights stay in its core's cache.

The barrier is split: a thread arrives, does the next phase's overlapped calls, and only then waits. A thread that has
waited for a share that nobody has begun runs it itself, so a team makes progress even if a thread never comes.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from nnbench.impls.numba.compiler import subroutine
from nnbench.impls.numba.kernel import BoundKernel, bind, call_kernel, table, zeros
from nnbench.impls.numba.simd.atomics import atomic_load, atomic_rmw, spin_once, store_release
from nnbench.impls.numba.simd.control import for_range
from nnbench.impls.numba.simd.tracing import traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.threads import PADDED_WORD

KernelCall = tuple[BoundKernel, int]
CALL_WORDS = 3  # function, arguments and number
# Each rank has two words of progress.
CLAIM = 0  # twice the shares that are done, plus one while the next is under way
ARRIVED = PADDED_WORD  # the number of barriers that it has reached, which the others wait on
PROGRESS_WORDS = 2 * PADDED_WORD
SPINS_BEFORE_STEALING = 200  # some microseconds


class Phase(NamedTuple):
    calls: Sequence[KernelCall]
    overlapped: Sequence[KernelCall] = ()  # need nothing from other ranks, so they run within the preceding barrier


class TeamArgs(NamedTuple):
    calls: Pointer
    bounds: Pointer  # for each phase, where in `calls` its own begin, and where the next phase's overlapped ones do
    first_phases: Pointer  # for each team, and then the end
    teams: int
    team_size: int
    progress: Pointer


@traced
def run_calls(args: TeamArgs, first: Operand, end: Operand, rank: Operand) -> None:
    def run_call(word: Value) -> None:
        call_kernel(args.calls[word], args.calls[word + 1], args.calls[word + 2], rank)

    for_range(CALL_WORDS * first, CALL_WORDS * end, CALL_WORDS, run_call)


@subroutine
def try_share(args: TeamArgs, bounds: Pointer, phase: int, rank: int, progress: Pointer) -> bool:
    """Claim and run one rank's share of a phase. Return False if it is taken, or the share before it is not done."""
    claim = progress + CLAIM
    if atomic_load(claim) != 2 * phase or atomic_rmw("max", claim, 2 * phase + 1) != 2 * phase:
        return False
    run_calls(args, bounds[2 * phase], bounds[2 * phase + 1], rank)
    store_release(progress + ARRIVED, phase + 1)
    run_calls(args, bounds[2 * phase + 1], bounds[2 * phase + 2], rank)
    store_release(claim, 2 * phase + 2)
    return True


def team_kernel(args: TeamArgs, task: int, _: int) -> None:
    team, rank = divmod(task, args.team_size)
    bounds = args.bounds + 2 * args.first_phases[team]
    phases = args.first_phases[team + 1] - args.first_phases[team]
    if args.team_size == 1:
        run_calls(args, bounds[0], bounds[2 * phases], 0)
        return
    team_progress = args.progress + team * args.team_size * PROGRESS_WORDS
    patience = SPINS_BEFORE_STEALING
    for phase in range(phases):
        try_share(args, bounds, phase, rank, team_progress + rank * PROGRESS_WORDS)
        stole = False
        # After the last phase, the pool waits for the other ranks.
        for other in range(args.team_size) if phase + 1 < phases else range(rank, rank + 1):
            progress = team_progress + other * PROGRESS_WORDS
            spins = 0
            while atomic_load(progress + ARRIVED) <= phase:
                if spins >= patience and try_share(args, bounds, phase, other, progress):
                    stole = True
                else:
                    spin_once(spins)
                spins += 1
        # A thread that missed this phase will probably miss the next one too.
        patience = 0 if stole else SPINS_BEFORE_STEALING


def reset_progress_kernel(args: TeamArgs, _: int, __: int) -> None:
    for thread in range(args.teams * args.team_size):
        args.progress[thread * PROGRESS_WORDS + CLAIM] = 0
        args.progress[thread * PROGRESS_WORDS + ARRIVED] = 0


def bind_teams(programs: Sequence[Sequence[Phase]], team_size: int) -> list[BoundKernel]:
    """Return the kernels that run each list of phases on a team of its own. A first phase has no overlapped calls."""
    call_lists = [calls for program in programs for phase in program for calls in (phase.overlapped, phase.calls)]
    threads = len(programs) * team_size
    args = TeamArgs(
        calls=table([word for calls in call_lists for kernel, number in calls for word in (*kernel.addresses, number)]),
        bounds=table([*accumulate(map(len, [*call_lists, ()]))]),
        first_phases=table([0, *accumulate(map(len, programs))]),
        teams=len(programs),
        team_size=team_size,
        progress=zeros(threads * PROGRESS_WORDS, "s64"),
    )
    kernel = bind(team_kernel, args, threads).keeping(call_lists)
    return [kernel] if team_size == 1 else [bind(reset_progress_kernel, args), kernel]
