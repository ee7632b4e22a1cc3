"""The arithmetics: every emulated kernel stays within the derived bound, and the bound follows the accuracy."""

from dataclasses import dataclass

import numpy as np
import pytest

from nnbench.drivers import default_data, primitive_of
from nnbench.drivers.expected import worst_case
from nnbench.drivers.fills import Seeds
from nnbench.harness.compare import worst_share
from nnbench.harness.rounds import generated_inputs, make_round
from nnbench.numerics import orders
from nnbench.numerics.accuracy import STRICT
from nnbench.numerics.bounded import Bounded
from nnbench.numerics.exact import EXACT, Emulated
from nnbench.numerics.rounding import nudged
from nnbench.numerics.value import Value, evaluate
from nnbench.numerics.worst_case import WorstCase
from nnbench.primitive import ShapedProblem, tensor
from nnbench.script.expand import parse_jobs
from nnbench.settings import FILLS
from nnbench.tensors.arrays import convert

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ROWS = {"axis": -1, "keepdims": True}
# Each is written so that it also runs on a plain array.
FORMULAS = {
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu by tanh": lambda x: 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))),
    "rms norm": lambda x: x * (np.mean(x * x, **ROWS) + 1e-6) ** -0.5,
    "log softmax": lambda x: x - x.max(**ROWS) - np.log(np.exp(x - x.max(**ROWS)).sum(**ROWS)),
    "standardise": lambda x: (x - x.mean(0)) / (x.std(0) + 0.1),
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "a threshold on a result": lambda x: np.where(x * 0.1 + 0.3 >= 0.37, 1.0, -x),
    "cumsum": lambda x: np.cumsum(x, 1),
    "product": lambda x: x * np.prod(np.clip(x[:, :5] + 1, -2, 2), **ROWS),
    "pooling": lambda x: np.lib.stride_tricks.sliding_window_view(np.pad(x * 3, ((0, 0), (1, 1))), 3, 1).min(-1),
    "rotation": lambda x: x * np.cos(x[::-1]) + np.concatenate([-x[:, 1:], x[:, :1]], 1) * np.sin(np.arange(37.0)),
    "matrix product": lambda x: np.tril(x @ x.T) @ x,
    "any": lambda x: x * np.any(x - 1 > 1.5, **ROWS),
}
KERNELS = (
    Emulated(orders.serial),
    Emulated(orders.by_lanes, flushes=True),
    Emulated().replacing(function=lambda ufunc, x: nudged(ufunc(x), 4)),
)


@dataclass(frozen=True, kw_only=True)
class Unary(ShapedProblem):
    driver = "unary"
    dt: str = "f32"

    def describe_tensors(self):
        return {"src": tensor(self.dt, self.dims), "dst": tensor(self.dt, self.dims, "output")}


def as_formula(function):
    return lambda problem, inputs: {"dst": function(inputs["src"])}


def runs(problem, fills=FILLS):
    return (inputs for fill in fills for inputs in default_data.generate(problem, fill, Seeds("")))


def share(values, expected, type):
    return worst_share(convert(values, type), expected, type)


@pytest.mark.parametrize("name", FORMULAS)
def test_the_reference_is_what_numpy_gives_in_float64(name):
    problem = Unary(dims=(6, 37))
    (inputs,) = runs(problem, ["random"])
    reference = evaluate(as_formula(FORMULAS[name]), problem, inputs, EXACT)["dst"]
    np.testing.assert_allclose(reference, FORMULAS[name](inputs["src"].astype(np.float64)), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("dt", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("name", FORMULAS)
def test_f32_kernels_stay_within_the_derived_bound_on_all_data(name, dt):
    problem = Unary(dims=(6, 37), dt=dt)
    formula = as_formula(FORMULAS[name])
    for number, inputs in enumerate(runs(problem)):
        expected = worst_case(formula, problem, inputs, STRICT)["dst"]
        results = [evaluate(formula, problem, inputs, kernel)["dst"] for kernel in KERNELS]
        results.append(FORMULAS[name](inputs["src"].astype(np.float32)))
        assert max(share(values, expected, dt) for values in results) <= 1, f"run {number}"


@pytest.mark.parametrize("name", FORMULAS)
def test_the_derived_bound_shows_an_error_of_one_in_ten_thousand(name):
    problem = Unary(dims=(6, 37))
    (inputs,) = runs(problem, ["random"])
    expected = worst_case(as_formula(FORMULAS[name]), problem, inputs, STRICT)["dst"]
    assert np.isfinite(expected.value).all()
    assert np.median(expected.bound if expected.bound is not None else 0) < 1e-4 * np.abs(expected.value).mean()


def test_a_quotient_whose_divisor_may_be_zero_is_not_judged():
    problem = Unary(dims=(1, 3))
    inputs = {"src": np.full(problem.dims, 0.7, np.float32)}
    expected = worst_case(as_formula(lambda x: (x - x.mean()) / x.std()), problem, inputs, STRICT)["dst"]
    assert share(np.array([[1, -1, np.nan]]), expected, "f32") <= 1


def test_a_moved_input_is_a_copy_and_has_to_be_exact():
    problem = Unary(dims=(2, 2))
    inputs = {"src": np.array([[-0.0, 1e-40], [1, 2]], np.float32)}
    expected = worst_case(as_formula(lambda x: x.T), problem, inputs, STRICT)["dst"]
    assert share(inputs["src"].T.copy(), expected, "f32") == 0
    assert share(inputs["src"].T + 0, expected, "f32") > 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.sort, "cannot use np.sort"),
        (np.arctan, "cannot use np.arctan"),
        (np.asarray, "as a plain array"),
        (lambda x: x if x.max() > 0 else -x, "needs np.where"),
        (lambda x: x.astype(np.float32), r"cannot use \.astype"),
        (lambda x: x.sum(0), r"the shape \(3,\), not \(2, 3\)"),
    ],
)
def test_a_formula_that_cannot_be_bounded_is_refused(function, message):
    problem = Unary(dims=(2, 3))
    with pytest.raises((TypeError, AttributeError, ValueError), match=message):
        worst_case(as_formula(function), problem, next(runs(problem)), STRICT)


@pytest.mark.parametrize(
    ("words", "fault", "allowed", "still_caught"),
    [
        ("--lrn ic19ih3", "pow has 14 bits", {"power_error": 2**-14}, "the window lacks its lowest tap"),
        (
            "--lstm t9mb3sic24",
            "f32 activations are off by 1e-4",
            {"activation_error": 2e-4, "activation_bias": 1e-4},
            "R loses its last column",
        ),
        (
            "--lstm t9mb3sic24",
            "the products' operands lose bits, as in TF32",
            {"operand_error": 2**-11},
            "R loses its last column",
        ),
        (
            "--contract --sdt=f16 --ddt=f32 --axes=1 5x24",
            "the accumulator has 16 bits",
            {"accumulator": "f16"},
            "the last partial vector is dropped",
        ),
    ],
)
def test_a_wider_accuracy_passes_the_fault_that_it_names_and_no_other(words, fault, allowed, still_caught):
    (job,) = parse_jobs(words.split())
    problem = job.problem
    faults = {each.name: each.compute for each in primitive_of(problem.driver).faults}

    def fails(name, accuracy):
        for fill, inputs in generated_inputs(problem, 0, tuple(FILLS)):
            expected = make_round(problem, fill, inputs, accuracy=accuracy).expected
            results = faults[name](problem, inputs)
            if any(share(results[key], expected[key], spec.type) > 1 for key, spec in problem.outputs.items()):
                return True
        return False

    wider = STRICT._replace(**allowed)
    assert fails(fault, STRICT) and not fails(fault, wider) and fails(still_caught, wider)


@pytest.mark.parametrize(("type", "least"), [("s8", -128), ("s32", -(2**31))])
def test_the_least_integer_is_no_subnormal(type, least):
    """Its magnitude wraps around to a negative number."""
    (job,) = parse_jobs(["--concat", f"--sdt={type}", "--ddt=f32", "--attr-scales=msrc0:common:1.5", "1x1:1x1"])
    inputs = {"src0": convert([[least]], type), "src1": convert([[1]], type)}
    expected = make_round(job.problem, "loaded", inputs).expected["dst"]
    assert worst_share(np.float32([[1.5 * least, 1]]), expected, "f32") <= 1
    assert worst_share(np.float32([[0, 1]]), expected, "f32") > 1


@pytest.mark.parametrize(("error", "is_judged"), [(3, True), (30, True), (100, False)])
def test_a_sum_of_exponentials_stays_above_0_though_its_error_exceeds_it(error, is_judged):
    exponents = Bounded(np.array([[0.0, -1, -50]]), absolute=np.full((1, 3), float(error)))
    with np.errstate(all="ignore"):
        reciprocal = (1 / np.exp(Value(WorstCase(STRICT), exponents)).sum(1, keepdims=True)).held
    assert np.isfinite(reciprocal.error()).all() == is_judged
    assert reciprocal.value + reciprocal.error() >= 1 / np.exp(exponents.value - error).sum()
