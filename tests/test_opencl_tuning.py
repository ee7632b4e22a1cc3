"""nnbench tune, and the rules that set the kernels' knobs."""

import json
import os
import re

import pytest
import yaml
from helpers import nnbench

from nnbench import Engine, UsageError
from nnbench.impls.opencl import open_device
from nnbench.impls.opencl.knobs import Knobs
from nnbench.outcome import Kind, Outcome
from nnbench.runner.worker import Worker
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings
from nnbench.tune import search
from nnbench.tune.race import Race

MISMATCH = Outcome(Kind.MISMATCH)


@pytest.fixture
def table(tmp_path, monkeypatch):
    path = tmp_path / "tuning.yaml"
    monkeypatch.setenv("NNBENCH_TUNING", str(path))
    monkeypatch.setenv("NNBENCH_TUNING_CREATE", "1")
    return path


def test_rules_fall_back_from_vendor_to_generic(table):
    facts = {"order": "pixels", "size": 4, "backward": False}
    groups = [
        Knobs(*device, "")("lrn_walk", **facts)["GROUP"] for device in (("gpu", "nvidia"), ("gpu", "amd"), ("cpu", ""))
    ]
    assert groups == [512, 256, 1]


def test_a_winner_holds_for_its_device_and_its_class_of_shapes(table):
    knobs = Knobs("gpu", "amd", "Card", {"lrn_box": {"ROWS": 2}})
    knobs("lrn_box", elements=1000)
    knobs.save_trial()
    rows = [
        Knobs("gpu", "amd", name)("lrn_box", elements=n)["ROWS"]
        for name, n in (("Card", 600), ("Card", 2000), ("Other", 600))
    ]
    assert rows == [2, 8, 8]


def searched(times):
    """A search whose races end as a table of times says. A time of 0 is a wrong result."""

    def race(*pair):
        old, new = (times[tuple(value for *_, value in setting)] for setting in pair)
        changes = (("k", "A", 1), ("k", "A", 2), ("k", "B", 3), ("k", "B", 4))
        return Race(seconds=new, best_seconds=old, noise=0.01, alternatives=changes) if new else Race(MISMATCH)

    return search.search(race, lambda *_: None)


def test_the_search_keeps_only_what_is_right_and_clearly_faster():
    tuned = searched({(): 10, (1,): 8, (2,): 6, (2, 3): 0, (2, 4): 5.9})
    assert (tuned.winner, tuned.tried) == ((("k", "A", 2),), 4)


OVERRUN = """
import sys

if "serve" in " ".join(sys.orig_argv):
    from nnbench.impls.opencl.call import ClCall

    def download(call, original=ClCall.download):
        original(call)
        if "dst" in call.tensors and bool(call.device.knobs.trial) == {}:
            call.tensors["dst"].raw[-1] ^= 1

    ClCall.download = download
"""


@pytest.mark.parametrize("in_candidates", [False, True])
def test_a_write_out_of_bounds_is_a_failure_and_no_skip(table, tmp_path, monkeypatch, in_candidates):
    (tmp_path / "sitecustomize.py").write_text(OVERRUN.format(in_candidates))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    result = nnbench("tune", "--engine=cpu", "--fill=random", "--max-ms-per-prb=1", "--concat", "2x3:2x5")
    if in_candidates:
        assert "fails the check, and is left out: out-of-bounds write" in result.stderr
    else:
        assert result.returncode == 1 and "FAILED (out-of-bounds write" in result.stdout
    assert yaml.safe_load(table.read_text())["kernels"] == {}


def test_tune_races_real_candidates_and_runs_name_a_saved_table(table, tmp_path):
    """Which candidate wins depends on the clock, so the one that is saved here is simply the first."""
    problem = ("--engine=cpu", "--fill=random", "--contract", "--axes=0", "256x1024")
    as_a_user = {name: value for name, value in os.environ.items() if name != "NNBENCH_TUNING_CREATE"}
    result = nnbench("tune", "--verbose", "--max-ms-per-prb=5", *problem, env=as_a_user)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"=\d+: [\d.]+x", result.stdout)
    table.unlink(missing_ok=True)
    (job,), settings = parse_jobs(problem[2:]), Settings(mode="P", engine=Engine("cpu"), fix_times_per_prb=1)
    with Worker() as worker:
        race = search.race_in(worker, job, settings, (), ())
        search.save_in(worker, job, settings, race.alternatives[:1])
    assert yaml.safe_load(table.read_text())["kernels"]["contract"][0]["when"]["length"] == [256, 511]
    assert nnbench("--impl=opencl", f"--report={tmp_path / 'run.jsonl'}", *problem).returncode == 0
    assert str(table) in json.loads((tmp_path / "run.jsonl").read_text())["versions"]["tuning"]


@pytest.mark.parametrize(
    "text", ["version: 0\nkernels: {}", "[", "version: 1\nkernels: {contract: [{set: {GROUP: x}}]}"]
)
def test_a_bad_table_is_named(table, text):
    table.write_text(text)
    result = nnbench("--impl=opencl", "--lrn", "ic4")
    assert result.returncode == 2 and f"{table} is not a tuning table" in result.stderr
    with pytest.raises(UsageError, match="is not a tuning table"):
        open_device(Engine())


def test_a_named_table_must_exist(table, monkeypatch):
    monkeypatch.delenv("NNBENCH_TUNING_CREATE")
    with pytest.raises(UsageError, match="there is no such file"):
        open_device(Engine())
