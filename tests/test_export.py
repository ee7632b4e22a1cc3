"""nnbench export, and the judging of its folder."""

import shutil

import numpy as np
import pytest
from helpers import nnbench

import nnbench as api

PROBLEMS = "--contract --alg=max --axes=1 --dt=f32,bf16 64x300"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "out"
    result = nnbench("export", folder, "--seed=5", *PROBLEMS.split())
    assert result.returncode == 0 and f"nnbench --impl=file --batch={folder}/batch" in result.stdout
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "moved")


def change(path, update):
    arrays = dict(np.load(path))
    np.savez(path, **arrays | update(arrays))


def answer(paths, kernel=lambda src: src.max(1, keepdims=True)):
    for path in paths:
        change(path, lambda arrays: {"dst": kernel(arrays["src"])})


def judged(folder, *options):
    return api.run(["--impl=file", f"--batch={folder}/batch", *options])


def test_it_has_the_inputs_of_every_run_and_no_outputs(exported, tmp_path):
    (record, _) = api.check(f"--impl=numpy --seed=5 --dump={tmp_path} {PROBLEMS}")
    files = [np.load(path) for path in sorted(exported.glob("0-*.npz"))]
    assert len(files) > 4 and all(sorted(file) == ["problem", "src"] for file in files)
    assert [file["src"].tobytes() for file in files] == [np.load(dump)["src"].tobytes() for dump in record.dumps]


def test_right_outputs_pass_and_a_max_that_skips_elements_fails(folder):
    answer(folder.glob("*.npz"))
    assert [record.status for record in judged(folder)] == ["PASSED", "PASSED"]
    answer(folder.glob("0-*.npz"), lambda src: np.delete(src, 299, 1).max(1, keepdims=True))
    wrong, right = judged(folder)
    assert (wrong.kind, right.status) == ("mismatch", "PASSED")
    assert "(in 0-contract-0" in wrong.reason


def test_one_file_without_outputs_fails(folder):
    *others, last = sorted(folder.glob("*.npz"))
    answer(others)
    right, wrong = judged(folder)
    assert (right.status, wrong.kind) == ("PASSED", "no output")
    assert last.name in wrong.reason


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: change(path, lambda arrays: {"src": 0 * arrays["src"]}), "no longer those that were exported"),
        (lambda path: change(path, lambda arrays: {"dst": arrays["dst"][1:]}), "dst has the shape 63x1"),
    ],
)
def test_a_missing_or_altered_file_fails(folder, damage, reason):
    answer(folder.glob("*.npz"))
    path = next(folder.glob("0-contract-001-*"))
    damage(path)
    wrong, _ = judged(folder)
    assert wrong.failed and reason in wrong.reason and path.name in wrong.reason


@pytest.mark.parametrize("content", [None, "{", '{"schema": 1, "problem": "--lrn ic4", "runs": []}'])
def test_a_missing_or_damaged_index_is_bad_usage(folder, content):
    (folder / "1-contract.json").unlink()
    if content:
        (folder / "1-contract.json").write_text(content)
    with pytest.raises(api.UsageError, match=r"1-contract\.json"):
        judged(folder)


def test_a_resumed_run_sees_new_outputs(folder):
    options = f"--report={folder}/judged.jsonl", "--resume"
    answer(folder.glob("*.npz"))
    assert [record.status for record in judged(folder, *options)] == ["PASSED", "PASSED"]
    answer(folder.glob("1-contract-002-*"), lambda src: src[:, :1])
    assert [record.status for record in judged(folder, *options)] == ["PASSED", "FAILED"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("out --lrn ic4", "not empty"), ("--lrn ic4", "the folder first"), ("new --concat 2x3:4x5", "2x3:4x5")],
)
def test_bad_usage_writes_nothing(exported, arguments, message):
    before = sorted(exported.parent.rglob("*"))
    result = nnbench("export", *arguments.split(), cwd=exported.parent)
    assert result.returncode == 2 and message in result.stderr
    assert sorted(exported.parent.rglob("*")) == before
