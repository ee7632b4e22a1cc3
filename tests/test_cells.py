"""The GRU and the Elman network: their spellings, their verdicts, and each kind of plug-in."""

import shutil

import numpy as np
import pytest
from helpers import ROOT, outside

import nnbench
from nnbench.harness.rounds import rounds
from nnbench.plugins.local import primitive_module
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings

GRU_EXAMPLE = ROOT / "examples/gru_numpy.py"
ELMAN_SOURCE = """/* nnbench
elman:
  supports: {l: 1, t: 1}
  unnamed: default
*/
KERNEL void elman(TENSORS) {
    for (long row = 0; row < MB; row++)
        for (long cell = 0; cell < DHC; cell++) {
            float sum = B0_LOAD(B0_AT(0, 0, cell));
            for (long k = 0; k < SLC; k++) sum += W0_LOAD(W0_AT(0, 0, cell, k)) * SRC_LOAD(SRC_AT(0, row, k));
            for (long k = 0; k < SIC; k++) sum += R0_LOAD(R0_AT(0, 0, cell, k)) * H0_LOAD(H0_AT(0, 0, row, k));
            DST_STORE(DST_AT(0, row, 0, cell), tanh(sum));
            HN_STORE(HN_AT(0, 0, row, cell), tanh(sum));
        }
}
"""


def job_of(words):
    (job,) = parse_jobs(words.split())
    return job


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("--gru --like=torch", "--gru --gates=run"),
        ("--gru --like=keras", "--gru"),
        ("--gru --like=onnx --lbr=true", "--gru --empty-state=zero"),
        ("--rnn", "--elman --act=leakyrelu:0.9 --stack=split"),
        ("--rnn --activation=LOGISTIC --cfg=bf16f32", "--elman --dt=bf16 --cdt=f32 --act=sigmoid --stack=split"),
        ("--rnn --alg=LBR_GRU --activation=UNDEF", "--gru --stack=split"),
        ("--rnn --alg=VANILLA_AUGRU", "--gru --lbr=false --with=bias+h0+attention --stack=split"),
        ("--rnn --alg=LBR_GRU --skip-nonlinear=true", "--gru --act=affine:0.5:0+affine:0.75:0 --stack=split"),
        (
            "--lstm --chunks=2 --cell-clip=1 --clip=2 --couple=cifg",
            "--lstm --couple=cifg --clip=2 --cell-clip=1 --chunks=2",
        ),
    ],
)
def test_spellings(typed, problem):
    assert str(job_of(f"{typed} t3sic4").problem) == f"{problem} l1t3mb2sic4"


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        ("--gru sic4dhc8", "INVALID_ARGUMENTS", "sic differs from dhc"),
        ("--elman sic4dic3", "INVALID_ARGUMENTS", "dic differs from dhc"),
        ("--elman --act=tanh+relu sic4", "INVALID_ARGUMENTS", "two directions"),
        ("--rnn --alg=LBR_GRU --with-peephole=true sic4", "SKIPPED", "only an LSTM"),
        ("--rnn --activation=UNDEF sic4", "SKIPPED", "needs an activation"),
    ],
)
def test_a_problem_without_a_meaning_is_refused(words, status, reason):
    settled = job_of(words).settled
    assert settled[0] == status and reason in settled[1]


def test_a_skipped_problem_counts_for_its_cell():
    jobs = parse_jobs(["--rnn", "--alg=VANILLA_RNN,VANILLA_LSTM,LBR_AUGRU", "sic4dic5dhc6"])
    assert [job.driver for job in jobs] == ["elman", "lstm", "gru"]


def test_a_folder_of_stale_bytecode_hides_no_kernel(tmp_path, monkeypatch):
    (tmp_path / "back_end/lstm/__pycache__").mkdir(parents=True)
    (tmp_path / "back_end/recurrent.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    assert primitive_module("back_end", "lstm").__name__ == "back_end.recurrent"


@pytest.mark.parametrize(("engine", "count"), [("cpu", 22), ("gpu", 14)])
def test_the_speed_batches_are_the_agreed_inference_problems(engine, count):
    lines = (outside("suites") / f"recurrent-{engine}").read_text().replace("--prop=FWD_I,TRAIN", "").splitlines()
    words = " ".join(line for line in lines if line.startswith(("--gru", "--elman")) and "TRAIN" not in line).split()
    assert parse_jobs([f"--batch=cells-{engine}"]) == parse_jobs(words)
    assert len(parse_jobs(words)) == count


@pytest.mark.parametrize("driver", ["gru", "elman"])
@pytest.mark.parametrize(("dt", "most"), [("f32", 1e-5), ("bf16", 4e-2)])
def test_the_bound_stays_tight_along_a_sequence(driver, dt, most):
    first = next(rounds(job_of(f"--{driver} --dt={dt} t100mb3sic32").problem, None, Settings()))
    assert np.median(first.expected["hn"].bound) < most


def test_a_function_passes_in_chunks_and_skips_what_it_does_not_name():
    records = nnbench.run(
        f"--impl={GRU_EXAMPLE} --gru --lbr=true,false --chunks=1,2 t5sic9 --gru --with=attention sic4"
    )
    assert [record.status for record in records] == ["PASSED"] * 4 + ["SKIPPED"]


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("reset * (h @ r_n + b0[0, 3])", "(reset * h) @ r_n + b0[0, 3]", "reset gate comes before the product"),
        ("reset * (h @ r_n + b0[0, 3])", "reset * (h @ r_n) + b0[0, 3]", "recurrent bias is outside the reset gate"),
        ("update * h + (1 - update) *", "reset * h + (1 - reset) *", "a bug"),
    ],
)
def test_a_wrong_gru_is_diagnosed(tmp_path, right, wrong, named):
    (tmp_path / "mine.py").write_text(GRU_EXAMPLE.read_text().replace(right, wrong))
    (record,) = nnbench.run(f"--impl={tmp_path / 'mine.py'} --gru t5sic9")
    assert record.status == "FAILED" and named in record.reason


@pytest.mark.parametrize(("suffix", "start", "keyword"), [("c", "#include <math.h>\n", ""), ("cl", "", "kernel")])
def test_a_source_file_defines_a_cell(tmp_path, suffix, start, keyword):
    if suffix == "c" and not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    path = tmp_path / f"mine.{suffix}"
    one_item = (
        "  unnamed: default\n  launches: [{kernel: elman, items: [1]}]\n" if suffix == "cl" else "  unnamed: default\n"
    )
    path.write_text(start + ELMAN_SOURCE.replace("KERNEL", keyword).replace("  unnamed: default\n", one_item))
    records = nnbench.run(f"--impl={path} --elman --act=tanh,relu mb3slc5sic9")
    assert [record.status for record in records] == ["PASSED", "SKIPPED"]


def test_a_function_for_every_primitive_gets_a_new_cell_only_by_its_name():
    def any_kernel(problem, tensors):
        raise nnbench.Unsupported("it was asked")

    def my_gru(problem, tensors):
        raise nnbench.Unsupported("it was asked")

    def asked(function):
        records = nnbench.run("--lstm sic4 --gru sic4 --elman sic4", function)
        return [record.driver for record in records if record.reason == "it was asked"]

    assert asked(any_kernel) == ["lstm"]
    assert asked(my_gru) == ["lstm", "gru"]
