"""The OpenCL LSTM. Off Hopper the tensor cores' kernels run in their plain form, which shares all indexing."""

import math
import subprocess
import sys
from itertools import product

import pytest
import yaml
from helpers import nnbench

from nnbench.drivers.lstm.problem import Lstm

EVERY_INPUT = "--with=bias+h0+c0+peep+proj+projb+lens"
# Each line starts from the defaults. The sizes lie just past a vector, a block or a tile of rows.
OPTIONS = """
--dir=fwd,rev,bi,bisum --stack=concat,split --rev-out=time,step l2t3mb11sic17slc33
--with=lens,bias+h0+c0+lens --dir=bi --empty-state=keep,zero t5mb7sic16
--with=bias+c0+peep+ln,bias+h0+peep+proj+projb+ln --proj-clip=0.5 --cell-clip=0.5 t3mb5sic70dhc70
--with=h0+proj --out=hn,dst+cn t1mb2sic9dhc35dic67
--couple=cifg,onnx,cldnn --clip=1 --clip-gates=ifz --gates=ofzi --out=dst+scratch t2mb3sic19
--dir=bi --act=hardsigmoid+relu+softsign+sigmoid+softplus+elu t3mb2sic20
--act=tanh+leakyrelu+affine:0.5:0.25,sigmoid+thresholdedrelu:0.25+scaledtanh:1.5:0.5 t3mb2sic20
--tag=ntc,bfyx,fyxb --wtag=ldigo --trivial-strides=false --cdt=bf16 --dir=bi l2t2mb3sic18
--part=gemm,elt --gates=iofz t1mb5sic21
--dir=bisum t0mb2sic3 t2mb0sic3
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    def run(text, **knobs):
        rules = {kernel: [{"set": values}] for kernel, values in knobs.items()}
        (tmp_path / "tuning.yaml").write_text(yaml.safe_dump({"version": 1, "kernels": rules}))
        monkeypatch.setenv("NNBENCH_TUNING", str(tmp_path / "tuning.yaml"))
        tokens = [token for line in text.strip().splitlines() for token in ("--reset", *line.split())]
        result = nnbench("--impl=opencl", "--fail-on=skipped,mistrusted", "--lstm", *tokens)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


@pytest.mark.parametrize("stepwise", [0, 1])
def test_every_option_on_vector_units(check, stepwise):
    check(OPTIONS, lstm={"TENSOR": 0}, lstm_vector={"STEPWISE": stepwise})


def test_vector_units_in_groups_as_on_a_gpu(check):
    text = "--dt=f16 --dir=bi --with=bias+h0+c0+peep+proj+ln+lens l2t3mb6sic5slc9dhc19dic5"
    check(text, lstm={"TENSOR": 0}, lstm_vector={"WIDTH": 1, "GROUP": 8, "ROWS": 4, "GATES": 4, "STEPWISE": 1})


@pytest.mark.parametrize("fused", [0, 1])
def test_solo_recurrence(check, fused):
    text = "--dt=bf16 --dir=bi --with=bias+h0+c0+peep+lens --tag=tnc,fyxb t6mb7sic40slc70"
    check(text, lstm={"TENSOR": 1}, lstm_recurrence={"RESIDENT": 0, "STREAMED": 0, "FUSED": fused})


@pytest.mark.parametrize(
    ("text", "knobs"),
    [
        ("--dt=bf16 --dir=bi --with=bias+h0+c0+lens --rev-out=step l2t3mb11sic20slc70", {"FUSED": 1, "CELLS": 8}),
        (f"{EVERY_INPUT} --tag=fyxb --proj-clip=0.5 t3mb5sic20slc9dhc40dic20", {"FUSED": 1}),
        (f"--dt=bf16 {EVERY_INPUT}+ln t3mb13sic20slc9dhc40dic20", {"FUSED": 0}),
        # Too many rows for one launch.
        ("--with=bias+h0+c0+ln+lens t2mb67sic40\n--with=bias+ln --out=dst+scratch t2mb67sic40", {"FUSED": 0}),
    ],
)
def test_resident_recurrence(check, text, knobs):
    check(text, lstm={"TENSOR": 1}, lstm_recurrence={"SOLO": 0, "STREAMED": 0, "WARPS": 4, "TILES": 1, **knobs})


@pytest.mark.parametrize(
    ("text", "knobs"),
    [
        (f"--dt=bf16 --dir=bi {EVERY_INPUT} t3mb67sic20slc9dhc70dic20", {"FUSED": 1, "TEAMS": 1}),
        ("--dir=rev --out=dst+cn+scratch t2mb67sic70", {"FUSED": 0, "TEAMS": 2}),
        ("--dt=f16 --with=bias+c0+lens t2mb131sic20slc1160", {"FUSED": 1, "HELD_LINES": 18}),
    ],
)
def test_streamed_recurrence(check, text, knobs):
    check(text, lstm={"TENSOR": 1}, lstm_recurrence={"SOLO": 0, "RESIDENT": 0, "COLUMNS": 64, **knobs})


def test_a_wait_that_runs_out_is_reported():
    script = """
from nnbench import Engine
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.opencl import open_device
from nnbench.impls.opencl.lstm import lstm
from nnbench.tensors.tensor import Tensor

problem = Lstm(dt="bf16", dir="bi", t=3, mb=11, sic=20, slc=70, dhc=20, dic=20)
tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
for tensor in tensors.values():
    tensor.raw.fill(0)
device = open_device(Engine())
resident = {"SOLO": 0, "STREAMED": 0, "FUSED": 1, "WARPS": 4, "CELLS": 8, "TILES": 1}
device.knobs.trial = {"lstm": {"TENSOR": 1}, "lstm_recurrence": resident}
call = lstm(problem, tensors, device)
call.upload(), call.run(), call.download()
print("whole")
first = call.launches[1]  # the first step, where one direction's first group now runs alone
call.launches[1] = first._replace(items=first.group)
call.run(), call.download()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "whole\n"
    assert "RuntimeError: the LSTM's groups did not all run at once" in result.stderr


def test_groups_that_wait_for_each_other_all_fit():
    from nnbench.impls.opencl.lstm.plans import recurrence_plans

    sizes = product(("f32", "f16"), ("fwd", "bi"), (1, 9, 100, 5000), (1, 300, 1024, 2048, 9000), (0, 640), (7, 132))
    for dt, direction, mb, cells, outputs, units in sizes:
        width, inputs = outputs or cells, ("proj",) * bool(outputs)
        problem = Lstm(dt=dt, dir=direction, with_=inputs, mb=mb, sic=width, slc=1, dhc=cells, dic=width)
        plans = recurrence_plans(problem, 1, units)
        assert plans
        for plan in plans:
            assert plan.kernel == "solo" or math.prod(plan.groups) <= units
            assert plan.rows >= mb and plan.cells >= cells and plan.width >= width


@pytest.mark.parametrize(
    ("sizes", "kernel", "fused"),
    [
        ((10, 2, 32), "solo", True),
        ((200, 2, 32), "solo", False),
        ((600, 1, 128), "solo", False),
        ((1, 10, 512), "resident", True),
        ((25, 4, 2048), "resident", False),
        ((50, 256, 1024), "streamed", True),
        ((25, 128, 2048), "streamed", False),
    ],
)
def test_the_estimates_choose_what_was_measured_to_be_quickest(sizes, kernel, fused):
    from nnbench.impls.opencl.lstm.estimates import layer_time
    from nnbench.impls.opencl.lstm.plans import recurrence_plans

    t, mb, cells = sizes
    problem = Lstm(dt="f16", t=t, mb=mb, sic=cells, slc=cells, dhc=cells, dic=cells)
    plan = min(recurrence_plans(problem, cells, 132), key=lambda plan: layer_time(problem, plan, 132))
    assert (plan.kernel, plan.fused) == (kernel, fused)
