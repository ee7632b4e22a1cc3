"""A function that computes only the forward pass has its gradients checked through its library's autograd."""

import importlib.util

import pytest
import torch
from helpers import ROOT

import nnbench

SUPPORTS = {"l": 1, "prop": "any"}
SIZES = "t3mb2sic5slc4"
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")


def tanh_with_slope(slope):
    class Tanh(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x.tanh())
            return x.tanh()

        @staticmethod
        def backward(context, diff_y):
            return diff_y * slope(*context.saved_tensors)

    return Tanh.apply


# One plug-in costs one process, so the batch size picks its activation.
RIGHT_RULE, WRONG_RULE, UNRECORDED = 2, 3, 4


@nnbench.kernel(arrays="torch", supports=SUPPORTS)
def elman(problem, src, dst, h0, **weights):
    activation = {
        RIGHT_RULE: tanh_with_slope(lambda y: 1 - y * y),
        WRONG_RULE: tanh_with_slope(lambda y: 1 - y.abs()),
        UNRECORDED: lambda x: x.detach().tanh(),
    }[problem.mb]
    h = h0[0, 0]
    for step in range(problem.t):
        h = activation(src[step] @ weights["w0"][0, 0].T + h @ weights["r0"][0, 0].T + weights["b0"][0, 0])
        dst[step, :, 0] = h
    return h


@pytest.mark.parametrize(
    ("example", "driver"), [("lstm_torch.py", "--lstm"), pytest.param("elman_jax.py", "--elman", marks=needs_jax)]
)
def test_an_example_has_right_gradients(example, driver):
    problems = f"{driver} --prop=BWD_DW --grads=add {SIZES} --prop=TRAIN --grads=overwrite {SIZES}"
    records = nnbench.check(f"--fill=random {problems}", ROOT / "examples" / example)
    assert [record.status for record in records] == ["PASSED"] * 2


def test_a_backward_rule_of_ones_own_is_what_is_checked():
    problems = f"--fill=random --elman --prop=FWD_D,BWD_DW,TRAIN t3mb{RIGHT_RULE}sic5 t3mb{WRONG_RULE}sic5"
    records = nnbench.run(problems, elman)
    assert [record.status for record in records] == ["PASSED"] * 4 + ["FAILED"] * 2
    assert all("diff_" in record.reason for record in records[4:])


def test_a_kernel_that_autograd_cannot_see_is_told_the_remedy():
    (record,) = nnbench.run(f"--elman --prop=TRAIN t3mb{UNRECORDED}sic5", elman)
    assert "torch.autograd.Function" in record.reason


def test_a_function_that_names_a_gradient_computes_the_backward_pass_itself():
    @nnbench.kernel(arrays="torch", supports=SUPPORTS)
    def elman(problem, src, diff_dst=None, **others):
        raise nnbench.Unsupported(f"{src.requires_grad} {tuple(diff_dst.shape)} {'diff_hn' in others}")

    (record,) = nnbench.run(f"--elman --prop=BWD_DW {SIZES}", elman)
    assert record.reason == "False (3, 2, 1, 5) True"


def test_lrn_has_its_gradient_checked_likewise():
    @nnbench.kernel(arrays="torch", supports={"dir": "any"})
    def lrn(problem, src):
        return torch.nn.functional.local_response_norm(src, problem.ls, problem.alpha, problem.beta, problem.k)

    (record,) = nnbench.run("--fill=random --lrn --dir=BWD_D mb2ic9ih3", lrn)
    assert record.status == "PASSED"
