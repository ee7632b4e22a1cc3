"""A failure that fuzz saved replays exactly."""

from pathlib import Path

import pytest
from helpers import nnbench as command
from reporting import P, folder, write_plug_in  # noqa: F401

import nnbench

FUZZ = "fuzz", "--impl=moody.py", "--seed=7", "--elements=60", "--shrink=1", "--concat", "--sdt=f32", "--ddt=f32"
PLAIN = "--attr-scales=", "--stag=", "--dtag="


def test_saved_failures_replay_in_any_batch_whatever_the_runs_data():
    write_plug_in("moody.py", "if values.size and values.flat[0] > 0: values.flat[0] = 12345")
    Path("fuzz-failures").write_text("--concat 0x1:0x1")  # with no last line feed
    assert command(*FUZZ, *PLAIN, "--count=24", "--fill=random").returncode == 1
    comments = [line[2:] for line in Path("fuzz-failures").read_text().splitlines() if line.startswith("# ")]
    saved = list(zip(comments[::2], comments[1::2], strict=True))
    assert len(saved) > 5
    Path("outer").write_text("--concat 2x3:2x5 --batch=fuzz-failures --concat 2x3:2x5")
    before, _, *replayed, after = nnbench.run("--impl=moody.py --seed=1 --fill=sharp --batch=outer")
    assert [(record.reason, f"nnbench {record.repro}") for record in replayed] == saved
    assert before.repro == after.repro == "--seed=1 --fill=sharp --impl=moody.py --concat 2x3:2x5"


def test_a_timeout_replays_with_its_deadline():
    write_plug_in("moody.py", "time.sleep(3)")
    command(*FUZZ[:4], "--shrink=0", "--count=1", "--timeout=0.2", "--fill=random", "--concat", *PLAIN)
    assert command("--impl=moody.py", "--batch=fuzz-failures").stdout.startswith("0:FAILED (timeout")


def test_a_saved_failure_is_not_expected_to_be_invalid():
    Path("batch").write_text("--expect=invalid\n--replay=seed:7,fill:random\n--concat 2x3:2x5 2x3:3x5")
    assert [record.status for record in nnbench.run("--impl=numpy --batch=batch")] == ["PASSED", "PASSED"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("--replay=seed:7 --concat 2x3", "expected seed:N,fill"),
        ("--replay=seed:7,fill:blunt --concat 2x3", "expected fills among"),
        ("--replay=seed:7,fill:sharp,timeout:nan --concat 2x3", "above 0"),
        ("--concat 2x3 --replay=seed:7,fill:sharp", "no problem follows"),
        ("--replay=seed:7,fill:sharp --replay=seed:8,fill:sharp --concat 2x3", "no problem has followed"),
    ],
)
def test_a_bad_replay_is_named(text, cause):
    Path("batch").write_text(text)
    with pytest.raises(nnbench.UsageError, match=cause):
        nnbench.run(["--mode=L", "--batch=batch", *P])
