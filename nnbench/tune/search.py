"""Searches the knobs for one problem: one change at a time, keeping each that wins."""

from collections.abc import Callable
from typing import NamedTuple

from nnbench.errors import UsageError
from nnbench.harness.worker import Progress
from nnbench.job import Job
from nnbench.runner.pending import MOST_TRIES
from nnbench.runner.worker import Worker, WorkerLost
from nnbench.settings import Settings
from nnbench.tune.race import BEST, Change, Race, Setting

LEAST_GAIN = 0.03


class Tuned(NamedTuple):
    race: Race  # of the winner against the start
    winner: Setting = ()
    tried: int = 0


def race_task(progress: Progress, job: Job, settings: Settings, best: Setting, candidate: Setting) -> Race:
    from nnbench.tune.bench import bench_for

    progress.begin(settings)
    return bench_for(job, settings, progress).race(best, candidate)


def save_task(progress: Progress, job: Job, settings: Settings, winner: Setting) -> str:
    from nnbench.tune.bench import bench_for

    progress.begin(settings)
    return bench_for(job, settings, progress).save(winner)


def race_in(worker: Worker, job: Job, settings: Settings, best: Setting, candidate: Setting) -> Race:
    for _ in range(MOST_TRIES):
        try:
            race = worker.result(worker.submit(race_task, job, settings, best, candidate), settings.timeout)
        except WorkerLost as loss:
            race = Race(loss.outcome, loss.outcome) if loss.culprit == BEST else Race(loss.outcome)
            if loss.culprit is None:
                continue
        if race.outcome.failed or race.best_outcome.failed:  # it may have spoiled the device's context or memory
            worker.stop()
        break
    return race


def save_in(worker: Worker, job: Job, settings: Settings, winner: Setting) -> str:
    """Returns the path of the tuning table."""
    try:
        return worker.result(worker.submit(save_task, job, settings, winner), settings.timeout)
    except WorkerLost as loss:
        raise UsageError(f"the winner was not saved: {loss}") from None


def wins(race: Race) -> bool:
    return race.speedup > 1 + max(LEAST_GAIN, race.noise)


def search(race: Callable[[Setting, Setting], Race], tell: Callable[[Setting, Race], None]) -> Tuned:
    """`race` takes the best setting and a candidate. `tell` hears of each candidate."""
    start = leader = race((), ())
    best: Setting = ()
    tried: set[Change] = set()
    while change := next((change for change in leader.alternatives if change not in tried), None):
        tried.add(change)
        candidate = (*(kept for kept in best if kept[:2] != change[:2]), change)
        result = race(best, candidate)
        if result.best_outcome.failed and not best:  # the shipped setting fails only now and then
            return Tuned(Race(result.best_outcome), (), len(tried))
        if result.best_outcome.failed:  # so does the leader, and the search goes on without it
            tell(best, Race(result.best_outcome))
            best = ()
            leader = start
            continue
        tell((change,), result)
        if wins(result):
            best = candidate
            leader = result
    if not best:
        return Tuned(start, (), len(tried))
    # Among many races some are won by luck, so the winner has to prove itself once more.
    final = race((), best)
    if final.best_outcome.failed:
        return Tuned(Race(final.best_outcome), (), len(tried))
    if final.outcome.failed:
        tell(best, final)
    return Tuned(final, best, len(tried)) if wins(final) else Tuned(start, (), len(tried))
