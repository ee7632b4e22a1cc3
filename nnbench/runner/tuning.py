"""Searches the knobs of the OpenCL kernels for one problem: one change at a time, keeping each that wins."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nnbench.job import Job
from nnbench.runner import tasks
from nnbench.runner.worker import Worker, WorkerLost
from nnbench.settings import Settings
from nnbench.tuning import Change, Race, Setting

LEAST_GAIN = 0.03


class Outcome(NamedTuple):
    race: Race  # of the winner against the start
    winner: Setting = ()
    tried: int = 0
    table: str = ""  # where the winner was saved


def enter(stage: str) -> None:
    tasks.board.post(0, 0, stage)


def at_bench(job: Job, settings: Settings, method: str, *arguments: Setting) -> Any:
    """Runs in the worker."""
    from nnbench.harness.tuning import bench_for

    try:
        return getattr(bench_for(job, settings, enter), method)(*arguments)
    finally:
        enter("idle")


def wins(race: Race) -> bool:
    return not race.refusal and race.seconds * (1 + max(LEAST_GAIN, race.noise)) < race.best_seconds


def tune(job: Job, settings: Settings, worker: Worker, tell: Callable[[Change, Race], None]) -> Outcome:
    def ask(method: str, *arguments: Setting) -> Any:
        return worker.result(worker.submit(at_bench, job, settings, method, *arguments), settings.timeout)

    def race(best: Setting, candidate: Setting) -> Race:
        try:
            return ask("race", best, candidate)  # type: ignore[no-any-return]
        except WorkerLost as loss:
            return Race(refusal=str(loss), wrong=True)

    start = leader = race((), ())
    best: Setting = ()
    tried: set[Change] = set()
    while change := next((change for change in leader.alternatives if change not in tried), None):
        tried.add(change)
        candidate = (*(kept for kept in best if kept[:2] != change[:2]), change)
        tell(change, result := race(best, candidate))
        if wins(result):
            best, leader = candidate, result
    # Among many races some are won by luck, so the winner has to prove itself once more.
    if best and wins(final := race((), best)):
        return Outcome(final, best, len(tried), ask("save", best))
    return Outcome(start, (), len(tried))
