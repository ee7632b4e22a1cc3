"""The OpenCL LSTM's routes on a CPU device. The tensor cores are emulated there, with the same indexing."""

import math
import runpy
import statistics
import subprocess
import sys
from itertools import product

import pytest
from helpers import ROOT
from lstm_routes import (
    EVERY_INPUT,
    FMA,
    MMA,
    ONLY_RESIDENT,
    ONLY_STREAMED,
    OPTIONS,
    WGMMA,
    check_route,
    check_route_for_races,
)

from nnbench.drivers.lstm.problem import Lstm


@pytest.mark.parametrize("stepwise", [0, 1])
def test_every_option_on_vector_units(tmp_path, stepwise):
    text = f"{OPTIONS}\n--part=gemm,elt --gates=iofz t1mb5sic21\n--dir=bisum t0mb2sic3"
    check_route(tmp_path, "vector", text, lstm_vector={"STEPWISE": stepwise})


def test_vector_units_in_groups(tmp_path):
    text = "--dt=f16 --dir=bi --with=bias+h0+c0+peep+proj+ln+lens l2t3mb6sic5slc9dhc19dic5"
    check_route(tmp_path, "vector", text, lstm_vector={"WIDTH": 1, "GROUP": 8, "ROWS": 4, "GATES": 4, "STEPWISE": 1})


@pytest.mark.parametrize("fused", [0, 1])
def test_solo_recurrence(tmp_path, fused):
    text = "--dt=bf16 --dir=bi --with=bias+h0+c0+peep+lens --tag=tnc,fyxb t6mb7sic40slc70"
    check_route(tmp_path, "solo:mma", text, lstm=MMA, lstm_recurrence={"RESIDENT": 0, "STREAMED": 0, "FUSED": fused})


@pytest.mark.parametrize(
    ("text", "knobs"),
    [
        ("--dt=bf16 --dir=bi --with=bias+h0+c0+lens --rev-out=step l2t3mb11sic20slc70", {"FUSED": 1, "CELLS": 8}),
        (f"{EVERY_INPUT} --tag=fyxb --proj-clip=0.5 t3mb5sic20slc9dhc40dic20", {"FUSED": 1}),
        (f"--dt=bf16 {EVERY_INPUT}+ln t3mb13sic20slc9dhc40dic20", {"FUSED": 0, "APART": 0}),
        # The bands are too many to be unrolled.
        ("--with=bias+h0+c0+ln+lens t2mb83sic40", {"FUSED": 0, "APART": 0}),
    ],
)
def test_resident_recurrence_on_tensor_cores(tmp_path, text, knobs):
    knobs = {**ONLY_RESIDENT, "WARPS": 4, "TILES": 1, **knobs}
    check_route(tmp_path, "resident:mma:stepwise", text, lstm=MMA, lstm_recurrence=knobs)


@pytest.mark.parametrize(
    ("text", "knobs"),
    [
        ("--dt=f16 --dir=bi --with=bias+h0+c0+lens t3mb11sic40slc70", {"FUSED": 1, "CELLS": 8, "BAND": 4, "WARPS": 2}),
        (f"{EVERY_INPUT} --tag=fyxb t3mb5sic20slc9dhc40dic20", {"FUSED": 0, "CELLS": 4, "BAND": 2, "WARPS": 2}),
        # The band passes through local memory in two pieces, and some weights are read again.
        ("--dt=bf16 t1mb7sic1100slc3dhc9", {"FUSED": 0, "CELLS": 8, "BAND": 8, "WARPS": 8}),
    ],
)
def test_resident_recurrence_in_standard_opencl(tmp_path, text, knobs):
    check_route(tmp_path, "resident:fma:stepwise", text, lstm=FMA, lstm_recurrence=ONLY_RESIDENT | knobs)


@pytest.mark.parametrize(
    ("route", "lstm", "text", "knobs"),
    [
        ("wgmma", WGMMA, f"--dt=bf16 --dir=bi {EVERY_INPUT} t3mb67sic20slc9dhc70dic20", {"FUSED": 1, "TEAMS": 1}),
        ("wgmma", WGMMA, "--dir=rev --out=dst+cn+scratch t2mb67sic70", {"FUSED": 0, "TEAMS": 2}),
        ("wgmma", WGMMA, "--dt=f16 --with=bias+c0+lens t2mb131sic20slc1160", {"FUSED": 1, "HELD_LINES": 18}),
        ("mma", MMA, "--dt=f16 --dir=bi t2mb67sic70", {"FUSED": 0, "COLUMNS": 128, "OWN_ROWS": 4}),
        ("mma", MMA, "--with=bias+c0+lens --tag=fyxb t2mb37sic70", {"FUSED": 1, "TILE_ROWS": 32}),
        (
            "fma",
            FMA,
            f"--dt=f16 --dir=bi {EVERY_INPUT} t3mb67sic20slc9dhc70dic20",
            {"FUSED": 1, "TILE_ROWS": 32, "COLUMNS": 32},
        ),
        ("fma", FMA, "--act=sigmoid+relu+relu t2mb67sic70", {"FUSED": 0, "TILE_ROWS": 64, "OWN_ROWS": 2}),
    ],
)
def test_streamed_recurrence(tmp_path, route, lstm, text, knobs):
    knobs = {**ONLY_STREAMED, "COLUMNS": 64, **knobs}
    check_route(tmp_path, f"streamed:{route}:stepwise", text, lstm=lstm, lstm_recurrence=knobs)


@pytest.mark.parametrize(
    ("route", "lstm", "text", "knobs"),
    [
        ("resident:fma", FMA, f"--dir=bi {EVERY_INPUT}+ln t3mb5sic20slc9dhc300dic20", ONLY_RESIDENT),
        ("streamed:mma", MMA, "--with=bias+h0+c0+ln --out=dst+scratch t3mb19sic70", ONLY_STREAMED),
    ],
)
def test_layer_norm_in_a_launch_apart(tmp_path, route, lstm, text, knobs):
    check_route(tmp_path, f"{route}:apart", text, lstm=lstm, lstm_recurrence=knobs)


def test_the_halves_of_a_step(tmp_path):
    text = "--gates=iofz --tag=fyxb t1mb5sic21dhc300"
    check_route(tmp_path, "update", f"--part=elt {text}", lstm=FMA)
    check_route(tmp_path, "streamed:fma:stepwise", f"--part=gemm {text}", lstm=FMA, lstm_recurrence=ONLY_STREAMED)


@pytest.mark.parametrize(
    ("route", "text", "knobs", "group"),
    [
        ("resident:fma:stepwise", f"{EVERY_INPUT} t2mb3sic5slc3dhc9dic5", {"STREAMED": 0, "FUSED": 1}, 128),
        ("streamed:fma:apart", "--dt=f16 --with=bias+c0+peep+ln t2mb9sic9", {"RESIDENT": 0, "FUSED": 0}, 32),
    ],
)
def test_oclgrind_finds_no_race_in_the_gpu_kernels_on_a_small_device(tmp_path, route, text, knobs, group):
    check_route_for_races(tmp_path, route, text, group, lstm_recurrence=knobs)


WAITING = """
import sys
from dataclasses import replace

import numpy as np

from nnbench import Engine
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.opencl import open_device
from nnbench.impls.opencl.recurrent import lstm
from nnbench.tensors.tensor import Tensor

problem = Lstm(t=4, mb=3, sic=60, slc=9, dhc=60, dic=60)
tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
for tensor in tensors.values():
    tensor.write(np.random.default_rng(0).uniform(-0.3, 0.3, tensor.dims))


def run(device):
    tensors["dst"].data.fill(np.nan)
    call = lstm(problem, tensors, device)
    planned = call.kernel
    call.upload()
    if sys.argv[2] == "timed":
        call.seconds(1)
    call.run()
    call.download()
    assert call.timer.launches == call.launches
    print(planned, call.kernel)
    return tensors["dst"].read()


device = open_device(Engine())
expected = run(device)
knobs = {"STREAMED": 0, "STEPWISE": 0, "FUSED": 1, "CELLS": int(sys.argv[1]), "BAND": 2, "WARPS": 8}
setting = [("lstm", "VECTOR", 0), ("lstm", "WAITS", 1), *(("lstm_recurrence", *knob) for knob in knobs.items())]
waiting = replace(device, compute_units=64 // int(sys.argv[1])).trying(setting)
for _ in range(2):
    np.testing.assert_allclose(run(waiting), expected, atol=1e-5)
"""


@pytest.mark.parametrize(
    ("cells", "use", "kernels"),
    [
        # Two groups run together on two threads.
        (32, "checked", ["resident:fma"] * 4),
        # Eight do not. The second call no longer tries.
        (8, "checked", ["resident:fma"] + ["resident:fma:stepwise"] * 3),
        (8, "timed", ["resident:fma"] + ["resident:fma:stepwise"] * 3),
    ],
)
def test_groups_wait_for_each_other_only_if_they_run_together(monkeypatch, cells, use, kernels):
    monkeypatch.setenv("NNBENCH_THREADS", "2")
    result = subprocess.run([sys.executable, "-c", WAITING, str(cells), use], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == ["vector", "vector", *kernels]


def target_of(product, units, max_items=1024, may_wait=True):
    from nnbench.impls.opencl.recurrent.target import Target

    local_bytes = {"fma": 32, "mma": 99, "wgmma": 227}[product] << 10
    return Target(product, units, local_bytes, max_items, 255, may_wait, has_ptx=product != "fma")


@pytest.mark.parametrize(
    ("kind", "max_items"), [("wgmma", 1024), ("mma", 1024), ("fma", 256), ("fma", 128), ("fma", 32)]
)
def test_every_layer_has_plans_and_they_fit(kind, max_items):
    from nnbench.impls.opencl.recurrent.planner import ranked_plans

    layers = product(("f32", "f16"), (1, 9, 5000), (1, 300, 9000), ((), ("proj",), ("ln",)), (7, 132), (False, True))
    for dt, mb, cells, inputs, units, may_wait in layers:
        width = 640 if "proj" in inputs else cells
        problem = Lstm(dt=dt, dir="bi", with_=inputs, mb=mb, sic=width, slc=1, dhc=cells, dic=width)
        pairs = ranked_plans(problem, 1, target_of(kind, units, max_items, may_wait), lambda kernel: {})
        assert pairs
        for plan, input_plan in pairs:
            waits = plan.kernel != "solo" and not plan.is_stepwise
            assert not waits or (may_wait and math.prod(plan.groups) <= units)
            assert plan.items <= max_items and (input_plan or plan).items <= max_items
            assert plan.padded.rows >= mb and plan.padded.cells >= cells and plan.padded.width >= width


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
def test_the_estimates_choose_what_was_measured_to_be_quickest_on_hopper(sizes, kernel, fused):
    from nnbench.impls.opencl.recurrent.planner import ranked_plans

    t, mb, cells = sizes
    problem = Lstm(dt="f16", t=t, mb=mb, sic=cells, slc=cells, dhc=cells, dic=cells)
    plan, _ = ranked_plans(problem, cells, target_of("wgmma", 132), lambda kernel: {})[0]
    assert (plan.kernel, plan.is_fused) == (kernel, fused)


def test_the_costs_fit_the_recorded_times(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(str(ROOT / "benchmarks/lstm_costs.py"))
    path = ROOT / "reports/lstm-plans.csv"
    samples = list(script["read_samples"](path))
    assert len(samples) == len(path.read_text().splitlines()) - 1  # the planner still lists every plan
    losses = map(script["loss_of"], script["by_problem"](samples))
    assert statistics.geometric_mean(losses) < 1.03
