"""Files that release 0.1.0 wrote. They are never made anew."""

import json
import re

import msgspec
import numpy as np
import pytest
from helpers import ROOT
from helpers import nnbench as command

import nnbench
from nnbench.impls.opencl.knobs import Knobs, read_table
from nnbench.report.jsonl import read_records

STORED = ROOT / "tests/stored/0.1.0"


@pytest.mark.parametrize("name", ["checked", "failed", "timed", "shard1", "shard2"])
def test_every_field_of_every_record_reads_and_converts(name, tmp_path):
    path = STORED / f"{name}.jsonl"
    formats = [f"--report={tmp_path}/out.{suffix}" for suffix in ("jsonl", "csv", "xml", "md", "html")]
    assert command("report", path, *formats).returncode == 0
    assert read_records(tmp_path / "out.jsonl") == read_records(path)
    for line, record in zip(path.read_text().splitlines(), read_records(path), strict=True):
        assert json.loads(line).items() <= json.loads(msgspec.json.encode(record)).items()


def test_kinds_and_roles_are_migrated():
    checked = [(r.kind, r.settled) for r in read_records(STORED / "checked.jsonl")]
    assert checked == [("start", True), ("", False), ("unsupported", False), ("memory", False), ("invalid", True)]
    failed = [(r.role, r.kind, r.stage, r.wrong_elements) for r in read_records(STORED / "failed.jsonl")]
    assert failed[:3] == [
        ("plug-in", "mismatch", "", 16),
        ("peer", "", "", None),
        ("plug-in", "crash", "prepare", None),
    ]
    assert [record.role for record in read_records(STORED / "timed.jsonl")] == ["own", "peer"]


def test_shards_merge_and_timings_compare():
    merged = command("report", STORED / "shard2.jsonl", STORED / "shard1.jsonl")
    assert (merged.returncode, merged.stdout.splitlines()[-1][:16]) == (0, "tests:3 passed:3")
    assert command("compare", STORED / "timed.jsonl", STORED / "timed.jsonl").returncode == 0


def test_dumps_replay_and_their_outputs_are_judged():
    dumps = sorted(STORED.glob("*.npz"))
    assert len(dumps) == 2
    for path in dumps:
        records = nnbench.check([f"--load={path}"], ["numpy", "file"])
        assert [(r.problem, r.status) for r in records] == [(np.load(path)["problem"].item(), "PASSED")] * 2


def test_a_fuzz_batch_gives_its_problems():
    batch = STORED / "fuzz-failures"
    problems = re.findall("^--.*", batch.read_text(), re.MULTILINE)
    assert problems
    assert [record.problem for record in nnbench.run(["--mode=L", f"--batch={batch}"])] == problems


def test_a_tuning_table_sets_its_knobs(monkeypatch):
    monkeypatch.setenv("NNBENCH_TUNING", str(STORED / "tuning.yaml"))
    rules = [(kernel, rule) for kernel, rules in read_table().items() for rule in rules]
    assert rules
    for kernel, rule in rules:
        facts = {name: value[0] if isinstance(value, list) else value for name, value in rule["when"].items()}
        assert rule["set"].items() <= Knobs("cpu", "", rule["device"])(kernel, **facts).items()
