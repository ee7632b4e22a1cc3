"""Checks recurrent problems on one route of the OpenCL kernels."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml

from nnbench import Engine
from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.opencl import open_device
from nnbench.report.jsonl import read_records
from nnbench.tensors.tensor import Tensor

MMA = {"TENSOR": 1}
WGMMA = {"TENSOR": 1, "WGMMA": 1}
FMA = {"VECTOR": 0, "REGISTERS": 255}
ONLY_RESIDENT = {"SOLO": 0, "STREAMED": 0}
ONLY_STREAMED = {"SOLO": 0, "RESIDENT": 0}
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
--dir=bisum t2mb0sic3
""".strip()
INT8_OPTIONS = """
--quant=static,dynamic --dir=bi --with=bias+h0+c0+peep+ln+lens --scaling=per_oc --gates=ofzi l2t3mb11sic17slc33
--quant=static,dynamic --dir=bisum --stack=split --rev-out=step --with=lens --empty-state=zero l2t3mb9sic5
--quant=static --codes=s8 --coded=none,dst,state --dir=bisum --with=bias+h0+lens --tag=fyxb t3mb5sic20
--quant=static --with=bias+h0+proj+projb+lens --scaling-proj=per_oc --proj-clip=0.5 t3mb5sic20slc9dhc40dic20
--quant=static --with=h0+proj --out=hn,dst+cn --couple=cifg --clip=1 --trivial-strides=false t1mb2sic9dhc35dic67
--gru --quant=static --lbr=true,false --dir=bi --with=bias+h0+lens+attention --wtag=ldigo l2t3mb5sic20slc9
--gru --quant=dynamic --levels=128 --dir=rev --gates=run --scaling=per_oc --with=bias+h0+lens t4mb7sic70slc9
""".strip()
TRAINING_OPTIONS = """
--prop=TRAIN --dir=bi,bisum --stack=concat,split --rev-out=step --with=bias+h0+c0+lens l2t3mb11sic17slc33
--prop=BWD_DW --grads=add --gdt=bf16 --with=bias+h0+c0+peep+proj+projb+ln --proj-clip=0.5 t3mb5sic20slc9dhc40dic20
--prop=TRAIN --with=h0+proj --out=hn,dst+cn --couple=cifg --clip=1 --tag=fyxb --wtag=ldigo t1mb2sic9dhc35dic67
--gru --prop=TRAIN --lbr=true,false --dir=bi --gates=run --with=bias+h0+lens+attention l2t3mb5sic20slc9
--elman --prop=TRAIN --dir=rev --act=relu --with=bias+lens --empty-state=zero t4mb7sic70slc9
""".strip()


def training_route(forward, backward, product):
    return f"{forward}+backward:{backward}+gradients:{product}"


def check_route(folder, route, text, *options, launcher=(), **knobs):
    """Each line of `text` must pass with these knobs, and every problem with any rows must take that route.

    The problems are LSTMs unless the lines begin with another driver. Returns the standard error.
    """
    table = folder / "tuning.yaml"
    report = folder / "report.jsonl"
    rules = {kernel: [{"set": values}] for kernel, values in knobs.items()}
    table.write_text(yaml.safe_dump({"version": 1, "kernels": rules}))
    tokens = [token for line in text.splitlines() for token in ("--reset", *line.split())]
    if tokens[1] in ("--gru", "--elman"):
        tokens.pop(0)
    else:
        tokens.insert(0, "--lstm")
    arguments = "--impl=opencl", "--fail-on=skipped,mistrusted", f"--report={report}", *options, *tokens
    command = [*launcher, sys.executable, "-m", "nnbench", *arguments]
    environment = {**os.environ, "NNBENCH_TUNING": str(table)}
    # PoCL takes longer to optimise a GPU's kernels than to run these small problems. But it cannot link sub-group
    # functions otherwise, which a layer norm in a launch apart uses.
    if "vector" not in route and not ("apart" in route and open_device(Engine()).sub_groups):
        environment["POCL_EXTRA_BUILD_FLAGS"] = "-cl-opt-disable"
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    assert {record.kernel for record in read_records(report) if "mb0" not in record.problem} == {route}
    return result.stderr


def check_route_for_races(folder, route, text, group, **knobs):
    """As check_route, on Oclgrind with groups of at most that many items. It must report nothing."""
    if not shutil.which("oclgrind"):
        pytest.skip("Oclgrind is not installed")
    oclgrind = "oclgrind", "--data-races", "--max-wgsize", str(group)
    errors = check_route(folder, route, text, "--fill=random", launcher=oclgrind, **knobs)
    assert [line for line in errors.splitlines() if not re.fullmatch(r"\d+ warnings? generated.", line)] == []


def check_cancelling_sums(device, route):
    """Products of codes that climb far beyond 2^24, and then cancel, must leave every gate at exactly 0."""
    from nnbench.impls.opencl.int8 import lstm

    half = 6000
    problem = Lstm(quant="static", with_=(), mb=1, sic=8, slc=2 * half, dhc=8, dic=8)
    tensors = {name: Tensor(spec) for name, spec in problem.tensors.items()}
    rng = np.random.default_rng(0)
    rising = rng.integers(100, 128, (1, 4, 8, half))
    weights = np.concatenate([rising, -rng.permuted(rising, axis=-1)], -1)
    values = {"src": 255, "w0": weights, "data_scale": 1, "weights_scale": 1, "cn": 1}
    for name, tensor in tensors.items():
        tensor.write(np.broadcast_to(values.get(name, 0), tensor.dims))
    call = lstm(problem, tensors, device)
    call.upload()
    call.run()
    call.download()
    assert call.kernel == route
    np.testing.assert_array_equal(tensors["cn"].read(), 0)
