"""Kernels as plain functions, on the CPU."""

import importlib.util
import os
import subprocess
import sys
import time

import helpers
import numpy as np
import pytest
from helpers import ROOT

import nnbench

EXAMPLES = ROOT / "examples"
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")


def unpassed(records):
    return [(record.status, record.kind) for record in records if record.status != "PASSED"]


def only(arguments, impl):
    (record,) = nnbench.run(arguments, impl)
    return record


@nnbench.kernel(supports={"dt": "any"})
def concat(problem, sources, dst):
    np.concatenate(sources, problem.axis, out=dst)


@pytest.mark.parametrize(
    ("example", "arguments"),
    [
        ("lstm_numpy.py", "--lstm --tag=tnc,ntc --wtag=ldgoi,ldigo --trivial-strides=true,false t4mb3sic7slc5"),
        ("concat_torch.py", "--concat --dt=f32,bf16,s8 --stag=nhwc,nChw8c 2x3x4x5:2x7x4x5 2x0x4x5:2x7x4x5"),
        pytest.param("lrn_jax.py", "--lrn --dt=f32,bf16 --tag=nchw,nChw8c mb2ic9ih3ls4", marks=needs_jax),
    ],
)
def test_an_example_passes_and_is_timed(example, arguments):
    records = nnbench.check(f"--mode=P --fix-times-per-prb=3 {arguments}", EXAMPLES / example)
    assert all(record.median_ms > 0 for record in records)
    assert example.removesuffix(".py").partition("_")[2] in records[0].versions


def test_fuzz_gives_a_short_lstm_real_tests(tmp_path):
    impl = f"--impl={EXAMPLES / 'lstm_numpy.py'}"
    result = helpers.nnbench("fuzz", impl, "--count=25", "--elements=2000", cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert "tests:25 " in result.stdout
    assert " skipped:0 " in result.stdout


def test_an_option_that_is_not_named_is_skipped():
    record = only("--concat --attr-scales=msrc0:common:2 2x3:2x4", concat)
    assert record.status == "SKIPPED"
    assert "attr-scales" in record.reason


def test_arrays_have_the_layouts_strides_and_a_conversion_is_told():
    @nnbench.kernel
    def contract(problem, src, dst):
        raise nnbench.Unsupported(f"{src.shape} {src.strides}")

    assert only("--contract --stag=ba --spad=1x0 3x5", contract).reason == "(3, 5) (4, 20)"
    assert only("--concat --stag=nhwc 2x3x4x5:2x7x4x5", concat).warnings == ()
    blocked = only("--concat --stag=nchw:nChw8c --dtag=nchw 2x3x4x5:2x7x4x5", concat)
    assert (blocked.status, blocked.warnings) == ("PASSED", ("the layout of src1 was converted untimed",))


def test_what_is_done_to_a_returned_array_is_told():
    @nnbench.kernel
    def contract(problem, src):
        return np.ascontiguousarray(src.sum(problem.axes, np.float64))

    record = only("--contract --dtag=cba --axes=1 3x4x5", contract)
    assert record.status == "PASSED"
    assert record.warnings == (
        "dst was returned as float64, and converted untimed",
        "the layout of dst was converted untimed",
    )


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
@pytest.mark.parametrize("layout", ["nchw", "nChw8c"])
def test_stray_writes_are_caught_in_any_layout(arrays, layout):
    @nnbench.kernel(arrays=arrays)
    def concat(problem, src0, dst):
        dst[...] = src0
        if problem.name == "input":
            src0[...] = 1
        else:
            np.lib.stride_tricks.as_strided(np.asarray(dst), (np.asarray(dst).size + 1,), (4,))[-1] = 0

    records = nnbench.run(f"--concat --stag={layout} 1x3x2x2_ninput 1x3x2x2_noutput", concat)
    assert [record.kind for record in records] == ["input modified", "out-of-bounds write"]


def misspelt(problem, scr):
    return scr


def silent(problem, src):
    pass


def misshapen(problem, src):
    return src


def deferred(problem, src):
    return (row.sum() for row in src)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (misspelt, "no tensor scr (did you mean src?)"),
        (silent, "must return dst, or take it as a parameter"),
        (misshapen, "dst must be 3x1, but the function returned 3x4"),
        (deferred, "not a generator"),
        (lambda src, dst: None, "the first parameter gets the problem"),
        (lambda problem, src: src.sum(1) + 1j, "dst must hold real numbers, but the function returned complex64"),
    ],
)
def test_a_mistake_in_the_signature_or_result_is_named(function, message):
    record = only("--contract --axes=1 3x4", nnbench.kernel(function))
    assert record.status == "FAILED"
    assert message in record.reason


def test_a_function_under_errstate_can_be_sent_and_its_others_leave_out_the_sources():
    @nnbench.kernel
    @np.errstate(all="ignore")
    def concat(problem, sources, **others):
        assert not others and np.geterr()["over"] == "ignore"
        return np.concatenate(sources, problem.axis)

    assert only("--concat 2x3:2x4", concat).status == "PASSED"


def test_a_mistake_in_the_decorator_is_named():
    def contract(problem, src):
        return src

    with pytest.raises(nnbench.UsageError, match="contract has no algo"):
        nnbench.run("--contract 3x4", nnbench.kernel(contract, supports={"algo": "sum"}))
    with pytest.raises(ValueError, match="one of numpy, torch, jax, cupy"):
        nnbench.kernel(arrays="pytorch")
    with pytest.raises(nnbench.UsageError, match="only on the CPU"):
        nnbench.run("--engine=gpu --concat 2x3:2x4", concat)


def test_a_function_of_any_name_offers_what_its_supports_fit():
    @nnbench.kernel(supports={"axes": -1}, allow="finite")
    def row_sums(problem, src):
        return src.sum(-1)

    assert row_sums.allow == "finite"
    assert row_sums(None, np.ones((1, 2))) == [2]
    assert [record.status for record in nnbench.run("--contract --axes=1 3x4 --lrn ic4", row_sums)] == [
        "PASSED",
        "SKIPPED",
    ]


def test_the_first_call_has_the_deadline_of_a_compiler():
    calls = []

    @nnbench.kernel
    def concat(problem, sources):
        calls.append(problem)
        time.sleep(1.5 if len(calls) == 1 else 0)
        return np.concatenate(sources, problem.axis)

    assert only("--timeout=1 --concat 2x3:2x4", concat).status == "PASSED"


def test_a_file_may_mix_decorated_and_plain_functions(tmp_path):
    path = tmp_path / "both.py"
    path.write_text((EXAMPLES / "lstm_numpy.py").read_text() + (EXAMPLES / "lrn_numpy.py").read_text())
    assert unpassed(nnbench.run("--lstm t2sic4 --lrn ic8", path)) == []


def test_a_users_primitive_takes_a_function():
    @nnbench.kernel(supports={"axis": -1})
    def softmax(problem, src):
        powers = np.exp(src - src.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    records = nnbench.run(f"--primitive={EXAMPLES / 'softmax.py'} --fill=random --softmax --axis=-1,0 4x9", softmax)
    assert [record.status for record in records] == ["PASSED", "SKIPPED"]


@needs_jax
def test_jax_arrays_cannot_be_named_as_outputs():
    def contract(problem, src, dst):
        pass

    assert "return dst" in only("--contract 3x4", nnbench.kernel(contract, arrays="jax")).reason


def test_each_problem_can_be_a_test_with_its_name_as_the_id(tmp_path):
    (tmp_path / "mine").write_text("--concat 2x3:2x4_nfirst --axis=0 2x3:4x3 --dt=f16 2x3:4x3_nhalf")
    (tmp_path / "test_mine.py").write_text(
        "import numpy, pytest, nnbench\n"
        "@nnbench.kernel\n"
        "def concat(problem, sources): return numpy.concatenate(sources[:: -1 if problem.axis else 1], problem.axis)\n"
        "@pytest.mark.parametrize('problem', nnbench.problems('--batch=mine'))\n"
        "def test(problem): nnbench.check(problem, concat)\n"
    )
    result = subprocess.run([sys.executable, "-m", "pytest", "-v"], capture_output=True, text=True, cwd=tmp_path)
    for line in "test[first] FAILED", "test[--concat --axis=0 2x3:4x3] PASSED", "test[half] SKIPPED":
        assert line in result.stdout


def test_problems_keep_their_run_options():
    cases = nnbench.problems("--seed=3 --shard=2/2 --fail-on=skipped --concat 2x3:2x4 2x3:2x5 --lrn ic4 ic5")
    assert nnbench.check(cases[0], concat)[0].repro == "--seed=3 --impl=concat --concat 2x3:2x5"
    with pytest.raises(AssertionError, match="fail-on"):
        nnbench.check(cases[1], concat)
    with pytest.raises(nnbench.UsageError, match="--report"):
        nnbench.problems("--report=all.jsonl --lrn ic4")


def test_the_decorator_loads_no_library():
    code = "import sys, nnbench; nnbench.kernel(len, arrays='torch'); print({'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
def test_the_triton_example_passes_in_the_interpreter_and_an_overrun_does_not(tmp_path):
    text = (EXAMPLES / "row_sum_triton.py").read_text()
    (tmp_path / "right.py").write_text(text)
    (tmp_path / "wrong.py").write_text(text.replace("dst + row", "dst + 1 + row"))
    arguments = ("--impl=right.py,wrong.py", "--contract", "--axes=1", "--stag=ba", "5x700")
    result = helpers.nnbench(*arguments, cwd=tmp_path, env=os.environ | {"TRITON_INTERPRET": "1"})
    assert "0:PASSED" in result.stdout
    assert "1:FAILED (out-of-bounds write: elements 1..1 after dst" in result.stdout


def test_a_function_and_a_file_run_on_a_cluster():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        arguments = f"--cluster={cluster.scheduler_address} --concat --stag=nChw8c 1x3x2x2:1x4x2x2 --lstm t2sic4"
        records = nnbench.check(arguments, [concat, EXAMPLES / "lstm_numpy.py"])
    assert [record.status for record in records] == ["PASSED", "SKIPPED", "SKIPPED", "PASSED"]
    assert records[0].warnings == ("the layout of src0, src1, dst was converted untimed",)
