"""Verdicts on int8 cells, and the Numba kernels that run them."""

import numpy as np
import pytest
from helpers import nnbench as command
from numba_routes import routes, words

import nnbench
from nnbench.drivers.int8.follower import Follower
from nnbench.drivers.int8.verdict import results_of
from nnbench.harness.rounds import rounds
from nnbench.numerics.accuracy import STRICT
from nnbench.ref.quantiser import NO_HABITS
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings
from nnbench.tensors.tensor import Tensor

# One plug-in costs one process, so the batch size picks its behaviour.
RIGHT, LOST_ZERO_POINT, TRUNCATED, ONE_FLIP = 3, 4, 5, 6


def problem_of(text):
    (job,) = parse_jobs(text.split())
    return job.problem


@nnbench.kernel(supports={"l": 1, "quant": "static"})
def lstm(problem, src, w0, r0, b0, h0, c0, data_scale, data_shift, weights_scale, dst):
    """The static scheme as docs/int8.md has it, with integer sums and all else in f32."""
    weights = np.concatenate([w0[0], r0[0]], -1).astype(np.int32)
    shifts = 0 if problem.mb == LOST_ZERO_POINT else data_shift * weights.sum(-1).astype(np.float32)
    h = h0[0, 0]
    c = c0[0, 0]
    for step in range(problem.t):
        sums = np.einsum("gck,nk->ngc", weights, np.concatenate([src[step], h], -1).astype(np.int32))
        gates = (sums.astype(np.float32) - shifts) / (data_scale * weights_scale) + b0[0]
        i, f, _, o = 0.5 + 0.5 * np.tanh(gates.swapaxes(0, 1) / 2)
        c = f * c + i * np.tanh(gates[:, 2])
        scaled = o * np.tanh(c) * data_scale + data_shift
        h = np.clip(np.floor(scaled) if problem.mb == TRUNCATED else np.rint(scaled), 0, 255)
        if problem.mb == ONE_FLIP and step == problem.t // 2:
            h.flat[np.abs(h - scaled).argmin()] += 1
        dst[step, :, 0] = h
    return {"hn": h.astype(np.uint8)[None, None], "cn": c[None, None]}


def test_a_kernel_from_the_manual_passes_and_one_wrong_code_fails():
    sizes = " ".join(f"t40mb{mb}sic48" for mb in (RIGHT, LOST_ZERO_POINT, TRUNCATED, ONE_FLIP))
    right, lost, truncated, flipped = nnbench.run(f"--lstm --quant=static {sizes}", lstm)
    assert right.status == "PASSED"
    assert "the zero point is lost" in lost.reason
    assert "a bug" in truncated.reason and "a bug" in flipped.reason


def test_no_code_is_allowed_to_be_off_and_the_weights_fill_their_range():
    first = next(rounds(problem_of("--lstm --quant=static t50mb4sic64"), None, Settings()))
    assert first.expected["dst"].bound.max() < 1
    assert (first.inputs["r0"].min(), first.inputs["r0"].max()) == (-128, 127)


def test_an_unsearched_tie_may_meet_any_large_weight():
    problem = problem_of("--lstm --quant=dynamic t1mb1sic400slc8")
    inputs = dict(next(rounds(problem, None, Settings())).inputs)
    inputs["r0"] = np.ones_like(inputs["r0"])
    inputs["r0"][..., 1::2] = -1
    inputs["r0"][0, :, 7, :2] = 127
    # The step is 1/256, and the second value lies between two codes.
    inputs["h0"] = np.zeros_like(inputs["h0"])
    inputs["h0"][0, 0, 0, 1:3] = 2.5 / 256, 255 / 256

    def cn(unsearched):
        follower = Follower(problem, STRICT, NO_HABITS, {}, unsearched=np.array([unsearched]))
        return results_of(problem, inputs, follower)["cn"]

    either, rounded = cn(True), cn(False)
    assert (np.abs(rounded.value - either.value) < either.bound / 4).all()


@pytest.mark.parametrize(("driver", "count"), [("--lstm", 30), ("--gru", 20)])
@pytest.mark.parametrize("scheme", ["static", "dynamic"])
def test_random_problems_pass(tmp_path, driver, count, scheme):
    options = f"--quant={scheme}", f"--count={count}", "--elements=1000", "--seed=5"
    result = command("fuzz", "--impl=numba", driver, *options, cwd=tmp_path)
    assert result.stdout.splitlines()[-1].startswith(f"tests:{count} passed:{count}"), result.stdout


def test_the_edges_of_tiles_and_spans():
    rows = [f"t2mb{mb}sic19" for mb in (*range(1, 10), 129)]
    depths = [f"t2mb{mb}sic9slc{depth}" for mb in (1, 4) for depth in (15, 16, 17, 511, 512, 513, 1025)]
    routes("--lstm", "--fill=random", "--quant=static,dynamic", *rows, *depths, "t0mb2sic3", "t2mb0sic3")


@pytest.mark.parametrize("threads", ["1", "7"])
def test_any_number_of_threads(threads):
    problems = "--lstm --quant=static,dynamic t3mb1sic600 --dir=bi --with=bias+h0+lens l2t9mb9slc7sic200"
    taken = words(routes("--fill=random", *problems.split(), NNBENCH_THREADS=threads))
    assert ("barriers" in taken) == (threads != "1")


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize(("code", "weight"), [(255, -128), (255, 127), (0, -128), (0, 127)])
def test_sums_of_the_greatest_products_are_exact(rows, code, weight):
    """The bias cancels the sum, so that a gate which is off by one product shows."""
    from nnbench.impls.numba import open_device
    from nnbench.impls.numba.int8 import lstm

    depth = 1024
    problem = problem_of(f"--lstm --quant=static --with=bias t1mb{rows}sic8slc{depth}")
    tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
    bias = -depth * (code - 128) * weight
    values = {"src": code, "w0": weight, "b0": bias, "data_scale": 1, "data_shift": 128, "weights_scale": 1, "cn": 1}
    for name, tensor in tensors.items():
        tensor.write(np.broadcast_to(values.get(name, 0), tensor.dims))
    lstm(problem, tensors, open_device(nnbench.Engine())).run()
    np.testing.assert_array_equal(tensors["cn"].read(), 0)
