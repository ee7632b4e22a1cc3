"""Control groups, Numba's settings and cache, and logs that are not what the code might take them for."""

import os

import pytest
from helpers import nnbench

from nnbench import host

CONCAT = "--impl=numba", "--concat", "2x3:2x5"
LRN_LINE = (
    "onednn_verbose,exec,cpu,lrn,jit:avx2,forward_inference,data_f32::blocked:abcd:f0,,alg:lrn_across_channels,"
    "mb2ic{}ih7iw7ls5beta0.75,0.1\r\n"
)
UNIFIED = {
    "cpu.max": "max 100000",
    "slurm/job/cpu.max": "250000 100000",
    "slurm/job/memory.max": "1048576",
    "slurm/job/step/cpu.max": "800000 100000",
    "slurm/job/step/memory.max": "max",
    "slurm/other/memory.max": "4096",
}
BY_CONTROLLER = {
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/job/cpu.cfs_quota_us": "300000",
    "cpu/job/cpu.cfs_period_us": "100000",
    "memory/user/memory.limit_in_bytes": "1048576",
}


@pytest.mark.parametrize(
    ("memberships", "files"),
    [("0::/slurm/job/step\n", UNIFIED), ("4:memory:/user/a:b\n2:cpu,cpuacct:/job\n0::/\n", BY_CONTROLLER)],
)
def test_limits_below_the_root_control_group_count(memberships, files, tmp_path, monkeypatch):
    for name, text in (files | {"memberships": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "CONTROL_GROUP", tmp_path)
    monkeypatch.setattr(host, "MEMBERSHIPS", tmp_path / "memberships", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(host, "group_memory_limits", host.group_memory_limits.__wrapped__)
    assert (host.usable_cores.__wrapped__(), host.available_memory()) == (3, 1 << 20)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_utf16_appended_to_a_log_is_read(encoding, tmp_path):
    (tmp_path / "log").write_bytes(LRN_LINE.format(16).encode() + LRN_LINE.format(32).encode(encoding))
    imported = nnbench("import", tmp_path / "log").stdout
    assert "ic16" in imported
    assert "ic32" in imported


def test_numba_without_its_compiler_is_unavailable():
    result = nnbench(*CONCAT, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert result.returncode == 2
    assert "unset NUMBA_DISABLE_JIT" in result.stderr


def test_two_kinds_of_cpu_share_no_file_of_numbas_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NNBENCH_CACHE", str(tmp_path))
    assert nnbench(*CONCAT).returncode == 0
    first = {path: path.read_bytes() for path in tmp_path.rglob("*.nb?")}
    assert nnbench(*CONCAT, env=os.environ | {"NUMBA_CPU_NAME": "generic"}).returncode == 0
    assert len(list(tmp_path.rglob("*.nb?"))) > len(first) > 0
    assert all(path.read_bytes() == content for path, content in first.items())


def test_damaged_machine_code_in_numbas_cache_costs_only_time(tmp_path, monkeypatch):
    monkeypatch.setenv("NNBENCH_CACHE", str(tmp_path))
    assert nnbench(*CONCAT).returncode == 0
    entries = list(tmp_path.rglob("*.nbc"))
    assert entries
    for path in entries:
        content = bytearray(path.read_bytes())
        code = content.index(b"\x7fELF") + 64  # the object file's text follows its header
        content[code : code + 512] = bytes(512)
        path.write_bytes(content)
    assert nnbench(*CONCAT).returncode == 0
