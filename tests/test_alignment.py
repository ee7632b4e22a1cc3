"""Buffers that are aligned only to their elements."""

import numpy as np
import pytest

import nnbench
from nnbench.harness.check import Check
from nnbench.harness.implementations import open_own
from nnbench.harness.rounds import rounds
from nnbench.outcome import Stage
from nnbench.script.expand import parse_jobs
from nnbench.settings import Settings


def test_a_kernel_that_rounds_an_address_down_fails():
    def concat(problem, tensors):
        def read(tensor):
            return np.roll(tensor.read(), tensor.data.ctypes.data % 32 // tensor.dtype.itemsize)

        return lambda: tensors["dst"].write(np.concatenate([read(tensors[name]) for name in problem.inputs], 1))

    records = nnbench.run("--concat --dt=f32,s8 5x67:5x33", concat)
    assert [record.status for record in records] == ["FAILED"] * 2
    assert "aligned only to their elements" in records[0].reason


@pytest.mark.parametrize("impl", ["numba", "opencl"])
@pytest.mark.parametrize(
    "words",
    [
        "--concat --dt=bf16 --stag=nChw8c:nhwc --dtag=nChw16c 2x25x7x7:2x45x7x7",
        "--concat --axis=1 64x128:64x256",
        "--lrn --dir=BWD_D --tag=nChw16c mb2ic32ih8",
        "--contract --dt=f16 --axes=0 64x256",
        "--lstm l1t3mb4sic32",
    ],
)
def test_our_own_kernels_cope(impl, words):
    (job,) = parse_jobs(words.split())
    check = Check(job.problem, open_own(impl, nnbench.Engine("cpu")))
    round = next(rounds(job.problem, None, Settings()))
    check.outputs = check.produce(round.inputs, Stage.RUN, alignment=1)
    (call,) = check.misaligned_calls[1].values()
    assert all(tensor.data.ctypes.data % (2 * tensor.dtype.itemsize) for tensor in call.tensors.values())
    assert check.judge(round, Stage.RUN, "")
