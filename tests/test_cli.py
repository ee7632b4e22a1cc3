"""The command's spellings, and what it does when its surroundings go wrong."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import nnbench

from nnbench import host

LAUNCH = [sys.executable, "-m", "nnbench"]
CONCAT = "--impl=numpy", "--concat"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("word", "shown"), [("--verbose", True), ("-v", True), ("--verbose=6", True), ("-v0", False)])
def test_verbose_takes_no_word_from_the_problems(word, shown):
    first, _ = nnbench(*CONCAT, word, "2x3:2x4").stdout.splitlines()
    assert first.endswith("2x3:2x4")
    assert ("bound used" in first) == shown


@pytest.mark.parametrize(("typed", "meant"), [("comapre", "compare"), ("lstm", "--lstm"), ("help", "--help")])
def test_a_misspelt_command_gets_the_nearest(typed, meant):
    result = nnbench(typed)
    assert (result.returncode, f"did you mean {meant}?" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", [[], ["compare"], ["audit"]])
def test_h_is_help(command):
    result = nnbench(*command, "-h")
    assert (result.returncode, result.stdout[:14]) == (0, "Usage: nnbench")


def test_a_batch_comes_from_a_pipe_and_a_report_goes_home(tmp_path):
    home = os.environ | {"HOME": str(tmp_path)}
    nnbench("--mode=L", "--batch=/dev/stdin", "--report=~/r.jsonl", input="--lrn ic4", env=home)
    assert json.loads(Path("r.jsonl").read_text())["problem"] == "--lrn mb2ic4"


def test_a_full_disk_under_the_output_gives_one_line():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*LAUNCH, "--mode=L", "--lrn"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (2, "nnbench: cannot go on: No space left on device\n")


def test_a_closed_pipe_is_no_failure_of_a_test():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*LAUNCH, "--mode=L", "--lrn"], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_while_a_library_loads_gives_the_summary(number):
    Path("slow.py").write_text("import time\nopen('loading', 'w')\ntime.sleep(600)")
    command, heed_hangup = [*LAUNCH, "--impl=slow.py", "--lrn"], lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heed_hangup) as process:
        while not Path("loading").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(number)
        assert process.communicate()[0].startswith("tests:0 ")
    assert process.returncode == 130


@pytest.mark.parametrize("mode", ["--mode=C", "--mode=L"])
def test_resuming_another_run_keeps_its_records_out_of_the_other_reports(mode):
    nnbench(mode, *CONCAT, "2x1", "2x2", "--report=r.jsonl")
    result = nnbench(mode, *CONCAT, "2x2", "2x3", "--report=r.csv", "--report=r.jsonl", "--resume")
    assert "r.jsonl also holds 1 records of other tests" in result.stderr
    assert [json.loads(line)["problem"][-3:] for line in Path("r.jsonl").read_text().splitlines()] == [
        "2x1",
        "2x2",
        "2x3",
    ]
    assert [line.split(",")[3][-3:] for line in Path("r.csv").read_text().splitlines()[1:]] == ["2x2", "2x3"]


def test_a_bad_thread_count_is_named():
    result = nnbench(*CONCAT, env=os.environ | {"NNBENCH_THREADS": "two"})
    assert (result.returncode, result.stderr) == (2, "nnbench: NNBENCH_THREADS=two: expected a number from 1 to 9999\n")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
    ],
)
def test_threads_stay_within_a_containers_quota(files, cores, tmp_path, monkeypatch):
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    monkeypatch.setattr(host, "CONTROL_GROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert host.usable_cores.__wrapped__() == cores


def test_an_audit_leaves_out_a_problem_beyond_memory():
    huge = "mb99999ic99999ih999"
    result = nnbench("audit", "--lrn", huge, "ic5")
    assert result.returncode == 0
    assert f"{huge} is left out: not enough memory" in result.stderr
    assert nnbench("audit", "--lrn", huge).returncode == 1
