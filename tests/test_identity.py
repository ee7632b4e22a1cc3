"""A verdict does not outlive the code or the data that it was about."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import helpers
import numpy as np
import pytest

import nnbench
from nnbench import digests

PROBLEM = "--concat 2x3:2x5"
KERNEL = """
import numpy as np

def join(p, t):
    t["dst"].write(np.concatenate([t[name].read() for name in p.inputs], p.axis) * {})
"""
# Each plug-in, the file on which its verdict depends, and that file's text with a factor to fill in.
PLUG_INS = {
    "itself": ("", "mine.py", KERNEL + "def concat(p, t): return lambda: join(p, t)"),
    "module": ("from helper import join", "helper.py", KERNEL),
    "package": ("from pack.inner import join", "pack/inner.py", KERNEL),
    "late import": (
        "def join(p, t): __import__('hel' + 'per').join(p, t)",
        "helper.py",
        KERNEL,
    ),
    "module elsewhere": (
        "import sys; sys.path.append(os.environ['ELSEWHERE']); from distant import join",
        "../elsewhere/distant.py",
        KERNEL,
    ),
    "data": (KERNEL.format("int(pathlib.Path(__file__).with_name('factor.txt').read_text())"), "factor.txt", "{}"),
    "data in a folder": (
        KERNEL.format("int((pathlib.Path(__file__).parent / 'data' / 'k.txt').read_text())"),
        "data/k.txt",
        "{}",
    ),
    "sibling folder": (
        "import sys; sys.path.append(os.path.dirname(__file__) + '/../sou' + 'rce'); from sibling import join",
        "../source/sibling.py",
        KERNEL,
    ),
    "program": (
        KERNEL.format("subprocess.run(pathlib.Path(__file__).with_name('factor.sh')).returncode"),
        "factor.sh",
        "#!/bin/sh\nexit {}",
    ),
    "library": (
        KERNEL.format("library.factor()") + "library = ctypes.CDLL(os.path.dirname(__file__) + '/lib' + 'factor.so')",
        "libfactor.so",
        "int factor(void) {{ return {}; }}",
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ELSEWHERE", str(tmp_path / "elsewhere"))


def write_plug_in(kind, factor):
    """With a factor of 1 it is right. Both versions have the same size and the same time."""
    text, name, content = PLUG_INS[kind]
    path = Path("kernels", name)
    Path("kernels").mkdir(exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    head = "import ctypes, os, pathlib, subprocess\n"
    Path("kernels/mine.py").write_text(f"{head}{text}\ndef concat(p, t): return lambda: join(p, t)\n")
    if path.suffix == ".so":
        if not shutil.which("cc"):
            pytest.skip("no C compiler")
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", path], input=content.format(factor).encode(), check=True)
    else:
        path.write_text(content.format(factor))
    path.chmod(0o755)
    os.utime(path, (1e9, 1e9))
    return str(Path("kernels/mine.py").absolute())


def records():
    return [json.loads(line) for line in Path("r.jsonl").read_text().splitlines()]


def resumed(*arguments):
    result = helpers.nnbench("--report=r.jsonl", "--resume", *arguments)
    return result.returncode, [record["status"] for record in records()]


@pytest.mark.parametrize("kind", PLUG_INS)
def test_resume_keeps_a_verdict_only_while_the_files_are_the_same(kind):
    arguments = f"--impl={write_plug_in(kind, 1)}", *PROBLEM.split()
    assert resumed(*arguments) == (0, ["PASSED"])
    (first,) = records()
    assert resumed(*arguments) == (0, ["PASSED"])
    assert records() == [first]
    write_plug_in(kind, 2)
    assert resumed(*arguments) == (1, ["FAILED"])
    assert records()[0]["impl_digest"] != first["impl_digest"]


def test_resume_sees_that_a_loaded_file_has_changed():
    def save(dst):
        np.savez("x.npz", src0=np.array([[1, 2]], np.float32), src1=np.array([[3]], np.float32), dst=np.float32(dst))

    save([[1, 2, 3]])
    assert resumed("--impl=file", "--concat", "--load=x.npz") == (0, ["PASSED"])
    save([[3, 1, 2]])
    assert resumed("--impl=file", "--concat", "--load=x.npz") == (1, ["FAILED"])


def test_resume_runs_what_start_had_skipped():
    arguments = f"--impl={write_plug_in('itself', 1)}", *PROBLEM.split(), "2x4:2x5"
    assert resumed("--start=1", *arguments) == (0, ["SKIPPED", "PASSED"])
    code, statuses = resumed(*arguments)
    assert (code, statuses) == (0, ["PASSED", "PASSED"])


def test_resume_sees_a_reinstalled_library(monkeypatch):
    def install(factor):
        site = Path("venv/site-packages")
        (site / "acme-1.dist-info").mkdir(parents=True, exist_ok=True)
        (site / "acme-1.dist-info/RECORD").write_text(f"acme.py,sha256={factor},100\n")
        (site / "acme.py").write_text(KERNEL.format(factor))
        shutil.rmtree(site / "__pycache__", ignore_errors=True)
        return site.absolute()

    monkeypatch.setenv("PYTHONPATH", str(install(1)), prepend=os.pathsep)
    Path("mine.py").write_text("from acme import join\ndef concat(p, t): return lambda: join(p, t)")
    assert resumed("--impl=mine.py", *PROBLEM.split()) == (0, ["PASSED"])
    install(2)
    assert resumed("--impl=mine.py", *PROBLEM.split()) == (1, ["FAILED"])


@pytest.mark.parametrize("kind", PLUG_INS)
def test_the_python_interface_sees_an_edit(kind):
    statuses = [nnbench.run(PROBLEM, write_plug_in(kind, factor))[0].status for factor in (1, 2, 1)]
    assert statuses == ["PASSED", "FAILED", "PASSED"]


def test_a_quick_edit_of_the_same_length_is_not_hidden_by_bytecode(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    codes = [helpers.nnbench(f"--impl={write_plug_in('module', n)}", *PROBLEM.split()).returncode for n in (1, 2)]
    assert codes == [0, 1]


def test_a_large_file_is_read_again_only_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_SECONDS", 0)
    reads = []
    read_digest = digests.read_digest
    monkeypatch.setattr(digests, "read_digest", lambda path: reads.append(path) or read_digest(path))
    path = tmp_path / "library.so"
    path.write_bytes(bytes(digests.LARGE_FILE_BYTES))
    before = path.stat()
    first = digests.file_digest(path)
    assert (digests.file_digest(path), len(reads)) == (first, 1)

    while path.stat().st_ctime_ns == before.st_ctime_ns:
        time.sleep(0.01)
        path.write_bytes(b"1" * digests.LARGE_FILE_BYTES)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digests.file_digest(path) != first


def test_the_python_interface_sees_an_edited_header():
    Path("k.cl").write_text(
        '/* nnbench\nconcat:\n  items: [1]\n*/\n#include "inc/factor.h"\n'
        "kernel void concat(global float *a, global float *b, global float *dst) {\n"
        "    for (int i = 0; i < 8; i++) dst[i] = FACTOR(i < 3 ? a[i] : b[i - 3]);\n}\n"
    )
    Path("inc").mkdir()
    statuses = []
    for factor in "(x)", "(-(x))":
        Path("inc/factor.h").write_text(f"#define FACTOR(x) {factor}\n")
        statuses += [record.status for record in nnbench.run("--engine=cpu --concat --axis=0 3:5", "k.cl")]
    assert statuses == ["PASSED", "FAILED"]


def test_a_cluster_gets_each_version_of_all_the_files(tmp_path_factory, monkeypatch):
    distributed = pytest.importorskip("distributed")
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(tmp_path_factory.mktemp("remote"))
        cluster = distributed.LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster:
        for kind in PLUG_INS:
            shutil.rmtree("kernels", ignore_errors=True)
            arguments = f"--cluster={cluster.scheduler_address} {PROBLEM}"
            statuses = [nnbench.run(arguments, write_plug_in(kind, factor))[0].status for factor in (1, 2)]
            assert statuses == ["PASSED", "FAILED"], kind


def test_the_digest_is_the_same_in_another_checkout():
    first = nnbench.run(PROBLEM, write_plug_in("package", 1))[0]
    shutil.copytree("kernels", "copy")
    second = nnbench.run(f"--seed=1 {PROBLEM}", "copy/mine.py")[0]
    assert first.files == second.files == ("mine.py", "pack/inner.py")
    assert first.impl_digest == second.impl_digest
    assert first.data_digest != second.data_digest


def write_mine(text):
    Path("mine.py").write_text(f"import ctypes, os, subprocess\n{text}\ndef concat(p, t): return lambda: join(p, t)\n")


def test_the_python_interface_follows_the_environment_and_the_working_folder(monkeypatch):
    write_mine(KERNEL.format("int(os.environ['FACTOR']) * int(open('factor').read())"))
    plug_in = Path("mine.py").absolute()
    statuses = []
    for variable, folder, factor in ("1", "a", "1"), ("2", "a", "1"), ("1", "a", "1"), ("1", "b", "2"):
        (plug_in.parent / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(plug_in.parent / folder)
        monkeypatch.setenv("FACTOR", variable)
        Path("factor").write_text(factor)
        statuses.append(nnbench.run(PROBLEM, plug_in)[0].status)
    assert statuses == ["PASSED", "FAILED", "PASSED", "FAILED"]


def test_the_python_interface_sees_a_module_that_was_missing():
    write_mine(KERNEL.format(1) + "try:\n    from fast import join\nexcept ImportError:\n    pass")
    assert nnbench.run(PROBLEM, "mine.py")[0].status == "PASSED"
    Path("fast.py").write_text(KERNEL.format(2))
    assert nnbench.run(PROBLEM, "mine.py")[0].status == "FAILED"


def test_numbas_cache_does_not_hide_an_edited_helper():
    cached = "import numba\nfrom helper import factor\n@numba.njit(cache=True)\ndef outer(): return factor()"
    write_mine(cached + KERNEL.format("outer()"))
    statuses = []
    for factor in 1, 2:
        Path("helper.py").write_text(f"import numba\n@numba.njit\ndef factor(): return {factor}")
        statuses.append(nnbench.run(PROBLEM, "mine.py")[0].status)
    assert statuses == ["PASSED", "FAILED"]


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_resume_sees_a_header_of_a_late_build_that_crashed():
    write_mine(
        KERNEL.format("built().factor()")
        + "def built(done=[]):\n"
        + "    done or subprocess.run(['cc', '-shared', '-Iinclude', 'k.c', '-o', 'k.so'])\n"
        + "    done.append(1)\n"
        + "    return ctypes.CDLL('./k.so')"
    )
    Path("include").mkdir()
    Path("k.c").write_text("#include <k.h>\nint factor(void) { return FACTOR; }")
    results = []
    for factor in "*(volatile int *)0", "1", "2":
        Path("include/k.h").write_text(f"#define FACTOR {factor}")
        results.append(resumed("--impl=mine.py", *PROBLEM.split()))
    assert results == [(1, ["FAILED"]), (0, ["PASSED"]), (1, ["FAILED"])]


def test_resuming_a_part_outdates_the_rest_of_a_changed_plug_in():
    arguments = f"--impl={write_plug_in('itself', 1)}", *PROBLEM.split()
    assert resumed(*arguments, "2x4:2x5")[0] == 0
    write_plug_in("itself", "(1 + (p.shapes[0][1] == 4))")
    assert resumed(*arguments)[0] == 0
    assert sorted(record["stale"] for record in records()) == [False, True]


def test_resume_runs_what_a_busy_device_had_skipped():
    write_mine(KERNEL.format(2))
    with Path("mine.py").open("a") as file:
        file.write("def concat(p, t, right=concat):\n    import nnbench\n")
        file.write("    if os.path.exists('busy'): raise nnbench.Unavailable('busy')\n    return right(p, t)\n")
    Path("busy").touch()
    assert resumed("--impl=mine.py", *PROBLEM.split()) == (1, ["SKIPPED"])
    Path("busy").unlink()
    assert resumed("--impl=mine.py", *PROBLEM.split()) == (1, ["FAILED"])


def test_a_report_does_not_replace_a_plug_ins_data():
    write_mine(KERNEL.format("int(open('knobs.csv').read())"))
    Path("knobs.csv").write_text("1")
    assert helpers.nnbench("--impl=mine.py", "--report=knobs.csv", *PROBLEM.split()).returncode == 2
    assert Path("knobs.csv").read_text() == "1"


def test_the_parsers_rejection_does_not_stand_in_for_a_skipped_kernel():
    assert helpers.nnbench("--impl=numpy", "--lrn", "--expect=invalid", "ic4ls0").returncode == 0
    assert helpers.nnbench("--impl=numpy", "--lrn", "ic4", "--expect=invalid", "ic4ls0").returncode == 1


def test_a_pass_on_other_data_is_no_fix():
    write_mine(
        KERNEL.format(1).replace("np.concatenate(", "np.nan_to_num(np.concatenate(").replace("p.axis)", "p.axis))")
    )
    other = "--concat", "9x30:9x50", "2x0:2x0"
    assert helpers.nnbench("--impl=mine.py", "--report=old.jsonl", *other).returncode == 1
    assert helpers.nnbench("--impl=mine.py", "--report=new.jsonl", "--fill=random", *other).returncode == 0
    result = helpers.nnbench("compare", "old.jsonl", "new.jsonl")
    assert result.returncode == 1 and "not on the data that it failed on" in result.stdout
