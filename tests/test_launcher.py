"""--launcher: programs in an emulator, and links that misbehave."""

import shlex
import shutil

import psutil
import pytest
from helpers import ROOT, nnbench

import nnbench as api
from nnbench.settings import BUILD_VARIABLES

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
needs_arm = pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="it needs gcc-aarch64-linux-gnu and qemu-user",
)

ROW_SUM = ROOT / "examples/row_sum.c"
NEON = ROOT / "examples/row_sum_neon.c"
PROBLEMS = "--contract --axes=1 5x37 5x38"
QEMU = "--launcher=qemu-aarch64 {}"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in BUILD_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def edited(tmp_path, example, old, new):
    assert old in example.read_text()
    path = tmp_path / "mine.c"
    path.write_text(example.read_text().replace(old, new))
    return path


def launched(launcher, kernel=ROW_SUM, arguments=PROBLEMS):
    return api.run([f"--launcher={launcher}", *arguments.split()], kernel)


def only_once(command):
    """A launcher that is `command` at first, and sound from then on."""
    return f"if mkdir once 2>/dev/null; then {command}; else exec {{}}; fi"


@needs_arm
def test_the_neon_example_is_checked_timed_and_fuzzed(monkeypatch):
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    (record,) = api.check([QEMU, "--mode=F", "--contract", "--axes=1", "8x1001"], NEON)
    assert record.median_ms > 0 and record.limit_share is None
    assert record.device == "aarch64-linux-gnu through qemu-aarch64 {}"
    assert QEMU in shlex.split(record.repro)
    fuzzed = nnbench("fuzz", f"--impl={NEON}", QEMU, "--count=5", "--elements=500")
    assert fuzzed.returncode == 0 and "skipped:0" in fuzzed.stdout, fuzzed.stdout
    with pytest.raises(api.UsageError, match="start it with --launcher"):
        api.run(PROBLEMS, NEON)


@needs_arm
def test_a_vector_load_past_the_end_is_caught_and_shrunk(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    kernel = edited(tmp_path, NEON, "column + 4 <= SRC_DIM1", "column < SRC_DIM1")
    (record,) = api.run([QEMU, "--shrink", "--contract", "--axes=1", "2x6"], kernel)
    assert record.reason.startswith("out-of-bounds read: element 1 after src was read")
    assert QEMU in shlex.split(record.shrunk) and record.shrunk.endswith(" 1x1")


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo no route >&2; exit 255", "ended with exit code 255 before the program started: no route"),
        ("{} | dd bs=1 count=2000 2>/dev/null", "the command"),
        ("dd bs=1 count=2000 2>/dev/null | {}", "the command"),
        (r"{} | stdbuf -o0 tr '\n' '\r'", "garbled"),
        ("{} | (dd bs=1 count=2000 2>/dev/null; sleep 600)", "not even its heartbeat"),
    ],
)
def test_a_bad_link_costs_one_test(command, reason):
    lost, passed = launched(only_once(command))
    assert (lost.status, lost.kind, passed.status) == ("FAILED", "lost link", "PASSED")
    assert reason in lost.reason


def test_a_test_whose_link_was_lost_is_not_shrunk_and_is_resumed():
    arguments = "--shrink --resume --report=run.jsonl --contract --axes=1 5x37"
    (lost,) = launched(only_once("exit 1"), arguments=arguments)
    (resumed,) = launched(only_once("exit 1"), arguments=arguments)
    assert (lost.kind, lost.shrunk, resumed.status) == ("lost link", None, "PASSED")


def test_a_crash_behind_a_launcher_is_a_crash(tmp_path):
    kernel = edited(tmp_path, ROW_SUM, "float sum = 0;", "float sum = 0; if (SRC_DIM1 == 37) __builtin_abort();")
    crashed, passed = launched("{}; exit 255", kernel)
    assert (crashed.reason, passed.status) == ("crash in run: the program ended with SIGABRT", "PASSED")


def test_a_hung_kernel_times_out_and_does_not_stay_on_the_board(tmp_path):
    hang = 'if (SRC_DIM1 == 37) { dprintf(creat("pid", 0600), "%d", getpid()); for (;;); }'
    kernel = edited(tmp_path, ROW_SUM, "float sum = 0;", f"float sum = 0; {hang}")
    kernel.write_text("#include <fcntl.h>\n#include <stdio.h>\n#include <unistd.h>\n" + kernel.read_text())
    # In a session of its own, no kill of ours reaches it.
    hung, passed = launched("setsid --wait {}", kernel, f"--timeout=1 {PROBLEMS}")
    assert (hung.kind, passed.status) == ("timeout", "PASSED")
    pid = int((tmp_path / "pid").read_text())
    if psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
        psutil.Process(pid).wait(10)


def test_a_launcher_may_chatter_copy_and_merge_its_streams(tmp_path):
    kernel = edited(tmp_path, ROW_SUM, "float sum = 0;", 'float sum = 0; fputs("noise", stderr);')
    kernel.write_text("#include <stdio.h>\n" + kernel.read_text())
    # No copy can replace a program that still runs, so each test has to do with one.
    records = launched("echo Welcome | tee -a starts; cp {} copy && ./copy 2>&1", kernel, f"--mode=F {PROBLEMS}")
    assert [record.status for record in records] == ["PASSED", "PASSED"]
    assert (tmp_path / "starts").read_text() == 2 * "Welcome\n"


def test_a_program_is_timed_by_its_own_clock(tmp_path):
    """Here that is a stand-in, which goes on by a second at each reading."""
    clock = "int clock_gettime(clockid_t clock, struct timespec *now) { static int n; *now = (struct timespec){n++}; }"
    (tmp_path / "mine.c").write_text(f"#include <time.h>\n{clock}\n{ROW_SUM.read_text()}")
    (record,) = launched("{}", tmp_path / "mine.c", "--mode=F --contract --axes=1 5x37")
    assert (record.status, record.median_ms) == ("PASSED", 1000)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([f"--impl={ROW_SUM}", "--launcher=qemu-aarch64", "--contract"], "with {} for"),
        (["--impl=numpy", "--launcher=env {}", "--contract"], "only kernels in C or C++"),
        ([f"--impl={ROW_SUM}", "--batch=./batch"], "a run option belongs on the command line"),
    ],
)
def test_bad_usage(tmp_path, arguments, message):
    (tmp_path / "batch").write_text(f"'--launcher=touch launched; {{}}' {PROBLEMS}")
    result = nnbench(*arguments)
    assert result.returncode == 2 and message in result.stderr
    assert not (tmp_path / "launched").exists()
