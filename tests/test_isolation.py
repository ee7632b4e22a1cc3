"""What one implementation does reaches neither the checker nor another implementation."""

import json
import os
import platform
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from helpers import nnbench

PROBLEM = ("--concat", "2x19x7x5:2x13x7x5")
JOINED = "np.concatenate([t[name].read() for name in p.inputs], p.axis)"
RIGHT = f"""
import ctypes, os, threading, time
import numpy as np

def join(p, t):
    t["dst"].write({JOINED})

def concat(p, t):
    return lambda: join(p, t)
"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets the floating-point modes of x86-64")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("right.py").write_text(RIGHT)


def plug_in(name, text):
    """A right concat, with whatever `text` adds or replaces."""
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(RIGHT + text)
    return name


def records():
    return [json.loads(line) for line in Path("r.jsonl").read_text().splitlines()]


def run(*arguments, **options):
    """The status of each test, or the start of the reason why it failed."""
    nnbench("--report=r.jsonl", *arguments, timeout=200, **options)
    return [r["reason"].partition(":")[0] if r["status"] == "FAILED" else r["status"] for r in records()]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@on_x86
def test_flush_to_zero_does_not_blind_the_checker():
    flushing = """
modes = (ctypes.c_uint32 * 8)()
ctypes.CDLL("libm.so.6").fegetenv(modes)
modes[7] |= 0x8040
ctypes.CDLL("libm.so.6").fesetenv(modes)

def join(p, t):
    t["dst"].write(np.concatenate([t[name].read() for name in p.inputs], p.axis) * np.float32(1))
"""
    assert run(f"--impl={plug_in('ftz.py', flushing)},right.py", *PROBLEM) == ["mismatch", "PASSED"]


@on_x86
def test_a_rounding_mode_stays_with_its_owner():
    impl = plug_in("toward_zero.py", "ctypes.CDLL('libm.so.6').fesetround(0xC00)")
    assert run(f"--impl={impl},numba", "--concat", "--sdt=f32", "--ddt=s8,f16", PROBLEM[1])[1::2] == ["PASSED"] * 2


def test_a_patched_numpy_does_not_reach_the_checker():
    patching = """
import nnbench.harness.compare
nnbench.harness.compare.shares = lambda got, *_: np.zeros(got.shape)

def join(p, t):
    t["dst"].write(np.ones(t["dst"].dims))
"""
    assert run(f"--impl={plug_in('patching.py', patching)}", *PROBLEM) == ["mismatch"]


@pytest.mark.parametrize("in_working_folder", [False, True])
def test_each_plug_in_imports_the_module_beside_it(in_working_folder):
    for version in "v1", "v2":
        plug_in(f"{version}/mine.py", "from kernel import join")
    plug_in("v1/kernel.py", "")
    plug_in("v2/kernel.py", f"def join(p, t): t['dst'].write({JOINED}[::-1])")
    if in_working_folder:
        plug_in("kernel.py", "")
    assert run("--impl=old=v1/mine.py,new=v2/mine.py", *PROBLEM) == ["PASSED", "mismatch"]


def test_a_plug_in_may_have_the_name_of_the_library_that_it_imports():
    assert run(f"--impl={plug_in('sub/yaml.py', 'import yaml; yaml.safe_load')}", *PROBLEM) == ["PASSED"]


def test_a_thread_that_crashes_later_fails_only_its_owner():
    late = """
def crash():
    while not os.path.exists("other runs"):
        time.sleep(0.01)
    open("crashed", "w").close()
    ctypes.string_at(0)

threading.Thread(target=crash, daemon=True).start()
"""
    patient = """
def concat(p, t):
    open("other runs", "w").close()
    while not os.path.exists("crashed"):
        time.sleep(0.01)
    time.sleep(0.5)
    return lambda: join(p, t)
"""
    impls = f"--impl={plug_in('late.py', late)},{plug_in('patient.py', patient)}"
    assert run(impls, *PROBLEM) == ["crash in idle", "PASSED"]


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "SystemExit(0)", "GeneratorExit"])
def test_any_exception_fails_only_its_owner(error):
    impl = plug_in("raising.py", f"def join(p, t): raise {error}")
    assert run(f"--impl=right.py,{impl},again=right.py", *PROBLEM) == ["PASSED", "exception in run", "PASSED"]


def test_a_destructor_has_a_deadline():
    blocking = """
class Blocking:
    def __init__(self, *arguments):
        self.arguments = arguments
    def __call__(self):
        join(*self.arguments)
    def __del__(self):
        time.sleep(600)

concat = Blocking
"""
    impls = f"--impl={plug_in('blocking.py', blocking)},right.py"
    assert run(impls, "--timeout=1", *PROBLEM, "--lrn", "ic4") == ["timeout in release", "PASSED", *["SKIPPED"] * 2]


def test_a_long_turn_of_short_calls_is_no_timeout():
    slow = f"def join(p, t): time.sleep(0.05); t['dst'].write({JOINED})"
    options = "--mode=P", "--fill=random", "--timeout=1", "--max-ms-per-prb=36000", "--fix-times-per-prb=0"
    impl = plug_in("slow.py", slow + HANGS_IN_SECOND_TURN)
    assert run(f"--impl={impl}", *options, *PROBLEM) == ["timeout in timing"]
    assert int(Path("batches").read_text()) == 40


HANGS_IN_SECOND_TURN = """
import nnbench

class Call(nnbench.Call):
    batches = 0
    def seconds(self, calls):
        self.batches += 1
        with open("batches", "w") as count:
            print(self.batches, file=count)
        time.sleep(600 if self.batches == 40 else 0)
        return super().seconds(calls)

def concat(p, t):
    return Call(lambda: join(p, t))
"""


def test_what_preparing_does_to_an_input_shows():
    spoiling = """
def concat(p, t):
    result = np.concatenate([t[name].read() for name in p.inputs], p.axis)
    t["src0"].data[0] += 1
    return lambda: t["dst"].write(result)
"""
    assert run(f"--impl={plug_in('spoiling.py', spoiling)}", *PROBLEM) == ["input modified"]


# Python imports this in each process. It makes the checker's own code go wrong, as a driver's fault or a kill would.
SABOTAGE = """
import os, signal, sys

if "nnbench.harness.worker" in " ".join(sys.orig_argv):
    import nnbench.harness.diagnose as diagnose, nnbench.harness.rounds as rounds

    def sabotage(module, name, when, action):
        original = getattr(module, name)
        def replacement(*arguments, **options):
            if when(*arguments):
                action()
            return original(*arguments, **options)
        setattr(module, name, replacement)

    def die(times):
        with open("deaths", "a") as log:
            if log.tell() >= times:
                return
            log.write("x")
        os.kill(os.getpid(), signal.SIGKILL)

    def throw(error):
        raise error

    second_fill = lambda problem, fill, *_: fill != "random"
    {}
"""


def sabotaged(line):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(SABOTAGE.format(line))
    folders = [str(Path("site").absolute()), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders)}


OVERRUNS_ONCE = """
def concat(p, t):
    def run():
        join(p, t)
        if not os.path.exists("overran"):
            open("overran", "w").close()
            t["dst"].raw[-1] = 1
    return run
"""


@pytest.mark.parametrize(
    ("trouble", "other"),
    [
        ("throw(MemoryError)", "SKIPPED"),
        ("throw(ValueError)", "internal error in reference"),
        ("die(1)", "PASSED"),
        ("die(99)", "SKIPPED"),
    ],
)
def test_a_failure_outlives_the_checkers_trouble_and_nobody_else_is_blamed(trouble, other):
    environment = sabotaged(f"sabotage(rounds, 'make_round', second_fill, lambda: {trouble})")
    impls = f"--impl={plug_in('once.py', OVERRUNS_ONCE)},right.py"
    assert run(impls, *PROBLEM, env=environment) == ["out-of-bounds write", other]


@pytest.mark.parametrize("trouble", ["throw(ValueError)", "die(99)"])
def test_trouble_in_a_diagnosis_keeps_the_mismatch(trouble):
    environment = sabotaged(f"sabotage(diagnose, 'candidates', lambda *_: True, lambda: {trouble})")
    impl = plug_in("reversed.py", f"def join(p, t): t['dst'].write({JOINED}[::-1])")
    assert run(f"--impl={impl},right.py", *PROBLEM, env=environment) == ["mismatch", "PASSED"]


def test_a_process_that_is_killed_between_calls_is_started_again():
    victim = "with open('victims', 'a') as log: print(os.getpid(), file=log)"
    killer = """
def concat(p, t):
    pids = open("victims").read().split()
    if len(pids) == 1 and int(pids[0]) != os.getpid():
        os.kill(int(pids[0]), 9)
    return lambda: join(p, t)
"""
    impls = f"--impl={plug_in('victim.py', victim)},{plug_in('killer.py', killer)}"
    assert run(impls, *PROBLEM) == ["PASSED", "PASSED"]
    assert len(set(Path("victims").read_text().split())) == 2


HOLDS_THE_GPU = """
import nnbench

def open_device(engine):
    return nnbench.Device("imagined", "gpu")

class Call(nnbench.Call):
    def seconds(self, calls):
        open("timing", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.01)
        return super().seconds(calls)

def concat(p, t, device):
    return Call(lambda: join(p, t))
"""


def test_a_worker_that_is_killed_while_it_waits_for_the_gpu_is_started_again():
    def waiting():
        lines = (line.split() for line in Path("/proc/locks").read_text().splitlines())
        children = {str(child.pid) for child in psutil.Process(process.pid).children()}
        return [int(words[5]) for words in lines if words[1] == "->" and words[5] in children]

    options = f"--impl={plug_in('gpu.py', HOLDS_THE_GPU)} --mode=P --engine=gpu --jobs=2 --fix-times-per-prb=6"
    command = [sys.executable, "-m", "nnbench", "--report=r.jsonl", *options.split(), *PROBLEM, PROBLEM[1]]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: Path("timing").exists() and waiting())
            os.kill(waiting()[0], signal.SIGKILL)
        finally:
            Path("go").touch()
    assert [record["status"] for record in records()] == ["PASSED", "PASSED"]


def test_the_reference_is_computed_once_though_a_plug_in_crashes():
    environment = sabotaged("sabotage(rounds, 'make_round', lambda *_: True, lambda: print('reference'))")
    impl = plug_in("crashing.py", "def join(p, t): os.abort()")
    result = nnbench(f"--impl={impl},right.py,numpy", "--fill=random", *PROBLEM, env=environment)
    assert "passed:2" in result.stdout
    assert result.stderr.count("reference") == 1


def test_a_librarys_own_class_of_version_does_not_reach_the_report():
    versioned = """
import nnbench

class Version(str):
    def __str__(self):
        return self

def open_device(engine):
    return nnbench.Device(Version("board"), "cpu", {"library": Version("1.2"), "build": 7})

def concat(p, t, device):
    return lambda: join(p, t)
"""
    assert run(f"--impl={plug_in('versioned.py', versioned)}", *PROBLEM) == ["PASSED"]
    assert records()[0]["versions"].items() >= {"library": "1.2", "build": "7"}.items()


@contextmanager
def started(*arguments, **options):
    command = [sys.executable, "-m", "nnbench", "--report=r.jsonl", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


WAITS = f"""
def join(p, t):
    open("waiting", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.01)
    t["dst"].write({JOINED})
"""


def test_an_interrupt_keeps_a_failure_that_was_seen():
    wrong = plug_in("reversed.py", f"def join(p, t): t['dst'].write({JOINED}[::-1])")
    with started(f"--impl={wrong},{plug_in('waits.py', WAITS)}", *PROBLEM) as process:
        wait_until(Path("waiting").exists)
        time.sleep(0.3)  # for the runner to read what the worker has sent
        process.terminate()
        assert process.wait() == 130
    assert [(record["impl"], record["kind"]) for record in records()] == [("reversed.py", "mismatch")]


def test_a_suspended_job_does_not_time_out():
    with started(f"--impl={plug_in('waits.py', WAITS)}", "--timeout=2", *PROBLEM) as process:
        wait_until(Path("waiting").exists)
        job = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        for member in job:
            member.suspend()
        time.sleep(2.5)
        Path("go").touch()
        for member in job:
            member.resume()
            time.sleep(0.1)
        assert process.wait() == 0


@pytest.mark.parametrize("reader", ["stalled", "gone"])
def test_a_plug_in_is_not_blamed_for_the_reader_of_what_it_prints(reader):
    impl = plug_in("chatty.py", f"def join(p, t): print('x' * 50000); t['dst'].write({JOINED})")
    with started(f"--impl={impl}", "--timeout=3", *PROBLEM, stderr=subprocess.PIPE) as process:
        if reader == "gone":
            process.stderr.close()
        wait_until(lambda: Path("r.jsonl").exists() and Path("r.jsonl").read_text().endswith("\n"))
        assert records()[0]["status"] == "PASSED"
        assert reader == "gone" or process.stderr.read().count(b"x") % 50000 == 0


def test_a_plug_in_can_spawn_a_pool_for_its_own_function():
    pooled = f"""
import multiprocessing

def one():
    return 1

def concat(p, t):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        factor = pool.apply(one)
    return lambda: t["dst"].write({JOINED} * factor)
"""
    assert run(f"--impl={plug_in('sub/pooled.py', pooled)}", "--timeout=10", *PROBLEM) == ["PASSED"]


def test_our_own_kernel_without_memory_is_skipped():
    failing = (
        "import nnbench.impls.numba.concat as own; sabotage(own, 'concat', lambda *_: True, lambda: throw(MemoryError))"
    )
    assert run("--impl=numba", *PROBLEM, env=sabotaged(failing)) == ["SKIPPED"]


def test_a_failure_outlives_a_limit_on_the_address_space():
    """Once the plug-in has overrun its output, the checker can map no more memory."""
    limiting = """
def concat(p, t):
    def run():
        join(p, t)
        t["dst"].raw[-1] = 1
    return run
"""
    limit = "import psutil, resource; resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms, -1))"
    environment = sabotaged(f"sabotage(rounds, 'make_round', second_fill, lambda: exec({limit!r}))")
    impls = f"--impl={plug_in('overrun.py', limiting)},right.py"
    assert run(impls, "--concat", "3000x2000:3000x2000", env=environment) == ["out-of-bounds write", "SKIPPED"]


@pytest.mark.parametrize("command", [["--shrink", "--report=r.jsonl", *PROBLEM], ["fuzz", "--concat", "--dt=f32"]])
def test_an_interrupt_while_shrinking_keeps_the_failure(command):
    in_shrinking = """
def join(p, t, first=[]):
    first += [p]
    if os.path.exists("ran") and len(first) == 1:
        open("waiting", "w").close()
        time.sleep(600)
    open("ran", "w").close()
"""
    arguments = [sys.executable, "-m", "nnbench", *command, f"--impl={plug_in('wrong.py', in_shrinking)}"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        wait_until(Path("waiting").exists)
        process.terminate()
        assert "failed:1" in process.communicate()[0]
    assert Path("fuzz-failures" if command[0] == "fuzz" else "r.jsonl").read_text()
