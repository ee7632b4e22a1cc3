"""Steers random problems toward what the implementations accept, from which ones they have refused.

A trait is a suspect while it has been seen only in refused problems. Each refusal is shared out among its suspects,
as in fitting a noisy-OR model, and a problem is drawn less often the more blame its traits have. None is ruled out.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING
from itertools import combinations
from random import Random
from typing import NamedTuple

from nnbench.drivers.base import Problem
from nnbench.drivers.options import ordered_fields
from nnbench.script.traits import WIDEST_VECTOR, Trait, field_traits, traits_of
from nnbench.tensors.layout import round_up
from nnbench.tensors.types import TYPES

Suspect = Trait | tuple[Trait, Trait]  # two traits may each be accepted, but not together
MOST_REMEMBERED = 256  # refusals, and accepted problems; a suspect whose refusals are forgotten is tried again
FITTING_STEPS = 4
SHARPNESS = 1.3  # a small share of a refusal counts for still less, so that a bystander gets tried again
CAUTION = 3  # a trait with the blame for n refusals is drawn (1 + n) ** CAUTION times less often
PLAIN_SHARES = 1.0, 1.0, 0.9, 0.8, 0.5  # of the fields that get their defaults, until some problem is accepted
PATIENCE = 24  # refusals after which a primitive with no accepted problem counts as a suspect
TRIAL_CHANCE = 0.1  # of trying a suspect alone in an accepted problem, which clears a bystander whatever its blame
MOST_TRIES = 60  # for one problem; the options that the user holds may leave only unlikely ones


class Answer(NamedTuple):
    impl: str
    problem: Problem
    is_refused: bool


def shares(refusals: Sequence[list[Suspect]], guilt: Mapping[Suspect, float]) -> Iterator[tuple[Suspect, float]]:
    """Each refusal, divided among its suspects."""
    for suspects in refusals:
        total = sum(guilt[suspect] for suspect in suspects)
        yield from ((suspect, guilt[suspect] / total) for suspect in suspects)


def shared_blame(refusals: Sequence[list[Suspect]]) -> dict[Suspect, float]:
    """A suspect that explains many refusals takes the blame off those that only came along with it."""
    counts = Counter(suspect for suspects in refusals for suspect in suspects)
    guilt = dict.fromkeys(counts, 1.0)  # the chance that it causes a refusal
    for _ in range(FITTING_STEPS):
        sums = dict.fromkeys(counts, 0.0)
        for suspect, share in shares(refusals, guilt):
            sums[suspect] += share
        guilt = {suspect: sums[suspect] / (counts[suspect] + 1) for suspect in counts}
    blame = dict.fromkeys(counts, 0.0)
    for suspect, share in shares(refusals, guilt):
        blame[suspect] += share**SHARPNESS
    return blame


def plainer(problem: Problem, rng: Random) -> Problem:
    """For the search for a first accepted problem. Many a kernel has one type only, or needs whole vectors."""
    share = rng.choice(PLAIN_SHARES)
    keeps_types = rng.random() < 0.5
    keeps_sizes = rng.random() < 0.5
    whole_vectors = rng.random() < 0.4
    changes = {}
    for field in ordered_fields(type(problem)):
        value = getattr(problem, field.name)
        is_type = isinstance(value, str) and value in TYPES
        is_kept = (is_type and keeps_types) or (not field.metadata and keeps_sizes)
        if field.default is MISSING:
            if whole_vectors and isinstance(value, int):
                changes[field.name] = round_up(value, WIDEST_VECTOR)
        elif rng.random() < share and not is_kept:
            changes[field.name] = field.default
    return problem.replace(**changes)


class Experience:
    """With one implementation, on one primitive."""

    def __init__(self) -> None:
        self.accepted: deque[Problem] = deque(maxlen=MOST_REMEMBERED)
        self.refused: deque[list[Trait]] = deque(maxlen=MOST_REMEMBERED)
        self.cleared: set[Suspect] = set()
        self.blame: dict[Suspect, float] = {}
        self.tried_alone: set[Trait] = set()
        self.trial: Problem | None = None

    def add(self, problem: Problem, is_refused: bool) -> None:
        traits = traits_of(problem.replace())  # a copy, so that the problem keeps no tensors
        if is_refused:
            self.refused.append(traits)
        else:
            self.accepted.append(problem)
            self.cleared.update(traits, combinations(traits, 2))

    def suspects(self, traits: list[Trait]) -> list[Suspect]:
        alone: list[Suspect] = [trait for trait in traits if trait not in self.cleared]
        return alone or [pair for pair in combinations(traits, 2) if pair not in self.cleared]

    def fit(self) -> None:
        self.blame = shared_blame([self.suspects(traits) for traits in self.refused])

    def chance_of(self, suspects: Iterable[Suspect]) -> float:
        return math.prod((1 + self.blame[suspect]) ** -CAUTION for suspect in suspects if suspect in self.blame)

    def chance(self, problem: Problem) -> float:
        """With which a valid problem is kept."""
        if not self.refused:
            return 1.0
        if problem == self.trial:
            self.tried_alone.update(traits_of(problem.replace()))
            return 1.0
        if not self.accepted:
            return min(1.0, PATIENCE / len(self.refused)) ** CAUTION
        traits = traits_of(problem.replace())
        return self.chance_of([*traits, *combinations(traits, 2)])

    def adapted(self, problem: Problem, rng: Random) -> Problem:
        """Fields with suspect values take those of an accepted problem. The result may be invalid."""
        if not self.refused:
            return problem
        if not self.accepted:
            return plainer(problem, rng)
        model = rng.choice(self.accepted)
        by_field = field_traits(problem)
        untried = [key for key, traits in by_field.items() if set(traits) - self.cleared - self.tried_alone]
        if untried and rng.random() < TRIAL_CHANCE:
            key = rng.choice(untried)
            self.trial = model.replace(**{key: getattr(problem, key)})
            return self.trial
        keys = [key for key, traits in by_field.items() if rng.random() >= self.chance_of(traits)]
        return problem.replace(**{key: getattr(model, key) for key in keys})


class Guide:
    """The implementations take turns to have a problem drawn for them. While none refuses, it changes nothing."""

    def __init__(self, impls: Sequence[str], seed: int) -> None:
        self.impls = deque(impls)
        self.rng = Random(f"{seed} refusals")
        self.experience: defaultdict[tuple[str, str], Experience] = defaultdict(Experience)
        self.tries = 0

    def adapted(self, problem: Problem) -> Problem:
        return self.experience[self.impls[0], problem.driver].adapted(problem, self.rng)

    def keeps(self, problem: Problem) -> bool:
        """It grows less choosy with each try."""
        chance = self.experience[self.impls[0], problem.driver].chance(problem)
        if self.rng.random() >= chance ** (1 - self.tries / MOST_TRIES):
            self.tries += 1
            return False
        self.tries = 0
        self.impls.rotate(-1)
        return True

    def learn(self, answers: Iterable[Answer]) -> None:
        for answer in answers:
            self.experience[answer.impl, answer.problem.driver].add(answer.problem, answer.is_refused)
        for experience in self.experience.values():
            experience.fit()
