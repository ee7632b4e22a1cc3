"""A timed call has to do the work, finish it inside the time, and be right.

The kernels here sleep for a known time, which is a floor for a true time however busy the machine is.
"""

from pathlib import Path

import pytest

import nnbench

WORK_MS = 3
KERNEL = f"""
import threading, time
import numpy as np
import nnbench

def inputs(p, t):
    return [t[name].read() for name in p.inputs]

def work(p, t, ms={WORK_MS}):
    time.sleep(ms / 1e3)
    t["dst"].write(np.concatenate(inputs(p, t), p.axis))

def concat(p, t):
    return Call(p, t)

class Base(nnbench.Call):
    def __init__(self, p, t):
        self.p, self.t = p, t
        self.results, self.fresh, self.calls = {{}}, True, 0
        super().__init__(self.launch)

    def launch(self):
        work(self.p, self.t)
"""
CHEATS = {
    "replays earlier results": """
    def launch(self):
        key = tuple(values.tobytes() for values in inputs(self.p, self.t))
        if key not in self.results:
            work(self.p, self.t)
            self.results[key] = self.t["dst"].read()
        self.t["dst"].write(self.results[key])
""",
    "works only after an upload, on a device of its own": """
    def upload(self):
        self.fresh = True
    def launch(self):
        if self.fresh:
            work(self.p, self.t)
            self.results, self.fresh = self.t["dst"].read(), False
    def download(self):
        self.t["dst"].write(self.results)
""",
    "leaves the work to the download": """
    def launch(self):
        self.fresh = True
    def download(self):
        if self.fresh:
            work(self.p, self.t)
        self.fresh = False
""",
    "has a slow clock": """
    def seconds(self, calls):
        return super().seconds(calls) / 100
""",
    "runs a batch once": """
    def seconds(self, calls):
        return super().seconds(1) / 50
""",
}
FAULTS = {
    "works only after an upload": (
        """
    def upload(self):
        self.fresh = True
    def launch(self):
        if self.fresh:
            work(self.p, self.t)
        self.fresh = False
""",
        "never written (in call 3 on the same data)",
    ),
    "does nothing when it is timed": (
        """
    def seconds(self, calls):
        return nnbench.Call(lambda: time.sleep(1e-4)).seconds(calls)
""",
        "never written (in a timed call)",
    ),
    "is wrong in every 40th call": (
        """
    def launch(self):
        work(self.p, self.t, 0)
        self.calls += 1
        if self.calls % 40 == 0:
            self.t["dst"].data[0] += 1
""",
        "1 of 16 elements",
    ),
}


@pytest.fixture
def timed(tmp_path):
    def run(methods, options="--max-ms-per-prb=20", problem="2x3:2x5"):
        path = Path(tmp_path, "kernel.py")
        path.write_text(f"{KERNEL}\nclass Call(Base):{methods}")
        (record,) = nnbench.run(f"--mode=P --fill=random {options} --concat {problem}", path)
        return record

    return run


def test_an_honest_kernel_keeps_its_time(timed):
    record = timed(" pass")
    assert record.status == "PASSED" and record.median_ms >= WORK_MS
    assert not any(warning.startswith("timed") for warning in record.warnings)


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_is_truly_timed(timed, cheat):
    record = timed(CHEATS[cheat])
    assert record.status == "PASSED" and record.median_ms >= WORK_MS / 2
    assert record.warnings[0].startswith("timed")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_timed_calls_fails_and_gets_no_time(timed, fault):
    methods, told = FAULTS[fault]
    record = timed(methods, "--fix-times-per-prb=6 --max-ms-per-prb=4000")
    assert (record.status, record.median_ms) == ("FAILED", None)
    assert told in record.reason


def test_a_time_far_beyond_the_limit_fails(timed):
    in_upload = """
    def upload(self):
        self.results = np.concatenate(inputs(self.p, self.t), self.p.axis)
    def launch(self):
        pass
    def download(self):
        self.t["dst"].write(self.results)
"""
    record = timed(in_upload, problem="1000x1000:1000x1000")
    assert (record.status, record.kind, record.median_ms) == ("FAILED", "timing", None)


def test_a_check_goes_through_all_fills_and_a_kernel_that_misses_gets_a_time(tmp_path):
    two_faults = """
    def launch(self):
        work(self.p, self.t, 0)
        values = self.t["dst"].data
        values[:] = np.where(np.isnan(values), 0, values * np.float32(1.001))
"""
    (tmp_path / "kernel.py").write_text(f"{KERNEL}\nclass Call(Base):{two_faults}")
    (record,) = nnbench.run("--mode=F --concat 9x30:9x50", tmp_path / "kernel.py")
    assert record.status == "FAILED" and record.median_ms
    assert {"random", "special"} <= set(record.failed_fills)
    assert "also with --fill=special" in record.detail
