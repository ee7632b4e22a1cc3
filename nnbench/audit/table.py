"""Findings become a table: a row per fault or variant, and a column per source type."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from nnbench.audit.findings import CORRECT, Finding, Subject
from nnbench.tensors.types import TYPES

EXAMPLES = 3  # of the problems on which one subject was misjudged in one type


class AuditTable:
    def __init__(self, subjects: Sequence[Subject], every_pair: bool) -> None:
        self.subjects = list(subjects)
        self.every_pair = every_pair
        self.tried = Counter[tuple[Subject, str]]()
        self.misjudged = defaultdict[tuple[Subject, str], list[str]](list)
        self.bound_used = defaultdict[tuple[Subject, str], float](float)
        self.allowed: set[tuple[Subject, str]] = set()  # faults that an allowance names, and that have passed

    def add(self, repro: str, type: str, finding: Finding) -> None:
        key = finding.subject, type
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

    def count(self, key: tuple[Subject, str]) -> int:
        return len(self.misjudged.get(key, ()))

    def is_wrong(self, key: tuple[Subject, str]) -> bool:
        """A variant that ever failed, or a fault that always passed."""
        return self.count(key) > 0 and (key[0].kind == CORRECT or self.count(key) == self.tried[key])

    @property
    def failed(self) -> bool:
        return any(map(self.is_wrong, self.tried))

    def cell(self, subject: Subject, type: str) -> str:
        key = subject, type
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
            types = [type for type in TYPES if any(s.driver == driver and t == type for s, t in keys)]
            yield f"{driver:{width + 11}}" + "".join(f"{type:>10}" for type in types)
            for subject in sorted(subjects, key=lambda subject: (subject.kind == CORRECT, subject.kind)):
                cells = "".join(f"{self.cell(subject, type):>10}" for type in types)
                yield f"{subject.kind:11}{subject.name:{width}}{cells}"
            yield ""

    def lines(self) -> Iterator[str]:
        yield from self.rows()
        for key, repros in sorted(self.misjudged.items()):
            (subject, type), word = key, "false alarm" if key[0].kind == CORRECT else "missed"
            if self.every_pair or self.is_wrong(key):
                yield f"{word}: {subject.driver} {type}: {subject.name} ({len(repros)} of {self.tried[key]} problems)"
                yield from (f"    {repro}" for repro in repros[:EXAMPLES])
        faults, tried = [s for s in self.subjects if s.kind != CORRECT], {subject for subject, _ in self.tried}
        wrong = {key[0] for key in self.tried if self.is_wrong(key)}
        allowed = {subject for subject, _ in self.allowed} - tried
        untried = [fault for fault in faults if fault not in tried | allowed]
        yield from (f"blind spot: no {s.driver} problem here could show that {s.name}" for s in untried)
        if self.every_pair:
            yield from self.shares()
        missed = len(wrong.intersection(faults))
        caught = len(faults) - missed - len(untried) - len(allowed)
        yield (
            f"faults:{len(faults)} caught:{caught} missed:{missed} untried:{len(untried)} "
            f"variants:{len(tried.difference(faults))} false_alarms:{len(wrong) - missed}"
            + (f" allowed:{len(allowed)}" if self.allowed else "")
        )

    def shares(self) -> Iterator[str]:
        keys = [key for key in self.tried if key[0].kind != CORRECT]
        groups = {type: [key for key in keys if key[1] == type] for type in TYPES}
        groups |= {s.driver: [key for key in keys if key[0].driver == s.driver] for s in self.subjects}
        for name, members in (groups | {"all": keys}).items():
            if tried := sum(self.tried[key] for key in members):
                caught = tried - sum(map(self.count, members))
                yield f"pairs caught, {name}: {caught} of {tried} ({caught / tried:.2%})"
