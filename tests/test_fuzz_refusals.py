"""fuzz learns what an implementation accepts."""

from itertools import islice
from pathlib import Path

import pytest
from helpers import nnbench
from reporting import PLUG_IN, folder  # noqa: F401

from nnbench.script.fuzz import random_jobs
from nnbench.script.refusals import Answer, Guide

COUNT = 300
BATCH = 6


def is_plain(problem):
    usual = ("--lstm", "--dt", "--dir", "--gates", "--with", "--tag")
    options = {word.partition("=")[0] for word in problem.option_words()}
    return options <= set(usual) and set(problem.with_) <= {"bias", "h0", "c0"} and problem.sic == problem.dhc


def is_whole_vectors_of_bf16(problem):
    return is_plain(problem) and problem.dt == "bf16" and problem.dhc % 16 == 0


def accepted(tokens, accepts):
    guide = Guide(["mine"], 0)
    jobs = random_jobs(tokens, 0, 3000, guide=guide)
    answers = []
    while len(answers) < COUNT:
        answers += [Answer("mine", job.problem, not accepts(job.problem)) for job in islice(jobs, BATCH)]
        guide.learn(answers[-BATCH:])
    return [answer.problem for answer in answers if not answer.is_refused]


@pytest.mark.parametrize(("accepts", "types"), [(is_plain, 3), (is_whole_vectors_of_bf16, 1)])
def test_most_problems_are_accepted_and_they_still_vary(accepts, types):
    assert sum(accepts(job.problem) for job in islice(random_jobs(["--lstm"], 0, 3000), COUNT)) < COUNT / 10
    problems = accepted(["--lstm"], accepts)
    assert len(problems) > COUNT / 2
    assert len({problem.dt for problem in problems}) == types
    assert {problem.dir for problem in problems} == {"fwd", "rev", "bi", "bisum"}
    assert {problem.l for problem in problems} == {1, 2, 3}


def test_two_values_that_are_refused_only_together():
    problems = accepted(["--lrn"], lambda problem: problem.alg == "within" or problem.dt == "f32")
    assert len(problems) > 0.85 * COUNT
    assert len({(problem.alg, problem.dt) for problem in problems}) == 4


def test_without_refusals_the_problems_are_those_of_the_seed():
    assert accepted([], lambda problem: True) == [job.problem for job in islice(random_jobs([], 0, 3000), COUNT)]


def test_held_options_hold_though_they_are_refused():
    assert accepted(["--lrn", "--dt=f16"], lambda problem: problem.dt == "f32") == []


def test_a_run_does_not_depend_on_its_workers():
    refusal = """
    if problem.sdt != problem.ddt or problem.attr_scales or len(problem.dims) > 3:
        raise nnbench.Unsupported("not that")
    *sources"""
    Path("picky.py").write_text(
        "import nnbench" + PLUG_IN.format(fault="values[...] = 77").replace("\n    *sources", refusal)
    )
    words = "fuzz", "--impl=picky.py", "--count=24", "--elements=200", "--shrink=0", "--concat"
    summaries = [nnbench(*words, f"--jobs={jobs}", f"--output={jobs}").stdout.splitlines()[-1] for jobs in (1, 2)]
    assert summaries[0] == summaries[1]
    assert "skipped:0" not in summaries[0]
    assert Path("1").read_text() == Path("2").read_text()
