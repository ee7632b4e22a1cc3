"""Data that real models have: subnormal activations, pruned weights, and one state of zeros."""

import numpy as np

from nnbench.harness.rounds import generated_inputs
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings


def runs(words):
    (job,) = parse_jobs(words.split())
    return [inputs for _, inputs in generated_inputs(job.problem, 0, Settings.fills)]


def test_a_conversion_meets_subnormal_sources():
    values = np.concatenate([a.ravel() for run in runs("--concat --sdt=f16 --ddt=f32 4x16:4x24") for a in run.values()])
    assert ((values != 0) & (np.abs(values) < 2.0**-14)).any()


def test_an_lstm_meets_sparse_weights_and_each_state_as_zeros():
    found = runs("--lstm t3mb2sic32")
    assert any(np.mean(run["r0"] == 0) > 0.8 and np.mean(run["w0"] == 0) > 0.8 for run in found)
    assert any(not run["h0"].any() and run["c0"].all() for run in found)
    assert any(not run["c0"].any() and run["h0"].all() for run in found)
