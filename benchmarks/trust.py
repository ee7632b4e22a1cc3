"""Can the timer and `nnbench compare` be trusted on this machine? Run it while nothing else runs."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nnbench

PROBLEM = "--lrn mb2ic96ih55"


def lrn(problem, tensors):
    """The plug-in: real work, in as many passes as PASSES says; or with none, a call of 2 ms."""
    from nnbench.impls.numba.lrn import lrn as prepare

    kernel = prepare(problem, tensors, None)
    passes = int(os.environ["PASSES"])

    def work():
        for _ in range(passes):
            kernel()

    def spin():
        end = time.perf_counter() + 0.002
        kernel()
        while time.perf_counter() < end:
            pass

    return work if passes else spin


def command(*arguments, passes=0):
    environment = os.environ | {"PASSES": str(passes)}
    return subprocess.run(
        [sys.executable, "-m", "nnbench", *arguments], env=environment, capture_output=True
    ).returncode


def timed(report, passes):
    assert command("--mode=P", f"--impl={__file__}", f"--report={report}", *PROBLEM.split(), passes=passes) == 0
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    trials = parser.parse_args().trials
    os.environ["PASSES"] = "0"
    print(f"a spin of 2 ms: {nnbench.check(f'--mode=P {PROBLEM}', __file__)[0].median_ms:.4f} ms")
    with tempfile.TemporaryDirectory() as folder:
        alarms = []
        for _ in range(trials):
            old, *new = (timed(Path(folder, f"{n}.jsonl"), passes) for n, passes in enumerate((20, 20, 23)))
            alarms.append([command("compare", old, report) for report in new])
    unchanged, slower = np.sum(alarms, 0)
    print(f"regressions in {trials} comparisons: {unchanged} of unchanged code, {slower} of code that does 15% more")
