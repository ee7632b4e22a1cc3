"""No run destroys results that it did not replace, nor its own inputs, and two runs never mix."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import nnbench as command
from reporting import REPORTS, P, folder, held_run, records, write_plug_in  # noqa: F401

import nnbench

THREE = "--concat", "2x1:2x1", "9x1:9x1", "2x2:2x2"


def contents(place):
    return {path: path.read_bytes() for path in Path(place).iterdir()}


def test_a_dump_never_replaces_a_file():
    (first,) = nnbench.run(["--impl=numpy", "--dump=out", *P])
    np.savez(first.dump, **dict(np.load(first.dump)) | {"dst": np.ones((2, 8), np.float32)})  # a device's outputs
    for arguments in [f"--load={first.dump}"], ["--seed=1", *P], P:
        before = contents("out")
        (record,) = nnbench.run(["--impl=numpy", "--dump=out", *arguments])
        assert before.items() < contents("out").items()
        assert Path(record.dump) not in before
    before = contents("out")
    nnbench.run(["--impl=numpy", "--dump=out", *P])
    assert contents("out") == before


@pytest.mark.parametrize("name", ["r.jsonl", "link.jsonl", "r.xml"])
def test_a_second_run_on_one_report_is_refused(name):
    Path("link.jsonl").symlink_to("r.jsonl")
    with held_run("--impl=good.py", *THREE, *REPORTS, lines=1) as first:
        second = command("--impl=bad.py", *P, f"--report={name}")
        assert (second.returncode, "another run" in second.stderr) == (2, True)
        Path("hold").unlink()
        assert first.wait() == 0
    assert [record["status"] for record in records()] == ["PASSED"] * 3
    assert not list(Path().glob(".*"))


def test_a_listing_replaces_no_results():
    nnbench.run(["--impl=numpy", *P, "--report=r.jsonl", "--report=r.csv"])
    before = contents(".")
    assert command("--mode=L", *P, "--report=r.jsonl").returncode == 2
    assert contents(".") == before
    assert command("--mode=L", *P, "--report=r.csv").returncode == 0
    assert Path("r.csv.nnbench-old").read_bytes() == before[Path("r.csv")]


def test_results_outlive_runs_that_are_cut_or_check_nothing():
    nnbench.run(["--impl=numpy", *P, "--report=r.jsonl"])
    whole = Path("r.jsonl").read_bytes()
    with held_run("--impl=good.py", *THREE, "--report=r.jsonl", lines=1):
        pass
    cut = Path("r.jsonl").read_bytes()
    for _ in range(2):
        result = command("--impl=numpy", "--lrn", "ic4", "--report=r.jsonl")
    assert "r.jsonl.nnbench-old2" in result.stderr
    assert [path.read_bytes() for path in sorted(Path().glob("r.jsonl.*"))] == [whole, cut]
    assert command("report", "r.jsonl.nnbench-old", "--report=r.jsonl").returncode == 0
    assert Path("r.jsonl.nnbench-old").read_bytes() == whole


@pytest.mark.parametrize(
    "arguments",
    [
        "--impl=numpy --batch=p.csv --report=p.csv",
        "--impl=numpy --batch=outer --report=p.csv",
        "--impl=numpy --concat --load=data.csv --report=data.csv",
        "--impl=good.py --concat 2x3:2x5 --report=link.md",
        "fuzz --impl=bad.py --count=4 --shrink=0 --elements=50 --output=bad.py --concat --sdt=f32",
    ],
)
def test_no_input_is_written_to(arguments):
    Path("p.csv").write_text(" ".join(P))
    Path("outer").write_text("--batch=p.csv")
    Path("link.md").symlink_to("good.py")
    np.savez("data.npz", src0=np.ones((2, 3), np.float32), src1=np.ones((2, 5), np.float32))
    shutil.move("data.npz", "data.csv")
    before = contents(".")
    result = command(*arguments.split())
    assert (result.returncode, "one of the files to read" in result.stderr) == (2, True)
    assert contents(".") == before


def test_a_version_that_is_no_plain_string_costs_no_report():
    device = "nnbench.Device('card', versions={'library': np.str_('2.1'), 'driver': 535})"
    source = Path("good.py").read_text().replace("tensors):", "tensors, device):")
    Path("good.py").write_text(f"{source}\nimport nnbench\ndef open_device(engine):\n    return {device}\n")
    assert command("--impl=good.py", *P, *REPORTS).returncode == 0
    assert {"library": "2.1", "driver": "535"}.items() <= records()[0]["versions"].items()
    assert "library 2.1" in Path("r.md").read_text()


def test_a_failure_leaves_its_own_dump_and_removes_no_earlier_one():
    write_plug_in("good.py", "values = np.nan_to_num(values)")
    (failed,) = nnbench.run(["--impl=good.py", "--dump=out", *P])
    assert (failed.status, list(Path("out").absolute().iterdir())) == ("FAILED", [Path(failed.dump)])
    nnbench.check(["--impl=good.py", "--dump=out", "--fill=random", *P])
    before = contents("out")
    nnbench.run(["--impl=good.py", "--dump=out", *P])
    assert contents("out") == before
