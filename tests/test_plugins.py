"""Plug-ins, the examples, and the Python interface."""

import os
import shutil
import subprocess
import sys
import types

import helpers
import numpy as np
import pytest
from helpers import ROOT

import nnbench

EXAMPLES = ROOT / "examples"


def concat(problem, tensors):
    return lambda: tensors["dst"].write(np.concatenate([tensors[name].read() for name in problem.inputs], problem.axis))


def statuses(records):
    return [record.status for record in records]


def test_the_numpy_and_torch_examples_pass():
    assert set(statuses(nnbench.run("--lrn --dt=f32,f16 --tag=nhwc,nChw8c --ls=4,5", EXAMPLES / "lrn_numpy.py"))) == {
        "PASSED"
    }
    (record,) = nnbench.check("--mode=F --concat --stag=nhwc 2x3x4x5:2x7x4x5", EXAMPLES / "concat_torch.py")
    assert record.median_ms > 0
    assert "torch" in record.versions


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_the_c_example_passes(tmp_path):
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", EXAMPLES / "row_sums.c", "-o", tmp_path / "row_sums.so"], check=True
    )
    records = nnbench.run("--contract --axes=0,1,0+1 30x5000", shutil.copy(EXAMPLES / "contract_ctypes.py", tmp_path))
    assert statuses(records) == ["SKIPPED", "PASSED", "PASSED"]


def test_a_function_offers_the_primitive_that_it_is_named_for():
    assert statuses(nnbench.run("--concat 2x3:2x4 --lrn ic4", concat)) == ["PASSED", "SKIPPED"]


def test_a_module_made_in_memory_is_an_implementation():
    module = types.ModuleType("made")
    module.concat = concat
    assert [record.impl for record in nnbench.check("--concat 2x3:2x4", module)] == ["made"]


def test_check_explains_a_failure_and_refuses_to_check_nothing():
    def reversed_sources(problem, tensors):
        return lambda: tensors["dst"].write(np.concatenate([tensors["src1"].read(), tensors["src0"].read()], 1))

    with pytest.raises(AssertionError, match=r"(?s)1 of 1 tests failed.*mismatch.*dst\[\d,\d\]: got"):
        nnbench.check("--concat 2x3:2x4", reversed_sources)
    with pytest.raises(AssertionError, match="nothing was checked"):
        nnbench.check("--lrn ic4", concat)
    with pytest.raises(nnbench.UsageError, match="did you mean"):
        nnbench.run("--concta")


def test_calls_share_a_process_until_the_file_is_edited(tmp_path):
    def reason(text):
        (tmp_path / "p.py").write_text(
            f"import os, nnbench\ndef lrn(p, t): raise nnbench.Unsupported(f'{text} {{os.getpid()}}')"
        )
        return nnbench.run("--lrn ic4", tmp_path / "p.py")[0].reason.split()

    (old, first), (_, second), (new, _) = reason("old"), reason("old"), reason("new")
    assert (old, new) == ("old", "new")
    assert first == second != str(os.getpid())


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import nnbench\nprint('once')\n"
        "def concat(p, t): return lambda: t['dst'].write(t['src0'].read())\n"
        "print(nnbench.run('--concat 2x3', concat)[0].status)\n"
    )
    result = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("once\nPASSED\n", "")


def test_an_exception_shows_only_the_users_frames(tmp_path):
    (tmp_path / "p.py").write_text("def lrn(problem, tensors):\n    return lambda: 1 / 0\n")
    (record,) = nnbench.run("--lrn ic4", tmp_path / "p.py")
    assert record.reason == "exception in run: ZeroDivisionError: division by zero"
    assert [line.strip() for line in record.detail.splitlines() if "File" in line] == [
        f'File "{tmp_path / "p.py"}", line 2, in <lambda>'
    ]


def test_an_installed_package_adds_an_implementation(tmp_path):
    shutil.copy(EXAMPLES / "lrn_numpy.py", tmp_path / "acme_kernels.py")
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text("[nnbench.impls]\nacme = acme_kernels\n")
    result = helpers.nnbench("--impl=acme", "--lrn", "ic4", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert result.stdout.startswith("0:PASSED")


def test_a_device_clock_gives_the_times_and_wrong_results_after_timing_fail():
    def with_clock(good_calls):
        class Clocked(nnbench.Call):
            calls = 0

            def seconds(self, calls):
                self.calls += calls
                if self.calls > good_calls:
                    self.run = lambda: None
                self.run()
                return calls * 0.002

        return lambda problem, tensors: Clocked(concat(problem, tensors))

    right, wrong = (nnbench.run("--mode=P --fix-times-per-prb=9 --concat 2x3:2x4", with_clock(n))[0] for n in (1e9, 5))
    assert (right.status, right.samples, right.noise) == ("PASSED", 9, 0)
    assert right.median_ms == right.min_ms == pytest.approx(2)
    assert 0 < right.limit_share < 1
    assert (wrong.status, wrong.median_ms) == ("FAILED", None)
    assert "after timing" in wrong.reason
