"""An endless, seeded stream of problems that favour edges."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from random import Random
from typing import TYPE_CHECKING

from nnbench.drivers import all_drivers, family_primitive, primitive_names, primitive_of
from nnbench.drivers.base import Problem
from nnbench.drivers.options import flag_of
from nnbench.errors import UsageError
from nnbench.job import Job
from nnbench.script.expand import parse_jobs
from nnbench.script.refusals import Guide

if TYPE_CHECKING:
    from nnbench.plugins.supports import Supports

Offer = Mapping[str, "Supports"]  # what one plug-in takes, by primitive
ELEMENTS = 50_000  # by default, about the most that a problem's largest tensor holds
MOST_MISSES = 10_000  # invalid problems in a row
FAMILY_CHANCE = 0.2  # of each family that a primitive has


def pinned_options(tokens: Sequence[str]) -> dict[str, list[str]]:
    """For each driver that is named, or else for all but the installed ones, the options that hold in every problem."""
    primitives = {flag_of(name): name for name in primitive_names()}
    pinned: dict[str, list[str]] = {}
    for token in tokens:
        if token.lower() in primitives:
            options = pinned.setdefault(primitives[token.lower()], [])
        elif pinned and token.startswith("--") and not token.startswith(("--batch", "--load", "--expect", "--replay")):
            options.append(token)
        else:
            raise UsageError(f"{token}: fuzz takes drivers ({', '.join(primitives)}), each with options to hold")
    return pinned or {name: [] for name in primitives.values() if name in all_drivers()}


def is_usable(job: Job, elements: int) -> bool:
    """Blocks and borders on many axes can make a small problem take gigabytes."""
    if job.settled or not job.problem:
        return False
    return max(spec.layout.size for spec in job.problem.replace().tensors.values()) <= max(16 * elements, 1 << 20)


def random_problem(driver: str, rng: Random, elements: int) -> Problem:
    primitive = primitive_of(driver)
    for family in primitive.families:
        if rng.random() < FAMILY_CHANCE:
            return family_primitive(driver, family).draw(rng, elements)
    return primitive.draw(rng, elements)


def random_jobs(
    tokens: Sequence[str], seed: int, elements: int, offers: Sequence[Offer] = (), guide: Guide | None = None
) -> Iterator[Job]:
    """`elements` is about the most that a problem's largest tensor holds. With `offers`, one of them takes each job."""
    pinned = pinned_options(tokens)
    takers = {driver: [offer[driver] for offer in offers if driver in offer] for driver in pinned}
    # Where none is offered, every test is skipped, and the run's verdict says so.
    drivers = [driver for driver in pinned if takers[driver]] or list(pinned)
    misses = 0
    for number in count():
        rng = Random(f"{seed} {number}")
        driver = rng.choice(drivers)
        problem = random_problem(driver, rng, max(1, round(elements ** rng.uniform(0.6, 1))))
        if guide:
            problem = guide.adapted(problem)
        supports = rng.choice(takers[driver]) if takers[driver] else None
        if supports:
            problem = supports.adapted(problem, rng)
        *options, descriptor = problem.words()
        valid = [job for job in parse_jobs([*options, *pinned[driver], descriptor]) if is_usable(job, elements)]
        if supports:
            valid = [job for job in valid if job.problem and supports.takes(job.problem.replace())]
        misses = 0 if valid else misses + 1
        if misses > MOST_MISSES:
            wanted = "problem that the implementation supports" if supports else "valid problem"
            raise UsageError(f"no {wanted} was found with {' '.join(tokens) or 'any driver'}")
        for job in rng.sample(valid, min(1, len(valid))):
            if not guide or (job.problem and guide.keeps(job.problem)):
                yield job
