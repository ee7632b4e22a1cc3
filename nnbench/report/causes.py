"""Failures, grouped by their cause. Only the groups are kept, so memory stays small however long the run."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nnbench.allowances import A_BUG, UNDECIDED, allow_option, merged, names_of
from nnbench.outcome import BEYOND_ANY_BOUND, WRONG_RESULTS, Kind, Stage
from nnbench.record import Record
from nnbench.report.allowances import InForce
from nnbench.report.text import counted, printable, show_error, show_share

MOST_CAUSES = 200  # further ones share a group for each kind
MOST_FIXED_SHOWN = 5
# Failures that say nothing about a kernel.
NO_VERDICTS: dict[str, str] = {
    Kind.INVALID: "a fault in the list of problems, so no kernel ran",
    Kind.LOST_LINK: "a fault of the launcher or the link, so the kernel is not judged",
    Kind.INTERNAL_ERROR: "a fault of nnbench, so the kernel is not judged",
}


class Cause(NamedTuple):
    """What the failures of a group have in common: the allowances that they need, or else the rest."""

    is_known: bool
    allowances: tuple[str, ...] = ()  # without their numbers
    kind: str = ""
    stage: str = ""
    text: str = ""
    is_migrated: bool = False  # so no allowance was tried


class Example(NamedTuple):
    """The smaller of two is the better one."""

    is_unshrunk: bool
    size: float  # in bytes
    length: int  # of the repro; it decides where the sizes are not known
    repro: str
    reason: str

    @classmethod
    def of(cls, record: Record) -> "Example":
        repro = record.shrunk or record.repro
        size = record.input_bytes + record.output_bytes or math.inf
        if record.shrunk:  # its size and its reason are not in the record's fields
            return cls(False, 0, len(repro), repro, "")
        return cls(True, size, len(repro), repro, record.reason)


def needed_allowances(record: Record) -> tuple[str, ...]:
    """--allow does not reach nnbench's own kernels."""
    return () if record.role == "own" else record.would_pass_with or ()


def cause_of(record: Record) -> Cause:
    is_known = record.status == "KNOWN"
    if needed_allowances(record):
        return Cause(is_known, names_of(needed_allowances(record)))
    is_untried = record.migrated and record.kind == Kind.MISMATCH and record.role != "own"
    return Cause(is_known, (), record.kind or record.status.lower(), record.stage, record.cause, is_untried)


@dataclass
class Group:
    cause: Cause
    drivers: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Example] = field(default_factory=dict)  # the smallest of each driver
    needs: tuple[str, ...] = ()  # the allowances under which all of them pass
    fills: dict[str, None] = field(default_factory=dict)  # in order
    least_error: float = math.inf  # in bounds, of those that have a size
    greatest_error: float = 0.0
    relative_error: float = 0.0  # the greatest
    unbounded: int = 0  # failures whose error is no multiple of a bound

    def add(self, record: Record) -> None:
        self.drivers[record.driver] += 1
        example = Example.of(record)
        self.examples[record.driver] = min(example, self.examples.get(record.driver, example))
        self.needs = merged([*self.needs, *needed_allowances(record)])
        self.fills |= dict.fromkeys(record.failed_fills)
        error = record.bound_used or 0.0
        if error >= BEYOND_ANY_BOUND:
            self.unbounded += 1
            error = record.first_error or 0.0
        if 1 < error < BEYOND_ANY_BOUND:
            self.least_error = min(self.least_error, error)
            self.greatest_error = max(self.greatest_error, error)
        if record.relative_error and record.relative_error < BEYOND_ANY_BOUND:
            self.relative_error = max(self.relative_error, record.relative_error)

    @property
    def count(self) -> int:
        return self.drivers.total()

    @property
    def is_bug(self) -> bool:
        is_untried = self.cause.is_migrated or self.cause.text == UNDECIDED
        return not (self.needs or is_untried or self.cause.kind in NO_VERDICTS)

    @property
    def verdict(self) -> str:
        """The first thing that a user reads."""
        if self.needs:
            return printable(f"passes with {allow_option(self.needs)}")
        if self.cause.is_migrated:
            return "not tried with allowances, which release 0.1.0 did not have"
        if self.cause.text == UNDECIDED:
            return "perhaps within an allowance"
        if self.cause.kind == Kind.EXCEPTION:  # which may come of its set-up as well as of a bug
            return "it raised an exception"
        return NO_VERDICTS.get(self.cause.kind, A_BUG)

    @property
    def title(self) -> str:
        """The verdict, the count, and what went wrong."""
        cause = self.cause
        title = f"{self.verdict} ({counted(self.count, 'known failure' if cause.is_known else 'test')})"
        if cause.kind:
            is_usual = not cause.stage or (cause.kind in WRONG_RESULTS and cause.stage == Stage.RUN)
            title += f": {cause.kind}" if is_usual or cause.kind == cause.stage else f": {cause.kind} in {cause.stage}"
        return printable(f"{title}, {cause.text}" if cause.text else title)

    @property
    def error(self) -> str:
        """Both in bounds and against the values, since a bound may be 1e-7 of a value or 1e-2."""
        clauses = []
        if self.greatest_error:
            extremes = dict.fromkeys(map(show_error, (self.least_error, self.greatest_error)))
            clauses.append(f"{' to '.join(extremes)} times the bound")
        if self.unbounded:
            some = f"in {counted(self.unbounded, 'test')} " if self.unbounded < self.count else ""
            clauses.append(f"{some}a result that has to be exact is not, or NaN or infinity is out of place")
        if self.relative_error:
            clauses.append(f"up to {show_share(self.relative_error)} a typical value")
        return "; ".join(clauses)

    def facts(self) -> Iterator[tuple[str, str]]:
        """Each with its name."""
        if self.error:
            yield "error", self.error
        if self.fills:
            yield "fills", printable(", ".join(self.fills))
        for driver, count in self.drivers.most_common():
            example = self.examples[driver]
            name = f"smallest of {count} in {driver}" if len(self.drivers) > 1 else "smallest"
            yield printable(name), printable(f"nnbench {example.repro}")
            if example.reason:
                yield "reason", printable(example.reason)

    def lines(self) -> list[str]:
        return [self.title, *(f"    {name}: {text}" for name, text in self.facts())]


class Causes:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.by_impl: dict[str, dict[Cause, Group]] = {}
        self.in_force = InForce()
        self.fixed = 0  # known failures that now pass
        self.fixed_repros: list[str] = []  # the first of them
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        self.in_force.add(record)
        if record.failed_or_known:
            self.group_of(record).add(record)
        elif record.is_fixed:
            self.fixed += 1
            if self.fixed <= MOST_FIXED_SHOWN:
                self.fixed_repros.append(record.repro)

    def group_of(self, record: Record) -> Group:
        groups = self.by_impl.setdefault(record.impl, {})
        cause = cause_of(record)
        if cause.text and cause not in groups and len(groups) >= MOST_CAUSES:
            cause = cause._replace(text="further causes")
        if cause not in groups:
            groups[cause] = Group(cause)
        return groups[cause]

    def groups(self, impl: str) -> list[Group]:
        """Bugs come first and known failures last. Among equals, the larger group comes first."""
        return sorted(
            self.by_impl[impl].values(),
            key=lambda group: (group.cause.is_known, not group.is_bug, bool(group.needs), -group.count),
        )

    def heading(self, impl: str) -> str:
        groups = self.groups(impl)
        known = sum(group.count for group in groups if group.cause.is_known)
        failures = sum(group.count for group in groups) - known
        counts = [counted(failures, "failure")] if failures else []
        counts += [counted(known, "known failure")] if known else []
        return printable(f"{impl}: {' and '.join(counts)}, in {counted(len(groups), 'group')}")

    def remedy(self, *impls: str) -> str:
        """The one --allow that leaves only the bugs of these implementations, if any allowance helps."""
        groups = [group for impl in impls for group in self.groups(impl) if not group.cause.is_known]
        needs = [allowance for group in groups for allowance in group.needs]
        if not needs:
            return ""
        # It takes the place of the run's own --allow, so it has to hold that too.
        in_force = set.intersection(*(self.in_force.everywhere.get(impl, set()) for impl in impls))
        option = allow_option([*in_force, *needs])
        left = sum(group.count for group in groups if not group.needs)
        if not left:
            return printable(f"{option} would leave no failure")
        only_bugs = all(group.is_bug or group.needs for group in groups)
        return printable(f"{option} would leave only {'the bugs: ' if only_bugs else ''}{counted(left, 'failure')}")

    @property
    def common_remedy(self) -> str:
        """Where several implementations need allowances, the one --allow for all of them."""
        impls = [impl for impl in self.by_impl if self.remedy(impl)]
        return printable(f"for {' and '.join(impls)} at once, {self.remedy(*impls)}") if len(impls) > 1 else ""

    def fixed_lines(self) -> list[str]:
        if not self.fixed:
            return []
        verb = "passes" if self.fixed == 1 else "pass"
        title = f"{counted(self.fixed, 'known failure')} now {verb}, so the report of --known can be renewed"
        more = [f"    and {self.fixed - MOST_FIXED_SHOWN} more"] if self.fixed > MOST_FIXED_SHOWN else []
        return [title, *(printable(f"    nnbench {repro}") for repro in self.fixed_repros), *more]

    def lines(self) -> Iterator[str]:
        """All of it as plain text."""
        yield from self.in_force.lines()
        yield from self.fixed_lines()
        for impl in self.by_impl:
            yield ""
            yield self.heading(impl)
            for group in self.groups(impl):
                yield from (f"  {line}" for line in group.lines())
            if self.remedy(impl):
                yield f"  {self.remedy(impl)}"
        if self.common_remedy:
            yield ""
            yield self.common_remedy

    def members(self, records: Iterable[Record]) -> dict[tuple[str, Cause], list[Record]]:
        """The failures among the records that were added, by implementation and cause."""
        found: dict[tuple[str, Cause], list[Record]] = {}
        for record in records:
            if record.failed_or_known:
                found.setdefault((record.impl, self.group_of(record).cause), []).append(record)
        return found
