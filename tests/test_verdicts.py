"""The bounds and the data, without a worker."""

from itertools import islice

import numpy as np
import pytest

from nnbench.drivers import primitive_of
from nnbench.drivers.expected import Expected
from nnbench.harness.compare import worst_share
from nnbench.harness.mistrust import mistrust
from nnbench.harness.rounds import generated_inputs, make_round, rounds
from nnbench.numerics.functions import window_sum
from nnbench.numerics.rounding import flushed
from nnbench.ref.lrn import window_of
from nnbench.script.expand import parse_jobs
from nnbench.script.fuzz import random_jobs
from nnbench.settings import FILLS, Settings
from nnbench.tensors.arrays import convert
from nnbench.tensors.slabs import SLAB, copy_into, in_slabs


@pytest.fixture(autouse=True)
def quiet_overflows():
    with np.errstate(all="ignore"):
        yield


def problem_of(words):
    (job,) = parse_jobs(words.split())
    return job.problem


def used(problem, round, compute):
    results = compute(problem, round.inputs)
    return max(
        worst_share(convert(results[name], spec.type), round.expected[name], spec.type)
        for name, spec in problem.outputs.items()
    )


def failing_variants(problem, round, names=""):
    variants = [v for v in primitive_of(problem.driver).variants if v.when(problem) and names in v.name]
    assert variants
    return [variant.name for variant in variants if used(problem, round, variant.compute) > 1]


def fault(problem, name):
    return next(fault.compute for fault in primitive_of(problem.driver).faults if fault.name == name)


def loaded(problem, arrays):
    return make_round(problem, "loaded", {name: convert(arrays[name], s.type) for name, s in problem.inputs.items()})


def lstm_arrays(problem, gain=1):
    rng = np.random.default_rng(0)
    return {
        name: rng.standard_normal(spec.dims) * (gain / np.sqrt(spec.dims[-1]) if name[0] in "wr" else 1)
        for name, spec in problem.inputs.items()
    }


@pytest.mark.parametrize(
    ("got", "want", "bound", "right"),
    [
        (1.5, 1, 0.5, True),
        (1.5001, 1, 0.5, False),
        (np.nan, 1, 0.5, False),
        (1, np.nan, 0.5, False),
        (np.nan, np.nan, 0, True),
        (np.inf, np.inf, 0, True),
        (-np.inf, np.inf, 0, False),
        (np.inf, 1, 0.5, False),
        (0, 1e-40, 1e-45, True),
        (0, 1e-30, 1e-37, False),
    ],
)
def test_the_comparison(got, want, bound, right):
    expected = Expected(np.array([want], float), np.array([bound], float))
    assert (worst_share(np.array([got], np.float32), expected, "f32") <= 1) == right


@pytest.mark.parametrize(("dt", "most"), [("f32", 5e-6), ("f16", 2e-3), ("bf16", 1.5e-2)])
@pytest.mark.parametrize("shape", ["l1t50mb4sic64", "l1t50mb1sic512"])
def test_lstm_bounds_stay_tight_over_50_steps(dt, most, shape):
    round = next(rounds(problem_of(f"--lstm --dt={dt} {shape}"), None, Settings()))
    assert np.median(round.expected["dst"].bound) <= most


@pytest.mark.parametrize(("dt", "variants"), [("f32", "ulps"), ("bf16", "16")])
def test_correct_lstms_pass_1000_steps(dt, variants):
    problem = problem_of(f"--lstm --dt={dt} t1000mb2sic16")
    round = next(rounds(problem, None, Settings()))
    assert not mistrust(problem, round) and not failing_variants(problem, round, variants)


@pytest.mark.parametrize("dt", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("kind", ["forget bias 7", "constant", "sorted"])
def test_correct_lstms_pass_on_awkward_data(dt, kind):
    problem = problem_of(f"--lstm --dt={dt} t60mb2sic48")
    arrays = lstm_arrays(problem)
    if kind == "forget bias 7":
        arrays["b0"][:, 1] = 7
    elif kind == "constant":
        arrays = {name: np.full_like(values, 0.015 if name[0] in "wr" else 0.3) for name, values in arrays.items()}
    else:
        arrays = {name: np.sort(values, None).reshape(values.shape) / 4 for name, values in arrays.items()}
    round = loaded(problem, arrays)
    assert not failing_variants(problem, round)
    assert used(problem, round, fault(problem, "the bias is ignored")) > 1


def test_a_chaotic_lstm_is_mistrusted_and_not_failed():
    problem = problem_of("--lstm t300mb2sic32")
    round = loaded(problem, lstm_arrays(problem, gain=12))
    assert "ill-conditioned" in mistrust(problem, round) and not failing_variants(problem, round, "ulps")


@pytest.mark.parametrize("options", ["--act=affine:2:1+affine:3:0+affine:1:0", "--dt=f16 --act=softplus+relu+relu"])
def test_correct_lstms_pass_where_the_state_explodes(options):
    problem = problem_of(f"--lstm {options} t14sic9")
    assert not any(failing_variants(problem, round) for round in rounds(problem, None, Settings()))


@pytest.mark.parametrize(
    ("activations", "wrong_factor"), [("affine:1:0+affine:1:0+affine:1:0", 1.05), ("sigmoid+relu+relu", 100)]
)
def test_an_lstm_that_overflows_gives_the_right_value_or_what_the_overflow_leads_to(activations, wrong_factor):
    problem = problem_of(f"--lstm --dt=f16 --act={activations} --with=none --out=dst t3mb2sic1")
    src = np.ones((3, 2, 1))
    src[1, 0] = 60000
    round = loaded(problem, {"src": src, "w0": np.full((1, 4, 1, 1), 2), "r0": np.full((1, 4, 1, 1), 2**-10)})
    expected = round.expected["dst"]
    assert np.isfinite(expected.bound).all() and not failing_variants(problem, round)

    def passes(place, value):
        dst = expected.value.copy()
        dst[place] = value
        return worst_share(dst, expected, "f32") <= 1

    for step in (1, 2):
        assert passes((step, 0), np.inf) and passes((step, 0), np.nan)
    assert not passes((1, 0), wrong_factor * expected.value[1, 0])
    assert not passes((0, 0), np.nan) and not passes((2, 1), np.nan)


@pytest.mark.parametrize("dt", ["f16", "bf16"])
def test_a_gate_just_below_1_keeps_its_own_error_beside_an_f32_cell(dt):
    problem = problem_of(f"--lstm --dt={dt} --cdt=f32 --with=bias+c0 t1mb1sic256slc1")
    arrays = {name: np.zeros(spec.dims) for name, spec in problem.inputs.items()}
    arrays["b0"] += np.linspace(15, 25, 256)
    arrays["c0"] += 20
    assert not failing_variants(problem, loaded(problem, arrays))


def test_an_infinite_input_leaves_the_lstm_a_bound():
    problem = problem_of("--lstm t4mb2sic8")
    arrays = lstm_arrays(problem)
    arrays["src"][1, 0, 3] = np.inf
    assert loaded(problem, arrays).expected["dst"].bound.max() < 1e-4


@pytest.mark.parametrize("alg", ["sum", "mean", "l2"])
@pytest.mark.parametrize("kind", ["normal", "uniform", "constant", "sorted", "spike", "burst"])
def test_correct_sums_pass_on_awkward_data(alg, kind):
    problem, rng = problem_of(f"--contract --alg={alg} --axes=1 2x100000"), np.random.default_rng(0)
    normal, places = rng.standard_normal(problem.dims), np.arange(problem.length) + np.zeros((2, 1))
    src = {
        "normal": normal,
        "uniform": rng.random(problem.dims),
        "constant": 0 * normal + 0.1,
        "sorted": np.sort(normal),
        "spike": np.where(places == 0, 2**26, 3.9),
        "burst": np.where(places < 1000, (3 + normal / 9) * np.where(places < 500, 1, -1), 0),
    }[kind]
    assert not failing_variants(problem, loaded(problem, {"src": src}))


@pytest.mark.parametrize("options", ["--dt=bf16", "--dt=f16", "--dt=bf16 --alg=mean", "--dt=f16 --alg=l1"])
def test_one_element_of_a_million_shows_in_16_bits(options):
    problem = problem_of(f"--contract {options} 1000000")
    (round,) = rounds(problem, None, Settings(fills=("sharp",)))
    assert used(problem, round, fault(problem, "an element at no special place is dropped")) > 1
    assert not failing_variants(problem, round, "serial")


@pytest.mark.parametrize("alg", ["sum", "l1"])
def test_a_serial_sum_passes_beyond_2_to_the_24_elements(alg):
    problem = problem_of(f"--contract --alg={alg} 20000000")
    round = next(rounds(problem, None, Settings()))
    assert round.expected["dst"].bound.max() == 0 and not failing_variants(problem, round, "from the end")


@pytest.mark.parametrize(
    ("words", "make", "cause"),
    [
        ("--lrn ic8ih3", lambda x: 0 * x, "zeros would pass"),
        ("--lrn --dt=bf16 ic8ih3", lambda x: x, "a copy of src would pass"),
        ("--contract --axes=1 4x200", lambda x: np.hstack([x[:, :100], -1.000001 * x[:, :100]]), "ill-conditioned"),
    ],
)
def test_data_that_proves_nothing_is_mistrusted(words, make, cause):
    problem = problem_of(words)
    src = make(np.random.default_rng(0).standard_normal(problem.dims))
    assert cause in mistrust(problem, loaded(problem, {"src": src}))


@pytest.mark.parametrize(("ddt", "want"), [("s8", [0, 127, -128, 2]), ("f16", [np.nan, np.inf, -np.inf, 2.25])])
def test_a_scaled_concat_converts_nan_and_infinity_as_a_plain_one_does(ddt, want):
    problem = problem_of(f"--concat --ddt={ddt} --attr-scales=msrc0:common:1.5 1x4:1x1")
    round = loaded(problem, {"src0": [[np.nan, np.inf, -np.inf, 1.5]], "src1": [[0]]})
    assert worst_share(convert([[*want, 0]], ddt), round.expected["dst"], ddt) == 0


def test_generated_data_is_not_mistrusted():
    for job in islice(random_jobs([], 0, 3000), 400):
        # A result that is not exact may rightly be equal to an operand or not, so there is nothing to check.
        if not any(op.name in ("eq", "ne") for op in getattr(job.problem, "attr_post_ops", ())):
            assert not all(mistrust(job.problem, round) for round in rounds(job.problem, None, Settings())), job.words


@pytest.mark.parametrize("words", ["--lstm --with=bias+lens t3sic5", "--lrn --dir=BWD_D ic5", "--contract 3x700000"])
def test_a_fill_depends_on_the_seed_and_the_problem_alone(words):
    def contents(seed, fills):
        runs = generated_inputs(problem_of(words), seed, fills)
        return [array.tobytes() for fill, inputs in runs if fill == "sharp" for array in inputs.values()]

    assert contents(0, ("sharp",)) == contents(0, tuple(FILLS)) != contents(1, ("sharp",))


def test_slabs_nest_and_keep_their_order():
    cuts = in_slabs(lambda outer: in_slabs(lambda inner: (outer.start, inner.start), 3, SLAB), 40, SLAB)
    assert cuts == [[(outer, inner) for inner in range(3)] for outer in range(40)]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_a_tiled_copy_is_a_copy(order):
    source = np.arange(3 * 701 * 259).reshape(3, 701, 259).transpose(order)
    target = np.zeros(source.shape, source.dtype)
    copy_into(target, source)
    assert np.array_equal(target, source)


def lrn_by_flushed_powers(problem, inputs):
    """LRN as it is usually written, with omega^-beta and omega^(-beta-1), in f32 without subnormals."""
    x = inputs["src"].astype(np.float32)
    window = window_of(problem)
    omega = problem.k + problem.alpha / problem.divisor * window_sum(x * x, window)
    scale = flushed(omega**-problem.beta, "f32")
    if not problem.backward:
        return {"dst": x * scale}
    dy = inputs["diff_dst"].astype(np.float32)
    from_windows = window_sum(dy * x * flushed(omega ** (-problem.beta - 1), "f32"), window.transpose())
    return {"diff_src": dy * scale - 2 * problem.alpha * problem.beta / problem.divisor * x * from_windows}


@pytest.mark.parametrize("direction", ["FWD_D", "BWD_D"])
@pytest.mark.parametrize("parameters", ["beta40", "beta15", "beta2k1e12"])
def test_an_lrn_may_lose_a_power_that_underflows(direction, parameters):
    problem = problem_of(f"--lrn --dir={direction} ic19ih5{parameters}")
    assert max(used(problem, round, lrn_by_flushed_powers) for round in rounds(problem, None, Settings())) <= 1


def test_an_lrn_has_subnormal_results_and_may_round_them_twice():
    def by_two_factors(problem, inputs):
        x = inputs["src"]
        omega = problem.k + problem.alpha / problem.divisor * window_sum(x * x, window_of(problem))
        return {"dst": x * omega**-0.7 * omega**-0.05}

    problem = problem_of("--lrn ic19ih5k1000")
    all_rounds = list(rounds(problem, None, Settings()))
    tiny = np.finfo(np.float32).tiny
    assert any(((abs(r.inputs["src"]) >= tiny) & (abs(r.expected["dst"].value) < tiny)).any() for r in all_rounds)
    assert max(used(problem, round, by_two_factors) for round in all_rounds) <= 1


def test_a_term_that_overflow_and_flushing_may_both_lose_counts_once():
    problem = problem_of("--lrn --dir=BWD_D --dt=f16 ic1ls1alpha1beta1.5")
    round = loaded(problem, {"src": [[400], [500]], "diff_dst": [[1000], [1000]]})
    omega = 1 + round.inputs["src"].astype(float) ** 2
    first_term = 1000 * omega**-1.5
    both_terms = first_term + 3 * first_term * (omega - 1) / omega
    assert (round.expected["diff_src"].bound < 1.01 * both_terms).all()


def test_a_subnormal_scale_in_a_workspace_may_spoil_the_second_term_too():
    problem = problem_of("--lrn --dir=BWD_D --dt=f16 ic1ls1alpha1beta1.25")
    round = loaded(problem, {"src": [[235], [241]], "diff_dst": [[1000], [1000]]})
    assert not failing_variants(problem, round, "workspace")
    omega = 1 + round.inputs["src"].astype(float) ** 2
    assert (round.expected["diff_src"].bound > 3 * 1000 * omega**-1.25).all()
