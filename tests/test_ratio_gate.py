"""--min-ratio. The ratios here are so far from the gate that no machine's speed decides a test."""

import shlex

import pytest
import yaml
from helpers import ROOT
from helpers import nnbench as command
from reporting import EVERY_FORMAT, REPORTS, P, folder, formats_that_fail  # noqa: F401

import nnbench
from nnbench.record import Record
from nnbench.report.verdict import Verdict


def timed(impl, role, problem, milliseconds, baseline=""):
    fields = {"median_ms": milliseconds, "status": "PASSED" if milliseconds else "SKIPPED"}
    return Record(
        driver="lrn",
        problem=f"--lrn {problem}",
        repro="",
        impl=impl,
        role=role,
        min_ratio=0.8,
        baseline=baseline,
        **fields,
    )


def objections(*records):
    return [text for _, text in Verdict(records).objections()]


def test_each_problem_is_held_to_its_fastest_peer():
    peers = [timed(peer, "peer", problem, ms) for peer, ms in (("a", 1), ("b", 9)) for problem in ("ic4", "ic5")]
    assert objections(*peers, timed("mine", "plug-in", "ic4", 1.2), timed("mine", "plug-in", "ic5", 0.1)) == []
    assert objections(*peers, timed("mine", "plug-in", "ic4", 2), timed("mine", "plug-in", "ic5", 0.1)) == [
        "mine is below --min-ratio=0.8 on 1 of 2 problems, down to 0.50x of the fastest of a, b on lrn ic4"
    ]


def test_a_named_baseline_takes_the_place_of_the_peers():
    times = (("a", "peer", 1), ("numba", "own", 4), ("mine", "plug-in", 2))
    assert objections(*(timed(impl, role, "ic4", ms, "numba") for impl, role, ms in times)) == []


def test_a_gate_that_judges_nothing_fails():
    assert "no ratio to a" in objections(timed("a", "peer", "ic4", None), timed("mine", "plug-in", "ic4", 1))[0]
    assert "no ratio to a baseline" in objections(timed("mine", "plug-in", "ic4", 1))[0]
    assert "no implementation" in objections(timed("a", "peer", "ic4", 1), timed("b", "peer", "ic4", 1))[0]


def test_every_format_agrees():
    arguments = ("--impl=good.py,numpy", "--mode=P", "--fix-times-per-prb=3", *P)
    assert command(*arguments, "--min-ratio=1e-9", *REPORTS).returncode == 0
    assert formats_that_fail() == set()
    result = command(*arguments, "--min-ratio=1e9", "--report=run.jsonl")
    assert (result.returncode, "good.py is below --min-ratio" in result.stderr) == (1, True)
    command("report", "run.jsonl", *REPORTS)
    assert formats_that_fail() == EVERY_FORMAT


@pytest.mark.parametrize("arguments", ["--min-ratio=1", "--mode=P --min-ratio=0", "--mode=P --min-ratio=nan"])
def test_a_gate_that_cannot_work_is_refused(arguments):
    with pytest.raises(nnbench.UsageError, match="--min-ratio"):
        nnbench.run(f"{arguments} --lrn ic4")


def test_the_sample_jobs_gate_is_a_valid_command():
    steps = yaml.safe_load((ROOT / "examples/ci-job.yml").read_text())["jobs"]["nnbench"]["steps"]
    (words,) = (shlex.split(step["run"]) for step in steps if step.get("name") == "Time")
    assert "--min-ratio=0.8" in words
    assert nnbench.run([word.replace("--mode=P", "--mode=L").replace("./mine", "./good") for word in words[1:]])
