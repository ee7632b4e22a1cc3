"""The mismatches of one check become one outcome: first what would allow them, then where they are and why."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnbench.allowances import A_BUG, UNDECIDED, Allowances, allow_option, kind_of, merged
from nnbench.drivers.base import Problem
from nnbench.harness.allowance_search import AllowanceSearch
from nnbench.harness.diagnose import MOST_NAMED, KeptRun, Match, diagnose, is_confirmed, is_small
from nnbench.harness.explain import explain
from nnbench.harness.rounds import Round
from nnbench.outcome import Outcome
from nnbench.tensors.arrays import Arrays

PLAIN_FILLS = ("random", "sharp")  # a fault that is named has to fit a run of each of these too
# These widen a bound for any error that is small enough. So a known fault that gives the very same output goes first.
VAGUE_KINDS = ("activations", "pow", "products", "accumulate", "intermediates")
TELLING_ELEMENTS = 3  # a fault may fit fewer wrong ones by chance


def data_option(round: Round) -> str:
    return "the loaded data" if round.fill == "loaded" else f"--fill={round.fill}"


class Mismatch(NamedTuple):
    """The first in a fill."""

    outcome: Outcome
    data: str  # as a user would ask for it
    matches: tuple[Match, ...] = ()

    def with_matches(self, matches: list[Match]) -> Outcome:
        if not matches:
            return self.outcome
        clause = f"matches {' or '.join(match.name for match in matches[:MOST_NAMED])}"
        return self.outcome._replace(message=f"{self.outcome.message}; {clause}", cause=f"matches {matches[0].name}")


class AllowanceVerdict(NamedTuple):
    """Whether allowances would pass a check, and which."""

    text: str
    would_pass_with: Allowances | None = None
    cause: str = ""
    fill: str = ""  # of the mismatch that shows it best


class Mismatches:
    def __init__(self, problem: Problem, allow: Allowances | None) -> None:
        """`allow` is None for our own kernels, which can state nothing."""
        self.problem = problem
        self.search = None if allow is None else AllowanceSearch(problem, allow)
        self.by_fill: dict[str, Mismatch] = {}
        self.kept_runs: dict[str, KeptRun] = {}  # by fill
        self.keeps_runs = is_small(problem)
        self.needs: Allowances = ()  # that were found by calling the kernel again

    def note_run(self, round: Round, outputs: Arrays) -> None:
        """Call it for every run, right or wrong."""
        if self.keeps_runs and round.fill in PLAIN_FILLS and round.fill not in self.kept_runs:
            self.kept_runs[round.fill] = KeptRun(round, {name: values.copy() for name, values in outputs.items()})

    def note_failure(self, round: Round, outputs: Arrays) -> None:
        """Call it for every run that a wider bound might pass."""
        if self.search:
            self.search.add(round.fill, round.inputs, outputs)

    def note_bug(self, fill: str) -> None:
        if self.search:
            self.search.unexplained = fill

    @property
    def first(self) -> Outcome:
        return next(iter(self.by_fill.values())).outcome

    def add(
        self, plain: Outcome, round: Round, outputs: Arrays, wrong: list[str], poison: int | None, when: str, note: str
    ) -> None:
        """Say where and how the `wrong` outputs are wrong, as far as that succeeds. Trouble must not cost the verdict.

        `when` ends the message, and `note` the detail.
        """
        in_file = f" (in {Path(round.file).name})" if round.file else ""
        plain = plain._replace(message=plain.message + in_file)
        self.by_fill[round.fill] = Mismatch(plain, data_option(round))
        with suppress(Exception):
            specs = self.problem.outputs
            parts = [explain(name, specs[name], outputs[name], round.expected[name], poison) for name in wrong]
            if not parts:
                return
            first, *others = parts
            lines = [first.detail, *(f"mismatch: {other.summary}" for other in others)]
            outcome = plain._replace(
                message=first.summary + when + in_file,
                detail="\n".join([*lines, f"with {data_option(round)}{note}"]),
                wrong_elements=first.wrong_elements,
                relative_error=max(part.relative_error for part in parts) or None,
                cause=plain.cause or first.cause,
            )
            self.by_fill[round.fill] = Mismatch(outcome, data_option(round))
            # What goes wrong only on a later call with the same data is no matter of the formula.
            if not when:
                matches = diagnose(self.problem, round, outputs, first.worst)
                self.by_fill[round.fill] = Mismatch(outcome, data_option(round), matches)

    def confirmed_matches(self, fill: str) -> list[Match]:
        kept_runs = list(self.kept_runs.values())
        with suppress(Exception):
            return [match for match in self.by_fill[fill].matches if is_confirmed(self.problem, match, kept_runs)]
        return []

    @np.errstate(all="ignore")
    def outcome(self, is_whole: bool) -> Outcome:
        """It tells of the first mismatch that no allowance explains, or else of the first, and lists the others.

        Unless the check `is_whole`, some runs are missing, and no allowance can be promised.
        """
        matches = {fill: self.confirmed_matches(fill) for fill in self.by_fill}
        verdict = self.verdict(matches)
        if verdict.would_pass_with and not is_whole:
            verdict = AllowanceVerdict("")
        if verdict.would_pass_with:
            kinds = set(map(kind_of, verdict.would_pass_with))
            matches = {fill: [each for each in found if each.allowance in kinds] for fill, found in matches.items()}
        outcomes = {fill: mismatch.with_matches(matches[fill]) for fill, mismatch in self.by_fill.items()}
        errors = [outcome.relative_error for outcome in outcomes.values() if outcome.relative_error]
        first = outcomes.pop(verdict.fill if verdict.fill in outcomes else next(iter(outcomes)))
        also = [f"also with {self.by_fill[fill].data}: {outcome.message}" for fill, outcome in outcomes.items()]
        return first._replace(
            message="; ".join(filter(None, [verdict.text, first.message])),
            detail="\n".join(filter(None, [first.detail, *also])),
            relative_error=max(errors, default=None),
            would_pass_with=verdict.would_pass_with,
            cause=verdict.cause or first.cause,
        )

    def verdict(self, matches: dict[str, list[Match]]) -> AllowanceVerdict:
        search = self.search
        if search is None:
            return AllowanceVerdict("")
        search.hints = {match.allowance for found in matches.values() for match in found}
        search.settle()
        if search.unexplained is not None:
            return AllowanceVerdict(A_BUG, fill=search.unexplained)
        if search.is_undecided:
            return AllowanceVerdict(f"perhaps within an allowance, but {UNDECIDED}", cause=UNDECIDED)
        if any(kind_of(allowance) in VAGUE_KINDS for allowance in search.found):
            fitting = {*VAGUE_KINDS, *map(kind_of, search.found)}
            for fill, found in matches.items():
                is_telling = (self.by_fill[fill].outcome.wrong_elements or 0) >= TELLING_ELEMENTS
                if is_telling and found and not any(match.allowance in fitting for match in found):
                    return AllowanceVerdict(A_BUG, fill=fill)
        needs = merged([*search.found, *self.needs])
        if not needs:
            return AllowanceVerdict(A_BUG)
        cause = f"needs {'+'.join(dict.fromkeys(map(kind_of, needs)))}"
        return AllowanceVerdict(f"passes with {allow_option(needs)}", needs, cause)
