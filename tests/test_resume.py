"""What --resume keeps, what it runs again, and what a kill leaves."""

import json
from pathlib import Path

import pytest
from helpers import nnbench as command
from reporting import folder, held_run, records, write_plug_in  # noqa: F401

import nnbench

RUN = "--impl=good.py", "--report=r.jsonl", "--concat", "2x1:2x1", "9x1:9x1", "2x2:2x2"


def edit_records(**fields):
    Path("r.jsonl").write_text("".join(json.dumps(record | fields) + "\n" for record in records()))


def statuses():
    return [(record["index"], record["status"]) for record in records()]


def test_tests_that_start_skipped_are_run():
    nnbench.run([*RUN, "--start=2"])
    last = records()[2]
    nnbench.run([*RUN, "--resume"])
    assert statuses() == [(0, "PASSED"), (1, "PASSED"), (2, "PASSED")]
    assert records()[2] == last


def test_tests_that_were_skipped_for_memory_are_run():
    nnbench.run(RUN)
    edit_records(status="SKIPPED", kind="memory", reason="not enough memory")
    nnbench.run([*RUN, "--resume"])
    assert statuses() == [(0, "PASSED"), (1, "PASSED"), (2, "PASSED")]


def test_a_kill_loses_no_record_and_leaves_no_old_one_in_force():
    nnbench.run(RUN)
    edit_records(status="SKIPPED", kind="memory", reason="not enough memory")
    with held_run(*RUN, "--resume", lines=4):
        pass
    assert [record["stale"] for record in records()] == [True, True, True, False]
    successor = records()[3]
    result = command("report", "r.jsonl")
    assert (result.returncode, result.stdout.splitlines()[-1][:26]) == (1, "tests:1 passed:1 skipped:0")
    nnbench.run([*RUN, "--resume"])
    assert statuses() == [(0, "PASSED"), (1, "PASSED"), (2, "PASSED")]
    assert records()[0] == successor
    assert command("report", "r.jsonl").returncode == 0


def test_a_result_that_is_out_of_date_gives_way_only_to_a_result():
    nnbench.run(RUN)
    write_plug_in("good.py", "values = values[:, ::-1]")
    nnbench.run([*RUN, "--resume", "--start=1"])
    assert statuses() == [(0, "PASSED"), (0, "SKIPPED"), (1, "FAILED"), (2, "FAILED")]
    assert records()[0]["stale"]
    nnbench.run([*RUN, "--resume"])
    assert statuses() == [(0, "FAILED"), (1, "FAILED"), (2, "FAILED")]


def test_a_resumed_run_that_cannot_start_is_not_green_and_can_go_on():
    nnbench.run([*RUN, "--report=old.jsonl"])
    before = records()
    Path("good.py").write_text("def concat(:")
    with pytest.raises(nnbench.UsageError):
        nnbench.run([*RUN, "--resume"])
    result = command("compare", "old.jsonl", "r.jsonl")
    assert (result.returncode, "same" in result.stdout) == (1, False)
    write_plug_in("good.py")
    nnbench.run([*RUN, "--resume"])
    assert records() == before


@pytest.mark.parametrize(("first", "second"), [(["--shard=1/2"], ["--shard=2/2"]), (["2x4:2x4"], ["2x5:2x5"])])
def test_whole_runs_that_share_a_file_read_as_whole(first, second):
    nnbench.run([*RUN, *first])
    assert command(*RUN, *second, "--resume").returncode == 0
    assert command("report", "r.jsonl").returncode == 0
