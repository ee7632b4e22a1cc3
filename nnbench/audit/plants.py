"""Planted faults and correct variants go through the real check of one problem."""

from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import tee
from random import Random
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from nnbench.allowances import Allowances, kind_of, merged
from nnbench.audit.findings import CORRECT, USING_ALLOWANCES, Finding, Subject
from nnbench.audit.memory_faults import MEMORY_FAULTS
from nnbench.audit.planted import Kernel, Library, Tamper, filled
from nnbench.audit.workspace_faults import WORKSPACE_FAULTS
from nnbench.drivers import family_primitive, primitive_for, primitive_of
from nnbench.drivers.base import Problem
from nnbench.drivers.faults import Compute, Fault, computed_in
from nnbench.drivers.fills import Seeds
from nnbench.drivers.named_faults import NAMED_BY
from nnbench.errors import Invalid
from nnbench.harness.calls import in_calls
from nnbench.harness.check import Check
from nnbench.harness.loop import check_rounds, time_checks
from nnbench.harness.rounds import Round, rounds
from nnbench.job import Job
from nnbench.numerics.accuracy import STRICT, Accuracy
from nnbench.numerics.allowed import using
from nnbench.outcome import BREAKDOWNS, Kind
from nnbench.plugin import Device
from nnbench.plugins.local import LocalImplementation
from nnbench.plugins.supports import ANY
from nnbench.settings import Settings
from nnbench.tensors.arrays import Arrays
from nnbench.tensors.tensor import Tensors

VISIBLE = 1e-6  # a probe's result has changed if an element has moved by more than this
TIMED_CALLS = 20
SAMPLE_PROBLEMS = 200
SAMPLE_ELEMENTS = 1 << 20


class Plant(NamedTuple):
    subject: Subject
    applies: Callable[[Problem], object]
    compute: Compute
    call: Tamper = Kernel.run


def heading(driver: str, family: str) -> str:
    """Name the primitive that judges a problem."""
    return f"{driver} {family}" if family in primitive_of(driver).families else driver


def plants(driver: str, family: str = "") -> list[Plant]:
    """What applies to a problem is decided by rules and probes, without a look at the check's data or verdict."""
    primitive = family_primitive(driver, family)
    title = heading(driver, family)
    known: list[tuple[Problem, Arrays, Arrays]] = []  # each probe, with its inputs and its right outputs

    def changes_the_maths(fault: Fault, problem: Problem) -> bool:
        if not fault.when(problem) or not fault.is_probed_on(problem):
            return bool(fault.when(problem))
        if not known:
            probes = primitive.probes(problem, Seeds(str(problem)).fresh("probe"))
            known.extend((probe, inputs, primitive.reference(probe, inputs)) for probe, inputs in probes)
        return not all(
            np.allclose(values, right[name], VISIBLE, VISIBLE, equal_nan=True)
            for probe, inputs, right in known
            for name, values in in_calls(fault.compute, probe, inputs).items()
        )

    found = []
    for fault in primitive.faults:
        found.append(Plant(Subject(title, fault.kind, fault.name), partial(changes_the_maths, fault), fault.compute))
    for misuse in (*MEMORY_FAULTS, *WORKSPACE_FAULTS):
        found.append(Plant(Subject(title, misuse.kind, misuse.name), misuse.when, primitive.reference, misuse.call))
    found.append(Plant(Subject(title, CORRECT, "the reference, rounded once"), lambda _: True, primitive.reference))
    for variant in primitive.variants:
        found.append(Plant(Subject(title, CORRECT, variant.name), variant.when, variant.compute))
    return found


def subjects(driver: str, family: str = "") -> list[Subject]:
    """Without those faults of memory that no problem of this primitive can have, as a sample of them shows."""
    sample: list[Problem] = []
    for seed in range(SAMPLE_PROBLEMS):
        with suppress(Invalid):
            problem = family_primitive(driver, family).draw(Random(seed), SAMPLE_ELEMENTS)
            problem.validate()
            if filled(problem.tensors, "output"):
                sample.append(problem)
    return [
        plant.subject for plant in plants(driver, family) if plant.call is Kernel.run or any(map(plant.applies, sample))
    ]


def allowances(settings: Settings) -> Allowances:
    return merged([*settings.allow, *settings.granted])


def as_implementation(plant: Plant, whole: Problem) -> LocalImplementation:
    library = Library(plant.compute, whole)

    def prepare(problem: Problem, tensors: Tensors) -> Callable[[], None]:
        kernel = Kernel(library, problem, tensors)

        def run() -> None:
            kernel.calls += 1
            plant.call(kernel)

        return run

    supports = {whole.driver: dict.fromkeys(whole.opt_in_keys, ANY)}
    module = SimpleNamespace(supports=supports, **{whole.driver: prepare})
    return LocalImplementation(module, Device("audit"), built_in=False)


def allowed_plants(problem: Problem, accuracy: Accuracy) -> list[Plant]:
    """Correct variants that use all of the allowances for functions, operands and sums."""
    title = heading(problem.driver, problem.family)
    is_wider = accuracy.computes_worse_than(STRICT)
    return [
        Plant(Subject(title, CORRECT, name), lambda _: is_wider, computed_in(using(accuracy, sign)))
        for name, sign in USING_ALLOWANCES.items()
    ]


def check(plant: Plant, problem: Problem, data: Iterator[Round], settings: Settings) -> Finding:
    # Explaining and diagnosing would take most of an audit's time.
    test = Check(problem, as_implementation(plant, problem), thorough=False, allow=allowances(settings))
    timed = check_rounds([test], data, settings)
    if timed and test.passing:
        time_checks([test], timed, replace(settings, fix_times_per_prb=TIMED_CALLS, max_ms_per_prb=1))
    if test.outcome.kind == Kind.MEMORY:
        raise MemoryError
    if test.outcome.kind in BREAKDOWNS:  # which must not count as a catch
        raise RuntimeError(f"{plant.subject.name!r} broke on {problem}\n{test.outcome.detail}")
    failure = test.outcome.reason if test.outcome.failed else ""
    touching = primitive_for(problem).touching(problem, allowances(settings))
    is_allowed = NAMED_BY.get(plant.subject.name, "") in set(map(kind_of, touching))
    return Finding(plant.subject, failure, test.bound_used, is_allowed)


def audit_job(job: Job, settings: Settings, settled: Container[str], variants: bool) -> list[Finding]:
    """Of the faults that apply, apart from those whose names are `settled`; and if wanted, of the correct variants."""
    problem = job.problem
    assert problem
    accuracy = primitive_for(problem).accuracy(problem, allowances(settings))
    if not filled(problem.tensors, "output"):
        return []

    def is_wanted(subject: Subject) -> bool:
        return variants if subject.kind == CORRECT else subject.name not in settled

    candidates = [*plants(problem.driver, problem.family), *allowed_plants(problem, accuracy)]
    with np.errstate(all="ignore"):
        chosen = [plant for plant in candidates if is_wanted(plant.subject) and plant.applies(problem)]
        copies = tee(rounds(problem, job.load, settings, accuracy), len(chosen))
        return [check(plant, problem, data, settings) for plant, data in zip(chosen, copies, strict=True)]
