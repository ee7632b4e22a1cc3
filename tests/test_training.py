"""Verdicts on the gradients of the recurrent cells, and the Numba kernels that compute them."""

import numpy as np
import pytest
from helpers import nnbench as command
from numba_routes import routes, words

from nnbench.harness.rounds import rounds
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings

# With several threads these share out cells, rows, directions and the strips of the large products.
SHARED = (
    "--lstm --prop=TRAIN t3mb1sic300 t5mb150sic33 "
    "--dir=bi --grads=add --with=bias+h0+c0+lens l2t20mb9slc7sic40 "
    "--gru --prop=TRAIN --lbr=true,false --dir=bisum t11mb2sic150slc20"
)


def problem_of(text):
    (job,) = parse_jobs(text.split())
    return job.problem


def test_every_float_input_has_a_gradient_of_its_shape():
    problem = problem_of("--lstm --prop=BWD_DW --dt=bf16 --gdt=f32 --with=bias+h0+peep+ln+lens l2t3mb2sic5")
    forward = {name: spec.dims for name, spec in problem.inference.inputs.items() if name != "lens"}
    assert {name: (spec.dims, spec.type) for name, spec in problem.outputs.items()} == {
        f"diff_{name}": (dims, "f32") for name, dims in forward.items()
    }


@pytest.mark.parametrize("driver", ["lstm", "gru", "elman"])
def test_gradients_stay_alive_and_tightly_bounded_through_the_sequence(driver):
    problem = problem_of(f"--{driver} --prop=BWD_DW --dt=bf16 t100mb3sic32")
    expected = next(rounds(problem, None, Settings())).expected["diff_src"]
    sizes = np.median(np.abs(expected.value), (1, 2))
    assert sizes.min() > sizes.max() / 4
    assert (np.median(expected.bound, (1, 2)) < sizes / 2).all()


FLUSHING = """
import torch
from nnbench.impls.torch import open_device
from nnbench.impls.torch.training import elman

supports = {"elman": {"prop": "any"}}
torch.set_num_threads(1)  # the next setting holds for this thread only
torch.set_flush_denormal(True)
"""


def test_vanishing_gradients_may_be_flushed_term_by_term(tmp_path):
    plugin = tmp_path / "flushing.py"
    plugin.write_text(FLUSHING)
    problem = "--elman --out=hn --prop=BWD_DW l1t160mb4sic64"
    result = command(f"--impl={plugin}", "--fill=extreme", *problem.split())
    assert "tests:1 passed:1" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize(("driver", "count"), [("--lstm", 30), ("--gru", 15), ("--elman", 10)])
def test_random_problems_pass(tmp_path, driver, count):
    options = "--prop=TRAIN", "--dt=f32", f"--count={count}", "--elements=1000", "--seed=5"
    result = command("fuzz", "--impl=numba", driver, *options, cwd=tmp_path)
    assert result.stdout.splitlines()[-1].startswith(f"tests:{count} passed:{count}"), result.stdout


@pytest.mark.parametrize("type", ["f32", "bf16"])
def test_the_edges_of_the_large_products(type):
    from nnbench.impls.numba.simd.dots import has_bf16_dot

    if type == "bf16" and not has_bf16_dot():
        pytest.skip("this processor multiplies bf16 as f32")
    rows = [f"t{steps}mb1sic19" for steps in (1, 3, 4, 5, 7, 8, 9, 24, 25, 97)]
    widths = [f"t2mb3sic{cells}slc{cells + 1}" for cells in (1, 7, 8, 15, 16, 31, 32, 33, 65)]
    options = "--lstm", "--prop=BWD_DW", f"--dt={type}", "--fill=random", "--wtag=ldgoi,ldigo"
    assert "products" in words(routes(*options, *rows, *widths, "t0mb2sic3", "t2mb0sic3"))


def test_sums_of_more_rows_than_a_slab_in_many_threads():
    from nnbench.impls.numba.simd.dots import has_bf16_dot
    from nnbench.impls.numba.training.tape import SLAB_ROWS

    types = "f32,bf16" if has_bf16_dot() else "f32"
    options = f"--lstm --prop=TRAIN --fill=random --dt={types} --gdt=f32 --wtag=ldgoi,ldigo --with=bias+lens"
    taken = routes(*options.split(), f"t{SLAB_ROWS // 25}mb79sic33", "t9mb1sic500", NNBENCH_THREADS="7")
    assert {"threads", "barriers"} <= words(taken)


@pytest.mark.parametrize("threads", ["1", "7"])
def test_any_number_of_threads(threads):
    shared = {"teams", "barriers", "threads"}
    taken = words(routes("--fill=random", *SHARED.split(), NNBENCH_THREADS=threads))
    assert taken & shared == (set() if threads == "1" else shared)
