"""What an implementation says that it supports, and how fuzz follows it."""

import pickle
from itertools import islice

import pytest

from nnbench import api
from nnbench.errors import Unavailable, UsageError
from nnbench.plugins.supports import read_supports
from nnbench.script.expand import parse_jobs
from nnbench.script.fuzz import random_jobs

# What is stated, the problem, whether a plain plug-in takes it, and whether an allow-list does.
CASES = [
    ({}, "--contract --stag=ba --spad=1x1 --axes=0 3x4", True, True),
    ({}, "--contract --alg=max 3x4", True, False),
    ({"alg": "any"}, "--contract --alg=max 3x4", True, True),
    ({"alg": ["sum", "any"]}, "--contract --alg=any 3x4", True, True),
    ({"alg": ["sum", "any"]}, "--contract --alg=max 3x4", False, False),
    ({"alg": "mul"}, "--contract --alg=prod 3x4", True, True),
    ({"axes": 1}, "--contract --axes=none 3x4", False, False),
    ({"axes": -1}, "--contract --axes=2 3x4x5", True, True),
    ({"axes": "0+1", "rank": 3}, "--contract 3x4", False, False),
    ({"dt": ["f32", "bf16"]}, "--contract --dt=bf16 3x4", True, True),
    ({"dt": ["f32", "bf16"]}, "--contract --sdt=bf16 --ddt=f32 3x4", True, False),
    ({"dt": "f32"}, "--contract --ddt=s8 3x4", False, False),
    ({"dt": "f32", "ddt": "any"}, "--contract --ddt=s8 3x4", True, True),
    ({"padded": False}, "--concat --stag=nChw8c 1x3x2x2:1x8x2x2", False, False),
    ({"attr-scales": "none", "inputs": 2}, "--concat 2x3:2x4", True, True),
    ({"stag": "abx"}, "--concat --stag=abx:ba 2x3:2x4", False, False),
    ({"stag": "nchw", "dtag": "abx"}, "--concat 1x3x2x2:1x8x2x2", True, True),
    ({"dtag": "abx"}, "--concat --stag=nhwc 1x3x2x2:1x8x2x2", False, False),
    ({"tag": ["nchw", "axb"]}, "--lrn --tag=nwc ic3iw2", True, True),
    ({"tag": "nchw"}, "--lrn ic3iw2", False, False),
    ({"ls": 5, "beta": 0.75, "k": 1}, "--lrn ic8", True, True),
    ({"ls": [3, 5]}, "--lrn ic8ls7", False, False),
    ({}, "--lstm --with=bias --tag=ntc t3sic8", True, False),
    ({"with": ["bias", "h0"]}, "--lstm --with=bias --tag=ntc t3sic8", True, True),
    ({"with": "bias+h0"}, "--lstm t3sic8", False, False),
    ({"dt": "f32,bf16", "rank": range(1, 3)}, "--contract --dt=bf16 3x4", True, True),
    ({"dt": {"f32", "bf16"}, "rank": range(1, 3)}, "--contract --dt=bf16 3x4x5", False, False),
    ({"dims": ["3x4", "5x6"]}, "--contract 3x4", True, True),
    ({"dims": "3x4"}, "--contract 4x3", False, False),
]


@pytest.mark.parametrize(("stated", "line", "plain", "allow_list"), CASES)
def test_what_is_taken(stated, line, plain, allow_list):
    (job,) = parse_jobs(line.split())
    assert read_supports(job.problem.driver, stated).takes(job.problem) == plain
    assert read_supports(job.problem.driver, stated, allow_list=True).takes(job.problem) == allow_list


@pytest.mark.parametrize(
    ("primitive", "stated", "message"),
    [
        ("contract", {"algo": "sum"}, r"contract has no algo \(did you mean alg\?\)"),
        ("contract", {"alg": "summ"}, "alg cannot be summ"),
        ("contract", {"dt": "float32"}, "supports: dt cannot be float32"),
        ("contract", {"rank": "<=4"}, "rank cannot be <=4"),
        ("contract", {"padded": "no"}, "padded cannot be no"),
        ("lrn", {"ls": "3-5"}, "ls cannot be 3-5"),
        ("lrn", {"dt": []}, "dt lists no value"),
        ("contarct", {}, r"did you mean contract\?"),
        ("lrn", ["dt"], "needs keys with values"),
    ],
)
def test_a_mistake_is_named(primitive, stated, message):
    with pytest.raises(Unavailable, match=message):
        read_supports(primitive, stated)


@pytest.mark.parametrize(
    ("primitive", "stated"),
    [
        ("lstm", {"l": 1}),
        ("contract", {"alg": "sum", "rank": 2, "axes": 1, "dt": ["f32", "bf16"]}),
        ("concat", {"stag": "abx", "dtag": "nchw", "axis": -1}),
        ("lrn", {"ls": [3, 5], "beta": 0.75}),
    ],
)
def test_fuzz_draws_varied_problems_that_are_taken(primitive, stated):
    supports = pickle.loads(pickle.dumps(read_supports(primitive, stated, allow_list=True)))
    problems = [job.problem for job in islice(random_jobs([], 0, 3000, [{primitive: supports}]), 30)]
    assert all(problem.driver == primitive and supports.takes(problem) for problem in problems)
    assert len(set(problems)) > 25


def test_a_plain_plug_in_states_what_it_supports(tmp_path):
    path = tmp_path / "sums.py"
    body = "def contract(problem, tensors):\n    raise RuntimeError('reached')\n"
    path.write_text(f"supports = {{'contract': {{'alg': 'sum'}}}}\n{body}")
    skipped, reached = api.run("--contract --alg=max,sum 3x4", path)
    assert (skipped.status, skipped.reason) == ("SKIPPED", "it supports only alg sum")
    assert "reached" in reached.reason
    path.write_text(f"supports = {{'contract': {{'algo': 'sum'}}}}\n{body}")
    with pytest.raises(UsageError, match="contract has no algo"):
        api.run("--contract 3x4", path)
