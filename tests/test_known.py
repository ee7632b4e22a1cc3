"""--known, and the status KNOWN."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import nnbench as command
from reporting import EVERY_FORMAT, REPORTS, P, folder, formats_that_fail, records, write_plug_in  # noqa: F401
from test_causes import failure
from test_reports import record, save

import nnbench
from nnbench.report.changes import changes
from nnbench.report.known import read_known
from nnbench.report.verdict import Verdict

USUAL = {"bound_used": 50.0, "failed_fills": ("sharp", "extreme"), "wrong_elements": 8, "relative_error": 0.01}


def judged(old, new):
    return read_known([save(Path("old.jsonl"), [old])], []).judged(new)


def statuses(path="r.jsonl"):
    return [each["status"] for each in records(path)]


@pytest.mark.parametrize("status", ["FAILED", "KNOWN"])
@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({}, ""),
        ({"impl": "./mine"}, ""),
        ({"bound_used": 3.0, "wrong_elements": 1, "failed_fills": ("extreme", "sharp")}, ""),
        ({"bound_used": 51.0}, "50 -> 51 times the bound"),
        ({"bound_used": 1e30}, "50 -> infinitely many times the bound"),
        ({"wrong_elements": 9}, "8 -> 9 wrong elements"),
        ({"relative_error": 0.5}, "0.01 -> 0.5 times a typical value"),
        ({"kind": "crash"}, "mismatch -> crash"),
        ({"failed_fills": ("sharp",)}, "fills sharp+extreme -> sharp"),
        ({"failed_fills": ("sharp", "extreme", "special")}, "fills sharp+extreme -> sharp+extreme+special"),
    ],
)
def test_only_the_same_failure_is_known(status, change, difference):
    found = judged(failure(status=status, **USUAL), failure(**USUAL | change))
    assert found.status == ("FAILED" if difference else "KNOWN")
    assert found.since_known == (difference and f"not the known failure: {difference}")


@pytest.mark.parametrize("old", [failure(size=7), failure("other"), record("mine", shape="ic100")])
def test_another_tests_failure_accepts_nothing(old):
    assert judged(old, failure()) == failure()


def test_an_internal_error_is_never_known():
    assert judged(failure(kind="internal error"), failure(kind="internal error")).status == "FAILED"


@pytest.mark.parametrize(
    ("fills", "error", "status"),
    [(("extreme", "special"), 2, "KNOWN"), (("extreme", "special"), 90, "FAILED"), (("sharp", "extreme"), 2, "FAILED")],
)
def test_a_failure_of_the_first_release_is_known_by_its_first_fill(fills, error, status):
    detail = "dst[0]: got 3, expected 1, error {}, bound 1e-05\nwith --fill=extreme"
    old = {"schema": 1, "driver": "lrn", "problem": "--lrn ic100", "repro": "--impl=mine --lrn ic100", "impl": "mine"}
    old |= {"status": "FAILED", "reason": "mismatch: 1 of 2 elements", "detail": detail.format(2), "bound_used": 2e5}
    Path("old.jsonl").write_text(json.dumps(old))
    new = failure(failed_fills=fills, fill_errors=(error / 1e-5, 1e30), bound_used=1e30)
    assert read_known([Path("old.jsonl")], []).judged(new).status == status


@pytest.mark.parametrize(
    ("fields", "is_green"),
    [
        ({}, True),
        ({"kind": "crash"}, True),
        ({"kind": "exception", "stage": "prepare"}, False),
        ({"settled": True}, False),
    ],
)
def test_a_known_failure_is_a_check_only_if_the_kernel_was_called(fields, is_green):
    known = failure(status="KNOWN", **fields)
    assert (not Verdict([known]).objections()) == is_green
    assert (not Verdict([known, record("numba")]).objections()) == is_green


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([failure()], failure(status="KNOWN"), "same"),
        ([failure(status="KNOWN")], failure(status="KNOWN", bound_used=9.0), "worse"),
        ([failure(failed_fills=("sharp",))], failure(failed_fills=("random", "sharp")), "worse"),
        ([failure(status="KNOWN")], failure(status="PASSED"), "fixed"),
        ([failure(status="KNOWN")], failure(status="SKIPPED"), "missing"),
        ([failure(status="PASSED")], failure(status="KNOWN"), "broken"),
        ([], failure(status="KNOWN"), "added"),
    ],
)
def test_compare_takes_known_for_a_failure(old, new, verdict):
    assert [change.verdict for change in changes(old, [new], 0.05)] == [verdict]


def test_a_run_with_known_failures():
    assert command("--impl=bad.py", *P, "--report=old.jsonl").returncode == 1
    run = command("--impl=bad.py", *P, "--known=old.jsonl", *REPORTS)
    assert (run.returncode, formats_that_fail()) == (0, set())
    assert run.stdout.startswith("0:KNOWN (mismatch")
    assert run.stdout.endswith(" failed:0 listed:0 known:1\n")
    assert ElementTree.parse("r.xml").find(".//skipped").get("type") == "KNOWN"
    assert [each.status for each in nnbench.check([*P, "--known=r.jsonl"], "bad.py")] == ["KNOWN"]
    assert command("report", "old.jsonl", "--known=r.jsonl").stdout.endswith("known:1\n")

    write_plug_in("bad.py", "raise ValueError")
    run = command("--impl=bad.py", *P, "--known=old.jsonl", *REPORTS)
    assert (run.returncode, formats_that_fail()) == (1, EVERY_FORMAT)
    for text in run.stdout, *(Path(f"r.{suffix}").read_text() for suffix in EVERY_FORMAT):
        assert "not the known failure: mismatch -" in text
    with pytest.raises(AssertionError, match=r"it raised an exception \(1 test\): exception"):
        nnbench.check([*P, "--known=old.jsonl"], "bad.py")

    write_plug_in("bad.py")
    run = command("--impl=bad.py", *P, "--known=old.jsonl", *REPORTS)
    assert run.returncode == 0
    for text in run.stdout, *(Path(f"r.{suffix}").read_text() for suffix in EVERY_FORMAT):
        assert "that now pass" in text
    with pytest.warns(UserWarning, match="1 known failure now passes"):
        nnbench.check([*P, "--known=old.jsonl"], "bad.py")


def test_a_resumed_record_is_judged_anew():
    words = "--impl=bad.py", *P, "3x3:2x3", "--report=r.jsonl", "--resume"
    command(*words)
    first = records()
    Path("old.jsonl").write_text(Path("r.jsonl").read_text())
    assert command(*words, "--known=old.jsonl").returncode == 0
    assert statuses() == ["KNOWN", "KNOWN"]
    assert command(*words).returncode == 1
    assert records() == first
    assert statuses() == ["FAILED", "INVALID_ARGUMENTS"]


def test_the_known_report_may_be_the_runs_own():
    words = "--impl=bad.py", *P, "--report=r.jsonl"
    command(*words)
    wrong = Path("bad.py").read_text()
    Path("bad.py").write_text("a syntax error")
    assert command(*words, "--known=r.jsonl").returncode == 2
    Path("bad.py").write_text(wrong)
    run = command(*words, "4x3:4x5", "--known=r.jsonl")
    assert (run.returncode, statuses()) == (1, ["KNOWN", "FAILED"])
    assert "will accept 1 new failure" in run.stderr


def test_an_infinite_error_hides_no_growth_in_another_fill():
    source = """
import numpy as np

def contract(problem, tensors):
    return lambda: tensors["dst"].write(np.nan_to_num(tensors["src"].read().sum(1, keepdims=True)) * {})
"""
    words = "--impl=scaled.py", "--contract", "--axes=1", "16x9"
    Path("scaled.py").write_text(source.format(1.001))
    command(*words, "--report=old.jsonl")
    assert records("old.jsonl")[0]["bound_used"] == 1e30
    assert command(*words, "--known=old.jsonl").returncode == 0
    Path("scaled.py").write_text(source.format(1.1))
    run = command(*words, "--known=old.jsonl")
    assert run.returncode == 1
    assert "times the bound with --fill=random" in run.stdout


def test_a_missing_report_is_refused():
    run = command("--impl=good.py", *P, "--known=absent.jsonl")
    assert (run.returncode, run.stderr) == (2, "nnbench: cannot read absent.jsonl: No such file or directory\n")
