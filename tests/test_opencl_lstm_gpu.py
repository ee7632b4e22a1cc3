"""The OpenCL LSTM's routes on a GPU, at each level that it has: the instructions and the waits that no CPU runs."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from lstm_routes import EVERY_INPUT, INT8_OPTIONS, check_cancelling_sums, check_route, training_route

from nnbench import Engine
from nnbench.drivers.lstm.problem import Lstm
from nnbench.errors import Unavailable
from nnbench.script.expand import parse_jobs
from nnbench.tensors.tensor import Tensor

PRODUCTS = {"plain": "fma", "sm80": "mma", "sm90": "wgmma"}
LAYERS = f"""
--dt=f32,bf16 --dir=bi {EVERY_INPUT} --tag=fyxb t5mb37sic100slc70dhc300dic100
--dt=f32,f16 --dir=rev --out=dst+hn+cn+scratch t7mb150sic520slc200
""".strip()
CELLS = """
--gru --dt=f32 --lbr=true,false --dir=bi --with=bias+h0+lens t5mb37sic300slc70
--gru --dt=bf16 --lbr=false --dir=rev --with=bias+h0+attention t5mb150sic200
--elman --dt=f32,f16 --dir=bi --with=bias+h0+lens --tag=tnc:fyxb t5mb70sic601slc70
""".strip()
INT8_LAYERS = """
--lstm --quant=static,dynamic --dir=bi --with=bias+h0+c0+lens t5mb1sic256 t5mb37sic600slc70 t3mb140sic1100slc520
--quant=static --with=bias+proj t5mb37sic100slc70dhc600dic100
--gru --quant=static --lbr=true,false t5mb150sic520slc200
""".strip()
TRAINED = """
--prop=TRAIN --dt=f16,bf16 --dir=bi --grads=add --with=bias+h0+c0+peep+lens l2t5mb37sic300slc70
--prop=TRAIN --dt=bf16 --with=bias+h0+c0+proj+projb+lens t5mb37sic100slc70dhc500dic100
--gru --prop=TRAIN --dt=bf16 --lbr=true,false --with=bias+h0+attention t5mb150sic200
--elman --prop=BWD_DW --dt=f16 --gdt=f32 t5mb70sic601slc70
""".strip()
NORMS = f"""
--dt=f32,bf16 --dir=bi {EVERY_INPUT}+ln t5mb37sic100slc70dhc300dic100
--dt=f16 --with=bias+h0+c0+ln t4mb150sic520slc200
""".strip()


def open_gpu():
    from nnbench.impls.opencl import open_device

    try:
        return open_device(Engine("gpu"))
    except Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture(params=PRODUCTS)
def level(request, monkeypatch):
    monkeypatch.setenv("NNBENCH_OPENCL_LEVEL", request.param)
    if open_gpu().level != request.param:
        pytest.skip(f"the GPU lacks the level {request.param}")
    return request.param


def small_random_tensors(problem):
    tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
    for tensor in tensors.values():
        tensor.write(np.resize(np.random.default_rng(0).uniform(-0.05, 0.05, 10007), tensor.dims))
    return tensors


def route_name(level, kernel, *more):
    product = "mma" if (level, kernel) == ("sm90", "resident") else PRODUCTS[level]
    return ":".join([kernel, product, *more])


def only(kernel, **knobs):
    return {name: 0 for name in ("SOLO", "RESIDENT", "STREAMED") if name != kernel.upper()} | knobs


@pytest.mark.parametrize("kernel", ["resident", "streamed"])
@pytest.mark.parametrize(("fused", "stepwise"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_recurrences(tmp_path, level, kernel, fused, stepwise):
    if (level, kernel, stepwise) == ("plain", "streamed", 0):
        pytest.skip("standard OpenCL has no counters to wait on")
    route = route_name(level, kernel, "stepwise") if stepwise else route_name(level, kernel)
    check_route(tmp_path, route, LAYERS, "--engine=gpu", lstm_recurrence=only(kernel, FUSED=fused, STEPWISE=stepwise))


@pytest.mark.parametrize("kernel", ["resident", "streamed"])
@pytest.mark.parametrize("fused", [0, 1])
def test_the_other_cells(tmp_path, level, kernel, fused):
    stepwise = (level, kernel) == ("plain", "streamed")
    route = route_name(level, kernel, "stepwise") if stepwise else route_name(level, kernel)
    check_route(
        tmp_path, route, CELLS, "--engine=gpu", lstm_recurrence=only(kernel, FUSED=fused, STEPWISE=int(stepwise))
    )


@pytest.mark.parametrize("kernel", ["resident", "streamed"])
def test_layer_norm_in_a_launch_apart(tmp_path, level, kernel):
    route = route_name(level, kernel, "apart")
    check_route(tmp_path, route, NORMS, "--engine=gpu", lstm_recurrence=only(kernel, APART=1))


def test_layer_norm_in_the_resident_recurrence(tmp_path, level):
    if level == "plain":
        pytest.skip("only the tensor cores' kernel has it")
    check_route(tmp_path, "resident:mma", NORMS, "--engine=gpu", lstm_recurrence={"APART": 0})


@pytest.mark.parametrize("kernel", ["resident", "streamed"])
@pytest.mark.parametrize("stepwise", [0, 1])
def test_training(tmp_path, level, kernel, stepwise):
    if (level, kernel, stepwise) == ("plain", "streamed", 0):
        pytest.skip("standard OpenCL has no counters to wait on")
    recurrence = route_name(level, kernel, "stepwise") if stepwise else route_name(level, kernel)
    route = training_route(recurrence, recurrence, PRODUCTS[level])
    knobs = only(kernel, STEPWISE=stepwise)
    check_route(tmp_path, route, TRAINED, "--engine=gpu", lstm_recurrence=knobs, lstm_backward=knobs)


@pytest.mark.parametrize("parts", [2, 4])
def test_training_with_groups_that_share_k(tmp_path, level, parts):
    stepwise = level == "plain"
    backward = route_name(level, "streamed", "stepwise") if stepwise else route_name(level, "streamed")
    route = training_route(route_name(level, "resident"), backward, PRODUCTS[level])
    knobs = {"lstm_recurrence": only("resident", STEPWISE=0)}
    knobs["lstm_backward"] = only("streamed", STEPWISE=int(stepwise), K_PARTS=parts)
    check_route(tmp_path, route, TRAINED.replace("sic601", "sic500"), "--engine=gpu", **knobs)


def int8_route(level):
    return "int8:fma" if level == "plain" else "int8:mma"


def test_int8(tmp_path, level):
    check_route(tmp_path, int8_route(level), f"{INT8_OPTIONS}\n{INT8_LAYERS}", "--engine=gpu")


def test_int8_without_steps(tmp_path, level):
    check_route(tmp_path, "int8:vector", "--quant=static,dynamic t0mb2sic3", "--engine=gpu")


def test_long_int8_sums_are_exact(level):
    check_cancelling_sums(open_gpu(), int8_route(level))


def test_groups_that_do_not_run_together_give_the_right_result(level):
    from nnbench.impls.opencl.recurrent import lstm

    problem = Lstm(t=3, mb=8, sic=2048, slc=8, dhc=2048, dic=2048)
    tensors = small_random_tensors(problem)

    def run(device):
        tensors["dst"].data.fill(np.nan)
        call = lstm(problem, tensors, device)
        planned = call.kernel
        call.upload()
        call.run()
        call.download()
        return planned, call.kernel, tensors["dst"].read()

    device = open_gpu()
    *_, expected = run(device.trying([("lstm_recurrence", "RESIDENT", 0)]))
    # No GPU holds the 256 groups at once, each of which takes a multiprocessor's registers.
    knobs = only("resident", CELLS=8, WARPS=8)
    overrated = replace(device, compute_units=256).trying([("lstm_recurrence", *knob) for knob in knobs.items()])
    planned, used, result = run(overrated)
    assert (planned, used) == (route_name(level, "resident"), route_name(level, "resident", "stepwise"))
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("dt", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(
    ("text", "knobs"),
    [
        ("t99mb40sic64", only("solo")),
        ("t9mb1sic512", only("resident", FMA=1)),
        ("--with=bias+peep+proj+ln t9mb16sic256dhc1024dic256", only("resident", FUSED=1, APART=0)),
        ("t9mb100sic1536", only("resident", FUSED=0, STEPWISE=0)),
        ("--with=bias+proj t9mb256sic1024", only("streamed", FUSED=0, STEPWISE=0)),
        ("--with=bias+ln t2mb256sic1024", only("streamed", FUSED=1)),
    ],
)
def test_level_sm80_assembles_for_the_other_architectures(tmp_path, monkeypatch, dt, text, knobs):
    from nnbench.impls.opencl.recurrent import lstm

    monkeypatch.setenv("NNBENCH_OPENCL_LEVEL", "sm80")
    device = open_gpu().trying([("lstm_recurrence", *knob) for knob in knobs.items()])
    if device.level != "sm80" or not shutil.which("ptxas"):
        pytest.skip("it needs an NVIDIA GPU from Ampere on, and ptxas")
    problem = parse_jobs(["--lstm", f"--dt={dt}", *text.split()])[0].problem
    call = lstm(problem, small_random_tensors(problem), device)
    programs = {launch.kernel.program.binaries[0].rstrip(b"\0").decode() for launch in call.launches}
    assert programs
    local_array = re.compile(r"(\.shared \.align \d+ \.b8 [\w$]+)\[(\d+)\]")
    for ptx in programs:
        assert sum(int(size) for _, size in local_array.findall(ptx)) <= device.local_bytes
        # On its own, ptxas allows only 48 KiB of static local memory. Within the driver it allows what the card has.
        ptx = local_array.sub(r"\1[16]", ptx)
        for target in "sm_80", "sm_86", "sm_89", "sm_120":
            (tmp_path / "lstm.ptx").write_text(re.sub(r"\.target sm_\w+", f".target {target}", ptx))
            command = ["ptxas", f"-arch={target}", "lstm.ptx"]
            result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
