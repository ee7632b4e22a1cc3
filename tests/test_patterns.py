"""The patterns in generated data, the turns of a max, and the test for bias."""

import numpy as np
import pytest

from nnbench.drivers.expected import Expected
from nnbench.harness.bias import leaning
from nnbench.harness.rounds import generated_inputs
from nnbench.numerics.rounding import truncated
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings
from nnbench.tensors.arrays import convert


def problem_of(words):
    return parse_jobs(words.split())[0].problem


def runs_of(words, name="src", fills=Settings.fills):
    return [inputs[name].astype(np.float64) for _, inputs in generated_inputs(problem_of(words), 0, fills)]


@pytest.mark.parametrize(
    ("words", "axis", "least", "greatest"),
    [
        ("--contract --axes=1 9x37", 1, 2.0**-80, 2.0**100),
        ("--contract --axes=1 1x37", 1, 2.0**-80, 2.0**100),
        ("--contract --axes=1 --alg=max 1100x1000", 1, 2.0**-119, 2.0**126),
        ("--lrn mb2ic19ih5", 1, 2.0**-119, 2.0**30),
        ("--lrn mb2ic96ih55", 1, 2.0**-119, 2.0**30),
        ("--lstm t9mb4sic8", 2, 2.0**-119, 2.0**19),
        ("--lstm t9mb8sic512", 2, 2.0**-119, 2.0**19),
    ],
)
def test_small_and_large_problems_get_zeros_and_both_ends_of_the_range(words, axis, least, greatest):
    peaks = np.concatenate([np.abs(values).max(axis).ravel() for values in runs_of(words)])
    assert (peaks == 0).any()
    assert peaks[peaks > 0].min() < least
    assert peaks[np.isfinite(peaks)].max() > greatest


def test_a_large_problem_gets_no_more_runs():
    assert len(runs_of("--lstm t9mb8sic512")) == 4
    assert len(runs_of("--lrn mb2ic96ih55")) == 4


def test_every_pattern_of_lengths():
    runs = runs_of("--lstm --with=lens t12mb64sic4", "lens")
    assert any(0 < lens.min() < lens.max() < 12 for lens in runs)
    assert any(0 < lens.max() <= 3 for lens in runs)
    assert {lens[0] for lens in runs if lens.min() == lens.max()} == {0, 6, 12}


@pytest.mark.parametrize("shape", ["1x300", "7x1500"])
def test_every_place_of_a_max_wins_in_some_row(shape):
    runs = runs_of(f"--contract --alg=max --axes=1 {shape}", fills=("sharp",))
    assert set(np.concatenate([values.argmax(1) for values in runs])) == set(range(runs[0].shape[1]))


def test_a_row_that_is_too_long_for_that_has_a_winner_in_each_sixteenth():
    runs = runs_of("--contract --alg=max 16000", fills=("sharp",))
    assert {values.argmax() // 1000 for values in runs} == set(range(16))


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_bias_is_told_from_rounding_in_each_direction(type):
    spec = problem_of(f"--lstm --dt={type} t8mb4sic32").outputs["dst"]
    for seed in range(50):
        right = np.random.default_rng(seed).standard_normal(spec.dims)
        inward = truncated(right, type).astype(np.float64)
        outward = convert(2 * right - inward, type)
        assert leaning(convert(right, type), Expected(right), spec) == ""
        assert leaning(inward, Expected(right), spec).startswith("toward 0")
        assert leaning(outward, Expected(right), spec) == "away from 0"
        assert leaning(np.where(right > 0, outward, inward), Expected(right), spec) == "upward"
        assert leaning(np.where(right > 0, inward, outward), Expected(right), spec) == "downward"
