"""One problem becomes a result for each implementation. The reference is computed once for them all."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

from nnbench.drivers.base import Problem
from nnbench.errors import UsageError
from nnbench.harness.check import Check, checker_outcome
from nnbench.harness.dumps import Dumps
from nnbench.harness.implementations import forget, open_implementation, start_processes
from nnbench.harness.limits import impossible_seconds, limit_share, limits_for, raised_cpu_limits
from nnbench.harness.loop import check_rounds, time_checks
from nnbench.harness.mistrust import mistrust
from nnbench.harness.rounds import Round, rounds
from nnbench.harness.stored_outputs import StoredCheck
from nnbench.harness.timing import Timing
from nnbench.harness.unjudged import run_unjudged
from nnbench.harness.worker import Progress
from nnbench.numerics.accuracy import Accuracy
from nnbench.outcome import Kind, Outcome, Stage, Stop
from nnbench.plugin import Engine
from nnbench.result import LimitShare, Result, Work
from nnbench.settings import UNJUDGED_MODES, Settings

CLEARLY_BEATEN = 1.03  # a share of the limit
limits_sought: set[tuple[str, Engine]] = set()  # by this worker, for a kind of device


class JobRun:
    """Implementations are known by their numbers in `settings.impls`."""

    def __init__(self, progress: Progress, index: int, problem: Problem, load: str | None, settings: Settings) -> None:
        self.progress = progress
        self.index = index
        self.problem = problem
        self.load = load
        self.settings = settings
        self.checks: dict[int, Check] = {}
        self.load_failures: dict[int, Outcome] = {}
        self.dumps: dict[Check, Dumps] = {}
        self.timings: dict[Check, Timing] = {}
        self.doubts: dict[Accuracy, str] = {}  # why a pass would mean little
        self.work = Work(problem.flops, problem.input_bytes, problem.output_bytes)

    def results(self, chosen: list[int]) -> list[Result]:
        start = perf_counter()
        self.progress.enter(Stage.LOAD)
        start_processes([self.settings.impls[number] for number in chosen], self.settings)
        for number in chosen:
            self.open(number)
        if self.checks:
            self.check_and_time()
        results = {number: Result(outcome) for number, outcome in self.load_failures.items()}
        results |= {number: self.finish(number, check) for number, check in self.checks.items()}
        own_ms = sum(result.elapsed_ms for result in results.values())
        shared_ms = (1e3 * (perf_counter() - start) - own_ms) / len(chosen)
        return [results[number]._replace(elapsed_ms=results[number].elapsed_ms + shared_ms) for number in chosen]

    def open(self, number: int) -> None:
        impl = self.settings.impls[number]
        enter = partial(self.progress.enter, impl=number if impl.role == "own" else None)

        def tell_failure(check: Check) -> None:
            self.progress.tell_failure(number, Result(check.outcome, check.implementation.identity))

        if impl.is_stored:
            check: Check = StoredCheck(self.problem, self.load, tell_failure, self.settings.allowances(impl))
        else:
            enter(Stage.LOAD)
            try:
                implementation = open_implementation(impl, self.settings)
            except Stop as stop:
                self.load_failures[number] = stop.outcome
                return
            allow = self.settings.allowances(impl, implementation.identity.stated(self.problem.driver))
            check = Check(
                self.problem, implementation, enter, tell_failure, allow=None if impl.role == "own" else allow
            )
        self.checks[number] = check
        if self.settings.dump:
            self.dumps[check] = Dumps(self.settings.dump, self.index, self.problem, impl.name, self.settings.seed)

    def check_and_time(self) -> None:
        checks = list(self.checks.values())
        try:
            if self.settings.mode in UNJUDGED_MODES:
                run_unjudged(checks, self.problem, self.load, self.settings)
                return
            data = check_rounds(checks, self.rounds(), self.settings, self.dump)
            if data:
                self.work = self.work._replace(flops=self.problem.flops_on(data.round.inputs))
                self.timings = {timing.check: timing for timing in time_checks(checks, data, self.settings)}
        except UsageError:
            raise
        except Exception as error:  # one problem's trouble must not cost the run, nor a verdict that is known
            for check in checks:
                if check.passing:
                    check.stop(checker_outcome(error, Stage.REFERENCE))

    def rounds(self) -> Iterator[Round]:
        """Notes on the way whether the data can be trusted. One telling round is enough for that."""
        self.progress.enter(Stage.REFERENCE)
        checks = self.checks.values()
        first_accuracy = next(iter(checks)).accuracy
        for round in rounds(self.problem, self.load, self.settings, first_accuracy):
            for accuracy in {check.accuracy for check in checks if check.goes_on}:
                self.note_doubt(round.under(self.problem, accuracy))
            yield round
            del round  # so that two are not in memory at once
            self.progress.enter(Stage.REFERENCE)

    def note_doubt(self, round: Round) -> None:
        if round.accuracy not in self.doubts:
            self.doubts[round.accuracy] = mistrust(self.problem, round)
        elif self.doubts[round.accuracy] and not mistrust(self.problem, round):
            self.doubts[round.accuracy] = ""

    def dump(self, check: Check, round: Round) -> None:
        if check in self.dumps:
            self.dumps[check].add(round.fill, round.inputs, check.outputs, round.expected, check.outcome.failed)

    def finish(self, number: int, check: Check) -> Result:
        timing = self.timings.get(check)
        times = timing.times() if timing else None
        is_own_or_peer = self.settings.impls[number].role != "plug-in"
        limit = self.judge_time(check, times.median_ms / 1e3, is_own_or_peer) if times else None
        kernel = check.kernel
        warnings = tuple(dict.fromkeys(text for call in check.prepared_calls for text in call.warnings))
        check.release()
        check.finish()
        outcome = check.outcome
        doubt = self.doubts.get(check.accuracy)
        if outcome.passed and doubt:
            outcome = Outcome(Kind.WEAK_DATA, Stage.REFERENCE, doubt)
        identity = check.implementation.identity
        spoiled = outcome.may_have_spoiled(identity.device.kind)
        if spoiled:
            forget(self.settings.impls[number], self.settings)
        return Result(
            outcome,
            identity,
            kernel,
            warnings=warnings,
            bound_used=None if check.stopped else check.bound_used,
            failed_fills={fill: check.bound_used_by_fill.get(fill, 0.0) for fill in check.failed_fills},
            dumps=self.dumps[check].paths if check in self.dumps else (),
            elapsed_ms=1e3 * check.seconds,
            work=self.work,
            times=None if check.stopped else times,
            limit=None if check.stopped else limit,
            spoiled_worker=spoiled and not check.implementation.isolated,
        )

    def judge_time(self, check: Check, seconds: float, is_own_or_peer: bool) -> LimitShare | None:
        """Sets a time against the machine's limits. One that is far beyond them fails the test."""
        device = check.implementation.identity.device
        if (device.kind, self.settings.engine) not in limits_sought:  # this stage waits until the GPU is free
            self.progress.enter(Stage.LIMITS)
            limits_sought.add((device.kind, self.settings.engine))
        limits = limits_for(device, self.settings.engine, self.settings.timeout)
        if not limits:
            return None
        # Loaded data may settle a result early, and a trivial problem needs no input.
        needs_all_work = not (self.load or self.problem.trivial)
        if needs_all_work and seconds < impossible_seconds(self.problem, self.work, limits, device):
            message = f"{1e6 * seconds:.3g} us is far beyond this machine's limit, so the timed calls skip the work"
            check.stop(Outcome(Kind.TIMING, Stage.TIMING, message))
        if not seconds:
            return None
        limit = limit_share(self.problem, self.work, limits, seconds)
        # A built-in kernel that is right and beats a CPU's limits shows that they were measured in a slow spell.
        is_evidence = is_own_or_peer and needs_all_work and check.outcome.passed
        if is_evidence and device.kind == "cpu" and limit.limit_share > CLEARLY_BEATEN:
            self.progress.enter(Stage.LIMITS)
            limit = limit_share(self.problem, self.work, raised_cpu_limits(limits, self.settings.timeout), seconds)
        return limit
