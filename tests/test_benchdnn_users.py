"""What benchdnn's users type, and what oneDNN's tools write for them."""

from pathlib import Path

import pytest
from helpers import nnbench
from reporting import P, folder, records  # noqa: F401

from nnbench.errors import UsageError
from nnbench.script.expand import parse_jobs, read_script

START = "--reset --allow-enum-tags-only=0"


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("--reduction --sdt=s8 4x6:4x1", "--contract --sdt=s8 --ddt=f32 --axes=1 4x6"),
        ("--reduction --dt=f16 4x6:4x1", "--contract --sdt=f16 --axes=1 4x6"),
        ("--reduction --dt=f16 --ddt=s8 4x6:4x1", "--contract --sdt=f16 --ddt=s8 --axes=1 4x6"),
        ("--contract --sdt=s8 4x6:4x1", "--contract --sdt=s8 --axes=1 4x6"),
        ("--concat --attr-scales=msrc0:0:0.5 2x3:2x5", "--concat --attr-scales=msrc0:common:0.5 2x3:2x5"),
        ("--concat --attr-scales=msrc1:host_scalar:2:f32 2x3:2x5", "--concat --attr-scales=msrc1:common:2 2x3:2x5"),
        ("--global-impl=jit --lrn --attr-rounding-mode=dst:environment ic4", "--lrn mb2ic4"),
        ("--lstm t1sic8slc4dic6dlc6", "--lstm l1t1mb2sic8slc4dhc6"),
        ("--lstm --dir=bi t2sic4dhc4dlc8", "--lstm --dir=bi l1t2mb2sic4"),
        ("--lstm --dir=bi --with=proj t2sic4dhc9dlc8", "--lstm --dir=bi --with=proj l1t2mb2sic4dhc9dic4"),
    ],
)
def test_spellings(typed, problem):
    (job,) = parse_jobs(typed.split())
    assert (" ".join(job.words), job.settled) == (problem, None)


@pytest.mark.parametrize("option", ["post-ops=junk", "post-ops=sum+", "rounding-mode=dst:up", "rounding-mode=junk"])
def test_a_misspelt_attribute_is_an_error(option):
    with pytest.raises(UsageError, match="expected"):
        parse_jobs(["--reduction", f"--attr-{option}", "4x6:4x1"])


def test_stochastic_rounding_is_skipped():
    (job,) = parse_jobs(["--lrn", "--attr-rounding-mode=dst:stochastic:7", "ic4"])
    assert job.settled == ("SKIPPED", "stochastic rounding")


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ("--sdt=s8 --dtag=any", True),
        (f"{START} --sdt=s8 --dtag=ab", True),
        (f"{START} --sdt=s8 --ddt=s8 --dtag=ab", False),
        (f"{START} --sdt=s8 --dtag=undef", False),
        ("--sdt=s8 --dtag=ab", False),
    ],
)
def test_concat_tells_where_benchdnn_means_another_type(options, warns):
    assert bool(read_script(["--concat", *options.split(), "2x3:2x5"]).warnings) == warns


@pytest.mark.parametrize("engine", ["cpu", "gpu"])
def test_a_converted_log_runs(engine):
    options = "--axis=1 --sdt=f32 --ddt=f32 --stag=ab:ab --dtag=any --attr-scales= --attr-zero-points="
    Path("batch").write_text(f"--concat {START} --engine={engine} {options} 2x3:2x5\n")
    run = nnbench("--impl=good.py", "--batch=./batch")
    assert (run.returncode, "--engine=gpu has no effect" in run.stderr) == (0, engine == "gpu")


KERNEL = """
import itertools
calls = itertools.count()

def contract(problem, tensors):
    def run():
        {}
    return run
"""
WRONG = 'tensors["dst"].data[:] = 7'
UNSTEADY = 'tensors["dst"].data[:] = next(calls) // 5'
RAISES = "raise ValueError"


@pytest.mark.parametrize(
    ("mode", "body", "status", "kind"),
    [
        ("i", RAISES, "INITIALIZED", "initialized"),
        ("R", WRONG, "EXECUTED", "executed"),
        ("R", RAISES, "FAILED", "exception"),
        ("B", WRONG, "PASSED", "repeatable"),
        ("B", UNSTEADY, "FAILED", "not repeatable"),
        ("B", "pass", "FAILED", "not repeatable"),
    ],
)
def test_the_modes_without_a_reference(mode, body, status, kind):
    Path("k.py").write_text(KERNEL.format(body))
    run = nnbench(f"--mode={mode}", "--impl=k.py", "--contract", "3x4", "--report=r.jsonl")
    (record,) = records()
    assert (record["status"], record["kind"], run.returncode) == (status, kind, status == "FAILED")
    assert f"--mode={mode.upper()}" in record["repro"]
    assert f"passed:{int(status != 'FAILED')}" in run.stdout


def test_results_that_repeat_neither_mend_a_failure_nor_stand_in_for_a_check():
    Path("k.py").write_text(KERNEL.format(WRONG))
    words = ("--impl=k.py", "--contract", "3x4")
    nnbench(*words, "--report=checked.jsonl")
    nnbench(*words, "--mode=B", "--report=r.jsonl")
    assert "without a reference" in nnbench("compare", "checked.jsonl", "r.jsonl").stdout
    assert nnbench(*words, "--resume", "--report=r.jsonl").returncode == 1


def test_a_template_has_what_was_typed():
    lstm = "--rnn --alg=VANILLA_LSTM --prop=FWD_D --attr-scratchpad=user t2sic4"
    words = "--mode=F", "--impl=torch", "--perf-template=%prop%|%attr%|%desc%|%-time%"
    lines = nnbench(*words, *lstm.split(), "--reduction", "4x6x8:4x1x8", "2x3:1x1").stdout.splitlines()
    lines = [line for line in lines if "was allowed" not in line]
    rows = [line.split("|") for line in lines[2:5]]
    assert [row[:3] for row in rows] == [
        ["FWD_D", "--attr-scratchpad=user", "l1t2mb2sic4"],
        ["", "", "4x6x8:4x1x8"],
        ["", "", "2x3:1x1"],
    ]
    total = float(lines[5].removeprefix("total perf: min(ms):").split()[0])
    assert total == pytest.approx(sum(float(row[3]) for row in rows), rel=1e-4)


def test_a_log_keeps_an_f32_bias_and_tells_of_strides():
    memories = "src_layer:bf16::blocked:abc:40x20x1:f0 wei_layer:bf16:a:blocked:abcde::f0 bias:f32::blocked:abcd::f0"
    cell = "alg:vanilla_lstm direction:unidirectional_left2right,l1t3mb2sic4slc4dhc4dlc4,0.1"
    line = f"onednn_verbose,exec,cpu,rnn,ref,forward_inference,{memories} dst_layer:bf16::blocked:abc::f0,,{cell}"
    Path("log").write_text(line)
    text = nnbench("import", "log").stdout
    assert "--dt=bf16 --cdt=f32" in text
    assert "l1t3mb2sic4_nrnn:ref  # without its strides" in text
