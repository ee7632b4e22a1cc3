import shutil

import pytest
from helpers import nnbench

ARGUMENTS = "--impl=opencl", "--engine=cpu", "--concat", "2x3:2x4", "2x3:2x4"


def test_a_damaged_opencl_cache_costs_only_time(tmp_path, monkeypatch):
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path / "cache"))
    assert nnbench(*ARGUMENTS).returncode == 0
    if not (cache / "pocl").exists():
        pytest.skip("the CPU's OpenCL is not PoCL")
    shutil.copytree(cache, tmp_path / "whole")
    for pattern in "*.so", "*.bc", "*.sqlite":
        shutil.copytree(tmp_path / "whole", cache, dirs_exist_ok=True)
        (path, *_) = cache.rglob(pattern)
        path.write_bytes(path.read_bytes()[:1000])
        assert nnbench(*ARGUMENTS, "--jobs=2").stdout.splitlines()[-1].startswith("tests:2 passed:2"), pattern
