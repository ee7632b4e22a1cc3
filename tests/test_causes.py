"""Failures grouped by cause, and baselines that fail."""

import csv
import tracemalloc
from xml.etree import ElementTree

import pytest
from helpers import nnbench
from test_reports import SUFFIXES, record, save, shown

from nnbench.report.causes import MOST_CAUSES, Causes
from nnbench.report.text import show_error, show_share


def failure(impl="mine", size=100, **fields):
    usual = {"status": "FAILED", "kind": "mismatch", "stage": "run", "reason": "mismatch: some", "bound_used": 2.0}
    return record(impl, shape=f"ic{size}", input_bytes=size, output_bytes=size, **usual | fields)


def mixed_failures():
    return [
        failure(size=30, would_pass_with=("pow:1e-05",), bound_used=1.4, relative_error=3e-7, allow=("flush",)),
        failure(size=9, would_pass_with=("pow:0.0002",), bound_used=21920, relative_error=2e-4, allow=("flush",)),
        failure(size=50, would_pass_with=("pow:3e-05",), allow=("flush", "products:tf32")),
        failure(size=60, would_pass_with=("finite",), bound_used=1e30, relative_error=1e30, allow=("flush",)),
        failure(size=70, cause="a lost tap", relative_error=0.1, failed_fills=("random", "sharp"), allow=("flush",)),
        record("mine", status="SKIPPED", reason="no"),
    ]


def test_bugs_come_first_and_one_allow_leaves_only_them():
    assert list(Causes(mixed_failures()).lines()) == [
        "mine was allowed flush, and products:tf32 on some problems",
        "",
        "mine: 5 failures, in 3 groups",
        "  a bug, which no allowance explains (1 test): mismatch, a lost tap",
        "      error: 2 times the bound; up to 10% of a typical value",
        "      fills: random, sharp",
        "      smallest: nnbench --lrn ic70",
        "      reason: mismatch: some",
        "  passes with --allow=pow:0.0002 (3 tests)",
        "      error: 1.4 to 21,900 times the bound; up to 0.02% of a typical value",
        "      smallest: nnbench --lrn ic9",
        "      reason: mismatch: some",
        "  passes with --allow=finite (1 test)",
        "      error: a result that has to be exact is not, or NaN or infinity is out of place",
        "      smallest: nnbench --lrn ic60",
        "      reason: mismatch: some",
        "  --allow=finite+flush+pow:0.0002 would leave only the bugs: 1 failure",
    ]


@pytest.mark.parametrize(
    ("fields", "title"),
    [
        ({"kind": "crash", "bound_used": None}, "a bug, which no allowance explains (1 test): crash in run"),
        ({"kind": "crash", "would_pass_with": ("aligned:64",)}, "passes with --allow=aligned:64 (1 test)"),
        ({"impl": "numba", "would_pass_with": ("flush",)}, "a bug, which no allowance explains (1 test): mismatch"),
        ({"migrated": True}, "not tried with allowances, which release 0.1.0 did not have (1 test): mismatch"),
        ({"kind": "invalid", "stage": ""}, "a fault in the list of problems, so no kernel ran (1 test): invalid"),
        ({"status": "KNOWN", "would_pass_with": ("wrap",)}, "passes with --allow=wrap (1 known failure)"),
    ],
)
def test_what_a_group_is_called(fields, title):
    assert list(Causes([failure(**fields)]).lines())[2] == f"  {title}"


def test_several_implementations_end_with_one_allow():
    records = [failure("a", would_pass_with=("aligned:16",)), failure("b", would_pass_with=("aligned:128", "wrap"))]
    assert list(Causes(records).lines())[-1] == "for a and b at once, --allow=aligned:128+wrap would leave no failure"


def test_a_shrunk_problem_is_the_smallest_example():
    records = [failure(size=2), failure(size=99, shrunk="--lrn ic1")]
    assert "      smallest: nnbench --lrn ic1" in Causes(records).lines()


def test_sizes_read_as_words():
    assert [show_error(value) for value in (1.04, 999.7, 3e20)] == ["1.04", "1,000", "over a billion"]
    assert [show_share(value) for value in (3e-7, 0.996, 12.0)] == ["3e-07 of", "100% of", "12 times"]


def test_every_format_has_the_groups(tmp_path):
    reports = [f"--report={tmp_path}/out{suffix}" for suffix in SUFFIXES]
    run = nnbench("report", "-v", save(tmp_path / "run.jsonl", mixed_failures()), *reports)
    texts = {suffix: (tmp_path / f"out{suffix}").read_text() for suffix in SUFFIXES[1:]} | {"console": run.stdout}
    for name, text in texts.items():
        assert "passes with --allow=pow:0.0002 (3 tests)" in text
        assert "1.4 to 21,900 times the bound" in text
        assert "products:tf32" in text
        assert "1e+30" not in text
        assert name == ".csv" or "--allow=finite+flush+pow:0.0002 would leave only the bugs" in text
    rows = list(csv.DictReader(texts[".csv"].splitlines()))
    assert [row["group_tests"] for row in rows] == ["3", "3", "3", "1", "1", ""]
    assert rows[0]["group_example"] == "nnbench --lrn ic9"
    junit = ElementTree.fromstring(texts[".xml"])
    assert [junit.get("tests"), junit.get("failures")] == ["6", "5"]


def test_only_a_pipe_explains_every_failure(capsys):
    records = [failure(size=size, detail="the worst elements") for size in range(1, 6)]
    assert shown(capsys, records).count("    the worst elements") == 5
    lines = shown(capsys, records, purpose="fuzz")
    assert lines.count("    the worst elements") == 2
    assert sum("__REPRO" in line for line in lines) == 5


def test_the_groups_of_a_long_run_stay_small():
    causes = Causes()
    tracemalloc.start()
    for number in range(1, 5000):
        causes.add(failure(size=number, cause=f"cause {number}"))
        causes.add(failure(size=number, would_pass_with=(f"pow:{number}e-9",)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(causes.groups("mine")) == MOST_CAUSES + 1
    assert peak < 1_000_000


def test_times_that_fail_or_are_noisy_are_marked(tmp_path):
    records = [record("numba", 1, "ic100"), record("torch", 8, "ic100"), failure("onednn", ms=2), failure(ms=0.25)]
    records += [record("numba", 1, "ic8", warnings=("noisy",)), record("torch", 3, "ic8")]
    run = nnbench(
        "report", save(tmp_path / "r.jsonl", records), *(f"--report={tmp_path}/r.{s}" for s in ("md", "html"))
    )
    page = (tmp_path / "r.html").read_text()
    for text in run.stdout, (tmp_path / "r.md").read_text().replace("\\", ""), page:
        assert "2.00x*" in text
        assert "*: over a peer that fails that test." in " ".join(text.split())
        assert "250 us" in text
        assert "8.00x" not in text
    assert page.count(' noisy" style') == 1
    assert "3.00x?" in page
    assert "mine: 250 us, FAILED" in page


@pytest.mark.parametrize("option", ["--rtol=1e-3", "--atol=1e-5", "--tolerance=0.1"])
def test_a_tolerance_points_to_allow(option):
    run = nnbench("--lstm", option, "t2sic4")
    assert run.returncode == 2
    assert "--allow" in run.stderr


def test_help_tells_the_types_of_attributes():
    text = " ".join(nnbench("--concat", "--help").stdout.split())
    assert "shapes tuple[tuple[int, ...], ...], such as ((" in text
    assert "dims tuple[int, ...], such as (" in text
