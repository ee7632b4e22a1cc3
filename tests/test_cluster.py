"""A cluster whose workers come and go. test_runs.py kills one in the middle of a run."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from nnbench import UsageError
from nnbench.runner import cluster
from nnbench.runner.parcels import packed
from nnbench.settings import Impl, Settings


def test_work_follows_the_number_of_workers_and_ends_without_any(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "COUNT_SECONDS", 0)
    monkeypatch.setattr(cluster, "IDLE_SECONDS", 0.2)
    options = {"threads_per_worker": 1, "processes": False, "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", **options) as local, ExitStack() as stack:
        local.wait_for_workers(1)
        executor = cluster.ClusterExecutor(local.scheduler_address, Settings(), stack)
        alone = executor.room(Settings())
        local.scale(3)
        local.wait_for_workers(3)
        executor.poll()
        assert executor.room(Settings()) == 3 * alone
        executor.client.retire_workers(list(executor.client.nthreads()))
        with pytest.raises(UsageError, match="--resume"):
            executor.poll()


def test_a_kernel_travels_with_the_files_that_it_includes(tmp_path):
    for name, text in {
        "k.cl": '#include "a.h"',
        "a.h": '# include "b.h"\n#include "a.h"',
        "b.h": "",
        "c.h": "",
    }.items():
        (tmp_path / name).write_text(text)
    assert list(packed(Impl("k", "k.cl", path=str(tmp_path / "k.cl")))) == ["k.cl", "a.h", "b.h"]


def test_a_dead_scheduler_gives_one_line(tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "slow.py").write_text(
        f"import time\ndef lrn(p, t): open({str(tmp_path / 'started')!r}, 'w').close(); time.sleep(200)"
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    dask = [sys.executable, "-m", "dask"]
    with ExitStack() as stack:

        def start(command, stderr=subprocess.DEVNULL):
            process = stack.enter_context(subprocess.Popen(command, stderr=stderr, text=True, cwd=tmp_path))
            stack.callback(process.kill)
            return process

        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        scheduler = start([*dask, "scheduler", f"--port={port}", *local])
        start([*dask, "worker", address, "--nthreads=1", "--no-nanny", *local])
        run = start(
            [sys.executable, "-m", "nnbench", f"--cluster={address}", "--impl=slow.py", "--lrn"], subprocess.PIPE
        )
        while not (tmp_path / "started").exists():
            assert run.poll() is None
            time.sleep(0.05)
        scheduler.kill()
        complaint = run.communicate(timeout=120)[1]
    assert run.returncode == 2
    assert complaint.startswith("nnbench: the cluster failed") and complaint.count("\n") == 1
