"""A cluster whose workers come and go. test_runs.py kills one in the middle of a run."""

from contextlib import ExitStack

import pytest

from nnbench import UsageError
from nnbench.runner import cluster
from nnbench.settings import Settings


def test_work_follows_the_number_of_workers_and_ends_without_any(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "COUNT_SECONDS", 0)
    monkeypatch.setattr(cluster, "IDLE_SECONDS", 0.2)
    options = {"threads_per_worker": 1, "processes": False, "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", **options) as local, ExitStack() as stack:
        local.wait_for_workers(1)
        lane = cluster.ClusterLane(local.scheduler_address, Settings(), stack)
        alone = lane.room(Settings())
        local.scale(3)
        local.wait_for_workers(3)
        lane.poll()
        assert lane.room(Settings()) == 3 * alone
        lane.client.retire_workers(list(lane.client.nthreads()))
        with pytest.raises(UsageError, match="--resume"):
            lane.poll()


def test_a_kernel_travels_with_the_files_that_it_includes(tmp_path):
    for name, text in {
        "k.cl": '#include "a.h"',
        "a.h": '# include "b.h"\n#include "a.h"',
        "b.h": "",
        "c.h": "",
    }.items():
        (tmp_path / name).write_text(text)
    assert list(cluster.with_companions(tmp_path / "k.cl")) == ["k.cl", "a.h", "b.h"]
