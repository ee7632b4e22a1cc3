"""Findings become a table: a row per fault or variant, and a column per source type."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from nnbench.audit.findings import CORRECT, Finding, Subject
from nnbench.tensors.types import TYPES

EXAMPLES = 3  # of the problems on which one subject was misjudged in one type
KIND_WIDTH = 11
CELL_WIDTH = 10


class Key(NamedTuple):
    """A cell of the table."""

    subject: Subject
    type: str

    @property
    def is_variant(self) -> bool:
        return self.subject.kind == CORRECT


class AuditTable:
    def __init__(self, subjects: Sequence[Subject], every_pair: bool) -> None:
        self.subjects = list(subjects)
        self.every_pair = every_pair
        self.tried = Counter[Key]()
        self.misjudged = defaultdict[Key, list[str]](list)
        self.bound_used = defaultdict[Key, float](float)
        self.allowed: set[Key] = set()  # faults that an allowance names, and that have passed

    def add(self, repro: str, type: str, finding: Finding) -> None:
        key = Key(finding.subject, type)
        if finding.subject not in self.subjects:  # a variant under allowances, which goes behind its driver's others
            drivers = [subject.driver for subject in self.subjects]
            self.subjects.insert(len(drivers) - drivers[::-1].index(finding.subject.driver), finding.subject)
        if finding.is_allowed and not finding.failure:
            self.allowed.add(key)
            return
        self.tried[key] += 1
        self.bound_used[key] = max(self.bound_used[key], finding.bound_used)
        if finding.misjudged:
            self.misjudged[key].append(f"{repro}  # {finding.failure or f'bound used: {finding.bound_used:.2g}'}")

    def count(self, key: Key) -> int:
        return len(self.misjudged.get(key, ()))

    def is_wrong(self, key: Key) -> bool:
        """A variant that ever failed, or a fault that always passed."""
        return self.count(key) > 0 and (key.is_variant or self.count(key) == self.tried[key])

    @property
    def failed(self) -> bool:
        return any(map(self.is_wrong, self.tried))

    def cell(self, subject: Subject, type: str) -> str:
        key = Key(subject, type)
        if not self.tried[key]:
            return "allowed" if key in self.allowed else "-"
        if self.is_wrong(key):
            return "FAILED" if subject.kind == CORRECT else "MISSED"
        if subject.kind == CORRECT:
            return f"{self.bound_used[key]:.2f}"
        return f"{self.tried[key] - self.count(key)}/{self.tried[key]}" if self.every_pair else "caught"

    def rows(self) -> Iterator[str]:
        width = max(len(subject.name) for subject in self.subjects)
        keys = self.allowed.union(self.tried)
        for driver, subjects in groupby(self.subjects, lambda subject: subject.driver):
            used_types = {key.type for key in keys if key.subject.driver == driver}
            types = [type for type in TYPES if type in used_types]
            yield driver.ljust(KIND_WIDTH + width) + "".join(type.rjust(CELL_WIDTH) for type in types)
            for subject in sorted(subjects, key=lambda subject: (subject.kind == CORRECT, subject.kind)):
                cells = "".join(self.cell(subject, type).rjust(CELL_WIDTH) for type in types)
                yield subject.kind.ljust(KIND_WIDTH) + subject.name.ljust(width) + cells
            yield ""

    def examples(self) -> Iterator[str]:
        for key, repros in sorted(self.misjudged.items()):
            if self.every_pair or self.is_wrong(key):
                error = "false alarm" if key.is_variant else "missed"
                problems = f"{len(repros)} of {self.tried[key]} problems"
                yield f"{error}: {key.subject.driver} {key.type}: {key.subject.name} ({problems})"
                yield from (f"    {repro}" for repro in repros[:EXAMPLES])

    def shares(self) -> Iterator[str]:
        keys = [key for key in self.tried if not key.is_variant]
        groups = {type: [key for key in keys if key.type == type] for type in TYPES}
        for driver in dict.fromkeys(subject.driver for subject in self.subjects):
            groups[driver] = [key for key in keys if key.subject.driver == driver]
        groups["all"] = keys
        for name, members in groups.items():
            tried = sum(self.tried[key] for key in members)
            caught = tried - sum(map(self.count, members))
            if tried:
                yield f"pairs caught, {name}: {caught} of {tried} ({caught / tried:.2%})"

    def lines(self) -> Iterator[str]:
        faults = [subject for subject in self.subjects if subject.kind != CORRECT]
        tried = {key.subject for key in self.tried}
        wrong = {key.subject for key in self.tried if self.is_wrong(key)}
        allowed = {key.subject for key in self.allowed} - tried
        untried = [fault for fault in faults if fault not in tried | allowed]
        missed = len(wrong.intersection(faults))
        caught = len(faults) - missed - len(untried) - len(allowed)

        yield from self.rows()
        yield from self.examples()
        for fault in untried:
            yield f"blind spot: no {fault.driver} problem here could show that {fault.name}"
        if self.every_pair:
            yield from self.shares()
        yield (
            f"faults:{len(faults)} caught:{caught} missed:{missed} untried:{len(untried)} "
            f"variants:{len(tried.difference(faults))} false_alarms:{len(wrong) - missed}"
            + (f" allowed:{len(allowed)}" if self.allowed else "")
        )
