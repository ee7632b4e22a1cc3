"""The files that PoCL and pyopencl keep between runs."""

import resource
import shutil
import subprocess
import sys

import pytest
from helpers import nnbench

from nnbench import Engine, Unsupported
from nnbench.impls import opencl

ARGUMENTS = "--impl=opencl", "--engine=cpu", "--concat", "2x3:2x4", "2x3:2x4"
PAGE = 4096
KINDS_OF_FILE = "copy_rows.so", "program.bc", "*.sqlite"


@pytest.fixture(scope="module")
def whole_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
        assert nnbench(*ARGUMENTS).returncode == 0
    if not list(folder.rglob("*.so")):
        pytest.skip("the CPU's OpenCL is not PoCL")
    return folder


@pytest.fixture
def cache(whole_cache, tmp_path, monkeypatch):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(whole_cache, tmp_path / "cache")


def with_a_zeroed_page(content, start):
    return (content[:start] + bytes(PAGE) + content[start + PAGE :])[: len(content)]


@pytest.mark.parametrize("pattern", KINDS_OF_FILE)
def test_every_lost_page_is_found_and_nothing_else_is_deleted(cache, pattern):
    path = next(cache.rglob(pattern))
    whole = path.read_bytes()
    others = {other for other in cache.rglob("*") if other != path and "sqlite-" not in other.name}
    assert not opencl.repair_caches()
    for start in range(0, len(whole), PAGE):
        for damaged in with_a_zeroed_page(whole, start), whole[: start + 100]:
            if damaged != whole:
                path.write_bytes(damaged)
                assert opencl.repair_caches() and not path.exists(), start
    assert all(other.exists() for other in others)


@pytest.mark.parametrize("pattern", KINDS_OF_FILE)
def test_a_zeroed_page_costs_only_time(cache, pattern):
    for path in cache.rglob(pattern):
        path.write_bytes(with_a_zeroed_page(path.read_bytes(), PAGE))
    assert nnbench(*ARGUMENTS, "--jobs=2").stdout.splitlines()[-1].startswith("tests:2 passed:2")


def test_a_limit_on_the_size_of_files_is_named():
    command = ["sh", "-c", 'ulimit -f 256 && exec "$@"', "sh", sys.executable, "-m", "nnbench", *ARGUMENTS]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "File too large" in result.stderr
    assert "FAILED" not in result.stdout


def test_room_that_runs_out_during_a_run_skips_the_test():
    device = opencl.open_device(Engine())
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, before[1]))
    try:
        with pytest.raises(Unsupported, match="File too large"):
            device.build("kernel void nothing(void) {}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
