"""Faults, interruptions and parallel runs, through the command."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import ROOT, nnbench

from nnbench.api import plan_of
from nnbench.runner.schedule import run_jobs

# The number of channels says how it misbehaves.
PLUG_IN = """
import ctypes, os, pathlib, signal, time
from lrn_numpy import lrn as right

spoiled = False

def lrn(problem, tensors):
    run, ic = right(problem, tensors), problem.ic
    with open(os.environ["SEEN"], "a") as seen:
        print(ic, os.getpid(), file=seen)
    if ic == 106:
        os.abort()
    if ic == 107:
        time.sleep(1.5)

    def misbehave():
        global spoiled
        print("chatter")
        spoiled |= ic == 105
        if spoiled:
            raise RuntimeError("the context is lost")
        if ic == 101:
            ctypes.string_at(0)
        if ic == 102:
            os.kill(os.getpid(), signal.SIGKILL)
        while ic == 103 or (ic == 104 and not pathlib.Path(os.environ["SEEN"] + ".go").exists()):
            time.sleep(0.01)
        run()

    return misbehave
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "moody.py").write_text(PLUG_IN)
    shutil.copy(ROOT / "examples/lrn_numpy.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEEN", str(tmp_path / "seen"))
    return tmp_path


def records(path="r.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def outcomes(path="r.jsonl"):
    return [(r["index"], r["repro"], r["status"], r["reason"], r["bound_used"]) for r in records(path)]


def seen():
    return [tuple(map(int, line.split())) for line in Path("seen").read_text().splitlines()]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def started(*arguments):
    """A run that has reached the problem that waits."""
    command = [sys.executable, "-m", "nnbench", "--impl=moody.py", "--report=r.jsonl", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            wait_until(lambda: Path("seen").exists() and 104 in dict(seen()))
            yield process
        finally:
            process.kill()


def gone(processes):
    return not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_fault_costs_one_test_and_names_its_stage(jobs):
    problems = ["ic101", "ic102", "ic103", "ic105", "ic106", "ic107", "ic5"]
    result = nnbench(
        "--impl=lrn_numpy.py,moody.py", "--timeout=1", f"--jobs={jobs}", "--report=r.jsonl", "--lrn", *problems
    )
    assert result.returncode == 1
    assert "chatter" not in result.stdout
    assert {record["status"] for record in records()[::2]} == {"PASSED"}
    reasons = [record["reason"] for record in records()[1::2]]
    kinds = ["crash in run", "crash in run", "timeout in run", "exception in run", "crash in prepare", "", ""]
    assert [reason.partition(":")[0] for reason in reasons] == kinds
    assert "SIGSEGV" in reasons[0]
    assert "SIGKILL" in reasons[1]


FORKING = """
import os, time

def lrn(problem, tensors):
    if not (child := os.fork()):
        time.sleep(600)
    with open(os.environ["SEEN"], "a") as seen:
        print(problem.ic, child, file=seen)
    os._exit(3)
"""


def test_a_crash_is_seen_at_once_though_a_child_of_the_worker_lives_on():
    Path("forking.py").write_text(FORKING)
    result = nnbench("--impl=forking.py", "--lrn", "ic4")
    assert "crash in prepare: its process ended with exit code 3" in result.stdout
    child = seen()[0][1]
    wait_until(lambda: not psutil.pid_exists(child) or gone([psutil.Process(child)]))


def test_ctrl_c_prints_the_summary_and_leaves_no_process():
    with started("--lrn", "ic4", "ic104", "ic5") as process:
        wait_until(lambda: Path("r.jsonl").exists() and records())
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate()[0].splitlines()[-1].startswith("tests:1 passed:1")
    assert process.returncode == 130
    wait_until(lambda: gone(children))


def test_after_a_kill_resume_runs_only_the_rest():
    problems = ["--lrn", "ic4", "ic4", "ic104", "ic4", "ic5"]
    with started(*problems) as process:
        wait_until(lambda: Path("r.jsonl").exists() and len(records()) == 2)
        children = psutil.Process(process.pid).children(recursive=True)
    wait_until(lambda: gone(children))
    Path("seen").unlink()
    Path("seen.go").touch()
    with Path("r.jsonl").open("a") as report:
        report.write('{"schema":1,"index":2,"dri')
    result = nnbench("--impl=moody.py", "--report=r.jsonl", "--resume", *problems)
    assert result.stdout.splitlines()[-1].startswith("tests:5 passed:5")
    assert [ic for ic, _ in seen()] == [104, 104, 4, 4, 5, 5]  # each also on misaligned buffers
    assert [record["index"] for record in records()] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("mistake", "kept"),
    [
        ("--dt=f33", "r.jsonl"),
        ("--perf-template=%nothing%", "r.jsonl"),
        ("--impl=broken.py", "r.jsonl.nnbench-old"),
        ("--cluster=nonsense://x", "r.jsonl.nnbench-old"),
    ],
)
def test_a_failed_start_keeps_an_existing_report(mistake, kept):
    Path("broken.py").write_text("import no_such_module")
    Path("r.jsonl").write_text("precious")
    result = nnbench("--impl=lrn_numpy.py", "--mode=P", "--report=r.jsonl", "--lrn", mistake, "ic4")
    assert result.returncode == 2
    assert "nnbench/runner" not in result.stderr
    assert Path(kept).read_text() == "precious"


MANY = ["--impl=lrn_numpy.py", "--lrn", "--dt=f32,f16", "--ls=3,4,5", "ic64ih30", "ic3", "--dir=BWD_D", "ic5"]


def test_jobs_and_merged_shards_give_the_same_records_in_the_same_order():
    nnbench(*MANY, "--report=one.jsonl")
    nnbench(*MANY, "--jobs=3", "--report=three.jsonl")
    for shard in 1, 2:
        nnbench(*MANY, f"--shard={shard}/2", f"--report=part{shard}.jsonl")
    nnbench("report", "part2.jsonl", "part1.jsonl", "--report=merged.jsonl")
    assert len(records("one.jsonl")) == 2 * len(records("part1.jsonl")) == 18
    assert outcomes("one.jsonl") == outcomes("three.jsonl") == outcomes("merged.jsonl")


@pytest.mark.parametrize(
    ("options", "count", "workers"),
    [("--impl=numba", 500, 3), ("--impl=numba", 499, 1), ("--impl=numba --jobs=1", 500, 1), ("--impl=numpy", 500, 1)],
)
def test_a_long_check_of_our_kernels_takes_every_core(options, count, workers, monkeypatch):
    monkeypatch.setattr("nnbench.runner.testing.thread_count", lambda: 3)
    plan = plan_of(f"{options} --fill=random --concat {' 2x3:2x5' * count}", ())
    started = []
    monkeypatch.setattr(
        "nnbench.runner.testing.run_jobs", lambda jobs, pool: started.extend(pool) or run_jobs(jobs, pool)
    )
    with ExitStack() as stack:
        found = [(record.index, record.status) for record in plan.start(stack, print)]
    assert len(started) == workers
    assert found == [(index, "PASSED") for index in range(count)]


def test_a_cluster_gets_the_files_and_outlives_a_worker(tmp_path_factory, monkeypatch):
    distributed = pytest.importorskip("distributed")
    np.savez("mine.npz", src=np.linspace(50, 200, 24, dtype=np.float32).reshape(2, 6, 2))
    problems = ["--lrn", "ic4", "ic101", "ic104", *(f"ic{ic}" for ic in range(5, 15)), "--load=mine.npz"]
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(tmp_path_factory.mktemp("remote"))
        cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, started(f"--cluster={cluster.scheduler_address}", "--dump=dumps", *problems) as process:
        Path("moody.py").unlink()
        psutil.Process(dict(seen())[104]).parent().parent().kill()
        Path("seen.go").touch()
        process.communicate()
    assert [record["status"] for record in records()] == ["PASSED", "FAILED", *["PASSED"] * 12]
    assert [record["index"] for record in records()] == list(range(14))
    assert all(record["host"] for record in records())
    assert np.array_equal(np.load(records()[-1]["dump"])["src"], np.load("mine.npz")["src"])


def test_tensors_beyond_memory_are_skipped_by_name():
    result = nnbench("--impl=lrn_numpy.py", "--lrn", "mb99999ic99999ih9999", "mb1ic4")
    assert "SKIPPED (not enough memory" in result.stdout
    assert result.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["ic4"], 0),
        (["--dir=BWD_D", "ic4"], 1),
        (["--dir=FWD_D,BWD_D", "ic4", "--fail-on=skipped"], 1),
        (["ic4ls0"], 1),
        (["ic4", "--mode=X"], 2),
    ],
)
def test_exit_codes(arguments, code):
    assert nnbench("--impl=lrn_numpy.py", "--lrn", *arguments).returncode == code


def test_a_full_disk_gives_one_line():
    Path("full.jsonl").symlink_to("/dev/full")
    result = nnbench("--impl=lrn_numpy.py", "--report=full.jsonl", "--lrn", "ic4")
    assert (result.returncode, result.stderr) == (2, "nnbench: cannot write full.jsonl: No space left on device\n")


def test_a_shared_damaged_or_unwritable_cache_costs_only_time(monkeypatch):
    arguments = ["--impl=numba", "--concat", "2x3:2x4"]
    monkeypatch.setenv("NNBENCH_CACHE", "cache")
    both = [subprocess.Popen([sys.executable, "-m", "nnbench", *arguments]) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    cached = [path for path in Path("cache").rglob("*.nb?") if path.is_file()]
    assert cached
    for path in cached:
        path.write_bytes(path.read_bytes()[:100])
    assert nnbench(*arguments).returncode == 0
    monkeypatch.setenv("NNBENCH_CACHE", "/dev/null/cache")
    assert nnbench(*arguments).returncode == 0


def test_a_home_that_cannot_be_written_costs_only_time(monkeypatch):
    for name in "NNBENCH_CACHE", "POCL_CACHE_DIR", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", "/dev/null/home")
    assert nnbench("--concat", "2x3:2x4").stdout.splitlines()[-1].startswith("tests:2 passed:2")


def test_without_an_opencl_device_the_default_run_goes_on_with_numba(monkeypatch):
    if "gpu" in nnbench("devices").stdout:
        pytest.skip("this machine's GPU has OpenCL")
    monkeypatch.setenv("POCL_DEVICES", "none")
    result = nnbench("--concat", "2x3:2x4")
    assert result.stdout.splitlines()[-1].startswith("tests:1 passed:1")
    assert result.stderr.count("going on without opencl") == 1
    assert nnbench("--impl=opencl", "--concat").returncode == nnbench("--engine=gpu", "--concat").returncode == 2


GPU_PLUG_IN = """
import os, time, nnbench
from lrn_numpy import lrn as right

def open_device(engine):
    return nnbench.Device("imagined", "gpu")

def lrn(problem, tensors, device):
    def use(what, work):
        start = time.monotonic()
        work()
        time.sleep(0.003)
        with open("uses", "a") as log:
            print(os.getpid(), what, start, time.monotonic(), file=log)

    class Call(nnbench.Call):
        def seconds(self, calls):
            use("timed", run)
            return 1e-3

    run = right(problem, tensors)
    return Call(lambda: use("checked", run))
"""


def test_workers_never_share_a_gpu_while_one_of_them_times():
    Path("gpu.py").write_text(GPU_PLUG_IN)
    arguments = "--mode=P --engine=gpu --jobs=3 --fix-times-per-prb=12 --impl=gpu.py --repeats-per-prb=12 --lrn ic5"
    assert nnbench(*arguments.split()).returncode == 0
    uses = [
        (pid, what, float(a), float(b)) for pid, what, a, b in map(str.split, Path("uses").read_text().splitlines())
    ]
    assert len({pid for pid, *_ in uses}) > 1
    for pid, what, start, end in uses:
        assert what != "timed" or not any(other != pid and a < end and start < b for other, _, a, b in uses)
