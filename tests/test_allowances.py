"""Stated accuracy: what each allowance lets pass and what not, the search for them, and their way to the record."""

import json

import numpy as np
import pytest
from helpers import ROOT, outside
from helpers import nnbench as command

import nnbench
from nnbench.allowances import UNDECIDED, parse_allowances
from nnbench.audit.findings import CORRECT, Subject
from nnbench.audit.plants import Plant, as_implementation
from nnbench.drivers import default_faults, family_primitive, primitive_of
from nnbench.drivers.faults import computed_in, reference
from nnbench.drivers.named_faults import NAMED_BY
from nnbench.harness import allowance_search
from nnbench.harness.check import Check
from nnbench.harness.explain import explain
from nnbench.harness.judge import judged
from nnbench.harness.loop import check_rounds
from nnbench.harness.rounds import make_round, rounds
from nnbench.numerics.accuracy import Accuracy
from nnbench.numerics.allowed import using
from nnbench.numerics.exact import Emulated
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings

RUNNING_SUM = ROOT / "examples" / "lrn_running_sum.py"
LRN = "--lrn mb1ic16ih5"


def problem_of(words):
    (job,) = parse_jobs(words.split())
    return job.problem


def outcome_of(words, kernel, allow=""):
    """`kernel` is the name of a planted fault, or a function of a problem and its inputs."""
    problem = problem_of(words)
    faults = {fault.name: fault.compute for fault in primitive_of(problem.driver).faults}
    plant = Plant(Subject(problem.driver, CORRECT, "kernel"), bool, faults.get(kernel, kernel))
    check = Check(problem, as_implementation(plant, problem), allow=parse_allowances(allow))
    check_rounds([check], rounds(problem, None, Settings()), Settings())
    check.finish()
    return check.outcome


def using_all(allow, sign=1):
    return computed_in(using(Accuracy.allowing(parse_allowances(allow)), sign))


def is_right(words, inputs, dst, allow=""):
    problem = problem_of(words)
    accuracy = primitive_of(problem.driver).accuracy(problem, parse_allowances(allow))
    with np.errstate(all="ignore"):
        round = make_round(problem, "loaded", inputs, accuracy=accuracy)
        (name,) = problem.outputs
        return judged(problem, round, {name: np.reshape(dst, problem.outputs[name].dims)}).is_right


def test_allowances_add_up_to_one_spelling():
    assert parse_allowances("POW:1e-5 + finite,pow:1e-4+finite") == ("finite", "pow:0.0001")


@pytest.mark.parametrize("text", ["runing-sum", "pow", "pow:2", "pow:nan", "finite:1", "aligned:24", "products:f8"])
def test_a_bad_allowance_is_refused_by_name(text):
    with pytest.raises(nnbench.UsageError, match=text.partition(":")[0]):
        nnbench.run([f"--allow=flush+{text}", "--concat", "1x1:1x1"], "numpy")


def test_each_named_fault_exists():
    drivers = ("concat", "contract", "lrn", "lstm")
    primitives = [*map(primitive_of, drivers), family_primitive("lstm", "int8")]
    faults = [*default_faults.FAULTS, *(fault for primitive in primitives for fault in primitive.faults)]
    assert NAMED_BY.keys() <= {fault.name for fault in faults}


@pytest.mark.parametrize(
    ("words", "fault", "needed", "still_caught"),
    [
        (LRN, "the window is a running sum", "running-sum", "no window counts the very last element"),
        ("--lrn --dt=bf16 mb2ic16ih9", "omega is rounded to 16 bits", "intermediates", "the window is shifted by one"),
        (LRN, "pow has 14 bits", "pow:0.0001", "no window counts the very last element"),
        ("--contract --alg=max --axes=1 9x20", "NaN is skipped", "finite", "max and min start from 0"),
        ("--contract --dt=s8 --axes=1 9x20", "integers wrap around", "wrap", "the last element is dropped"),
        (
            "--contract --dt=s32 --alg=prod --axes=1 9x20",
            "a product wraps in 64 bits",
            "wrap",
            "the last element is dropped",
        ),
        ("--contract --dt=s32 --alg=max 20", "s32 goes through f32", "ints-as-f32", "the last element is dropped"),
        ("--concat --ddt=s8 9x9:9x8", "integers are truncated, not rounded", "truncate", "integers wrap around"),
        ("--concat 9x9:9x8", "a copy flushes subnormals", "flush", "f32 keeps only 16 bits"),
        (
            "--contract --dt=f16 --axes=1 9x40",
            "the accumulator has 16 bits",
            "accumulate:f16",
            "lane 5 of 16 is dropped",
        ),
        ("--lstm t3mb2sic16", "the products' operands lose bits, as in TF32", "products:tf32", "W loses one element"),
        *(
            (
                f"--lstm --dt={dt} --cdt=f32 t4sic8",
                "an f32 cell is carried in 16 bits",
                "intermediates",
                "c0 is ignored",
            )
            for dt in ("f16", "bf16")
        ),
    ],
)
def test_a_mismatch_names_its_allowance_which_hides_no_other_fault(words, fault, needed, still_caught):
    outcome = outcome_of(words, fault)
    assert outcome.would_pass_with == (needed,)
    assert outcome.reason.startswith(f"mismatch: passes with --allow={needed}; ")
    assert outcome_of(words, fault, needed).passed
    other = outcome_of(words, still_caught, needed)
    assert other.failed and other.would_pass_with in (None, ("wrap",))


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        ("--contract --dt=bf16 --axes=1 4x1000", "the last element is dropped"),
        ("--contract --axes=1 4x1000", "the last element counts twice"),
        ("--lstm t3mb2sic16", "tanh is a cubic ratio, off by 0.02"),
        ("--lstm t3mb2sic16", "W loses one element"),
        ("--lrn --dt=f16 ic19ih3", "the result is truncated, not rounded"),
        ("--lrn ic19ih3", "the divisor shrinks at the borders"),
    ],
)
def test_no_bug_is_explained_away(words, fault):
    outcome = outcome_of(words, fault)
    assert outcome.reason.startswith("mismatch: a bug, which no allowance explains; ")
    assert outcome.would_pass_with is None and fault in outcome.reason and outcome.relative_error


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("words", "allow"),
    [
        ("--lstm t20mb2sic16", "activations:1e-4"),
        ("--lstm --with=bias+peep+ln t12mb2sic8", "activations:1e-5+products:bf16"),
        ("--lrn --dir=BWD_D ic9ih3", "pow:1e-4"),
        ("--contract --alg=l2 --axes=1 4x30", "pow:1e-4+accumulate:bf16"),
    ],
)
def test_a_kernel_may_use_all_that_is_allowed(words, allow, sign):
    assert outcome_of(words, using_all(allow, sign), allow).passed


@pytest.mark.parametrize(
    "words",
    [
        "--lrn --dt=f16 ic9ih3",
        "--lrn --dt=bf16 --dir=BWD_D ic9ih3",
        "--lrn --dt=f16 --dir=BWD_D ic19ih7",  # alpha is rounded too, so all results lean one way
        "--contract --dt=f16 --alg=l2 --axes=1 9x5",
        "--contract --dt=bf16 --alg=norm_lp_sum --p=3 --axes=1 9x5",
    ],
)
def test_a_kernel_that_rounds_every_result_needs_intermediates(words):
    problem = problem_of(words)
    unfused = computed_in(using(primitive_of(problem.driver).accuracy(problem, ("intermediates",))))
    assert outcome_of(words, unfused).failed
    assert outcome_of(words, unfused, "intermediates").passed


@pytest.mark.parametrize(
    ("words", "allow", "factor"),
    [
        ("--lstm --dt=f16 t20mb4sic64", "activations:1e-5", 1.001),
        ("--lstm --dt=bf16 t20mb4sic64", "activations:1e-4", 1.01),
        ("--lrn --dt=bf16 --dir=BWD_D ic32ih9", "pow:1e-4", 1.002),
    ],
)
def test_an_allowance_excuses_only_the_bias_that_it_can_cause(words, allow, factor):
    def too_large(problem, inputs):
        return {name: factor * values for name, values in reference(problem, inputs).items()}

    assert "leans away from 0" in outcome_of(words, too_large, allow).reason
    for sign in (1, -1):
        for stated in (allow, "activations:1e-3+pow:1e-3"):
            assert outcome_of(words, using_all(stated, sign), stated).passed


def test_a_running_sum_beside_a_spike_may_be_too_large_but_not_too_small():
    words = "--lrn mb1ic3ih1ls1alpha1beta0.5"
    inputs = {"src": np.float32([1e5, 1, 1]).reshape(1, 3, 1, 1)}
    right = [0.5**0.5, 0.1, 1e6, np.inf, np.nan]
    tried = [*right, 1e-3, 0]
    assert [y for y in tried if is_right(words, inputs, np.float32([1, y, 1]), "running-sum")] == right


def test_a_gradient_may_take_running_sums_in_both_passes():
    """The second sum carries the rounding of terms whose omega the first has lost, as cuDNN's does."""

    def sliding(x, window):
        terms = np.pad(x, [(0, 0), (window.below + 1, window.above), *[(0, 0)] * (x.ndim - 2)])
        size = window.below + 1 + window.above
        total = np.zeros_like(terms[:, 0])
        sums = []
        for entering in range(size - window.above, terms.shape[1]):
            total = total + terms[:, entering]
            if entering >= size:
                total = total - terms[:, entering - size]
                sums.append(total)
        return np.stack(sums, 1)

    kernel = computed_in(Emulated().replacing(window_sum=sliding))
    assert outcome_of("--lrn --dir=BWD_D mb2ic96ih20ls3alpha1", kernel, "running-sum+finite").passed


def test_the_number_is_the_one_needed():
    outcome = outcome_of(LRN, using_all("pow:1.5e-4"))
    assert outcome.would_pass_with == ("pow:0.0002",)
    assert outcome_of(LRN, using_all("pow:1.5e-4"), "pow:1e-4").failed


def test_a_search_that_is_cut_off_finds_no_bug(monkeypatch):
    monkeypatch.setattr(allowance_search, "BUDGET_SECONDS", -1)
    outcome = outcome_of(LRN, "the window is a running sum")
    assert outcome.cause == UNDECIDED and "bug" not in outcome.reason and outcome.would_pass_with is None


def test_runs_that_are_too_large_to_hold_are_settled_one_by_one(monkeypatch):
    monkeypatch.setattr(allowance_search, "MOST_HELD_BYTES", 0)
    needed = outcome_of(LRN, "the window is a running sum").would_pass_with
    assert outcome_of(LRN, "the window is a running sum", "+".join(needed)).passed


@pytest.mark.parametrize(
    ("words", "src", "right", "wrong"),
    [
        ("--contract --alg=l2 4", [1e30] * 4, [2e30, np.inf], [np.nan, -np.inf, 0, 3e30]),
        ("--contract 4", [3e38, 3e38, -3e38, 1e38], [np.inf], [-np.inf, np.nan, 0]),
        ("--contract 4", [3e38, 3e38, -3e38, -2e38], [1e38, np.inf, -np.inf, np.nan], [0, 3e38]),
        ("--contract --alg=prod 3", [1e30, -1e30, 1e-30], [-1e30, -np.inf], [np.inf, np.nan, 0, 1e30]),
        ("--lrn mb1ic1ih1ls1alpha1beta0.5", [1e30], [1, 0], [np.nan, np.inf, 0.5, 1.5]),
    ],
)
def test_an_overflow_allows_what_it_leads_to_and_nothing_else(words, src, right, wrong):
    inputs = {"src": np.float32(src).reshape(problem_of(words).inputs["src"].dims)}
    assert [dst for dst in [*right, *wrong] if is_right(words, inputs, np.float32(dst))] == right


def test_a_cube_may_overflow_only_where_it_would():
    words = "--lrn mb1ic1ih1ls1alpha1"
    for src, may_vanish in (1e7, True), (1e6, False):
        inputs = {"src": np.full((1, 1, 1, 1), src, np.float32)}
        assert is_right(words, inputs, np.float32(0), "pow-by-cube") == may_vanish
        assert not is_right(words, inputs, np.float32(0))


def test_under_flush_a_max_may_be_any_subnormal():
    inputs = {"src": np.float32([1e-39, 5e-39])}
    words = "--contract --alg=max 2"
    assert [is_right(words, inputs, np.float32(dst), "flush") for dst in (1e-39, 2e-38)] == [True, False]
    assert not is_right(words, inputs, np.float32(1e-39))


def test_finite_frees_only_what_a_nan_reaches():
    words = "--contract --alg=max --axes=1 2x2"
    inputs = {"src": np.float32([[np.nan, 1], [2, 3]])}
    assert is_right(words, inputs, np.float32([7, 3]), "finite")
    assert not is_right(words, inputs, np.float32([np.nan, 2]), "finite")


def test_truncate_goes_only_toward_zero():
    inputs = {"src": np.int32([2, 3, 3])}
    passing = [
        dst for dst in range(6) if is_right("--contract --dt=s32 --alg=mean 3", inputs, np.int32(dst), "truncate")
    ]
    assert passing == [2, 3]


def test_a_norm_that_is_scaled_by_its_largest_element_passes():
    nnbench.check("--contract --alg=l2 --dt=f32,bf16 --axes=1 9x37 4x4096", outside("kernels/right") / "l2_scaled.py")


@pytest.mark.parametrize(
    ("words", "src", "dst", "said", "unsaid"),
    [
        ("--concat 1x1", np.float32([-0.0]), np.float32([0]), "the sign of 0", "error 0"),
        ("--concat --dt=s32 1x1", np.int32([1063642307]), np.int32([1063642304]), "expected 1063642307", "e+09"),
        ("--concat 1x4", np.float32([-np.inf] * 4), np.full(4, np.finfo("f").min), "stands for infinity", "times"),
        (
            "--concat 200x9",
            np.ones(1800, "f"),
            np.float32(np.random.default_rng(0).random(1800) > 0.05),
            "zero",
            "only",
        ),
    ],
)
def test_an_explanation_does_not_mislead(words, src, dst, said, unsaid):
    problem = problem_of(words)
    spec = problem.outputs["dst"]
    with np.errstate(all="ignore"):
        expected = make_round(problem, "loaded", {"src0": src.reshape(spec.dims)}).expected["dst"]
        explanation = explain("dst", spec, dst.reshape(spec.dims), expected, None)
    text = explanation.summary + explanation.detail
    assert said in text and unsaid not in text


def test_allowances_of_all_sources_add_up_but_not_for_our_own_kernels(tmp_path):
    plug_in = tmp_path / "mine.py"
    plug_in.write_text(f"{RUNNING_SUM.read_text()}\nallow = 'running-sum'\nlrn.allow = 'pow:1e-6'\n")
    theirs, ours = nnbench.run("--allow=flush --lrn --attr-fpmath=bf16 mb1ic16ih5", [plug_in, "numba"])
    assert (theirs.status, theirs.allow) == ("PASSED", ("flush", "pow:1e-06", "products:bf16", "running-sum"))
    assert "--allow=flush " in theirs.repro and "--attr-fpmath=bf16" in theirs.repro
    assert (ours.status, ours.allow) == ("PASSED", ()) and "--allow" not in ours.repro


def test_one_implementation_gains_nothing_from_the_allowances_of_another(tmp_path):
    plug_in = tmp_path / "mine.py"
    plug_in.write_text(f"{RUNNING_SUM.read_text()}\nallow = 'running-sum'\n")
    lenient, strict = nnbench.run(LRN, [plug_in, RUNNING_SUM])
    assert (lenient.status, strict.status, strict.would_pass_with) == ("PASSED", "FAILED", ("running-sum",))


def test_a_plug_in_with_a_bad_allowance_is_refused(tmp_path):
    plug_in = tmp_path / "mine.py"
    plug_in.write_text("allow = 'fintie'\n")
    with pytest.raises(nnbench.UsageError, match=r"fintie.*did you mean finite"):
        nnbench.run(LRN, plug_in)


def test_resume_does_not_take_a_pass_under_other_allowances(tmp_path):
    report = tmp_path / "run.jsonl"
    arguments = [f"--impl={RUNNING_SUM}", f"--report={report}", *LRN.split()]
    assert command("--allow=running-sum", *arguments).returncode == 0
    assert command("--resume", *arguments).returncode == 1
    assert ["running-sum"] in [json.loads(line)["would_pass_with"] for line in report.read_text().splitlines()]


def test_a_need_for_alignment_is_found_and_can_be_stated():
    def concat(problem, tensors):
        def read(tensor):
            return np.roll(tensor.read(), tensor.data.ctypes.data % 32 // tensor.dtype.itemsize)

        return lambda: tensors["dst"].write(np.concatenate([read(tensors[name]) for name in problem.inputs], 1))

    for allow, needed in ("flush", ("aligned:32",)), ("aligned:16", ("aligned:32",)), ("aligned:32", None):
        (record,) = nnbench.run(f"--allow={allow} --concat 5x67:5x33", concat)
        assert (record.would_pass_with, record.failed) == (needed, needed is not None)


def test_the_audit_shows_what_an_allowance_costs():
    done = command("audit", "--allow=running-sum+pow:1e-4", "--lrn", "mb1ic19ih3")
    rows = {line[11:].rsplit(maxsplit=1)[0]: line.split()[-1] for line in done.stdout.splitlines() if line[11:]}
    assert rows["the window is a running sum"] == "allowed"
    assert rows["the window lacks its lowest tap"] == "caught"
    assert float(rows["all that is allowed, erring high"]) > 0.5
