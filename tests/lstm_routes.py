"""Checks recurrent problems on one route of the OpenCL kernels."""

import os
import subprocess
import sys

import yaml

from nnbench.report.jsonl import read_records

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
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "NNBENCH_TUNING": str(table)})
    assert result.returncode == 0, result.stdout + result.stderr
    assert {record.kernel for record in read_records(report) if "mb0" not in record.problem} == {route}
    return result.stderr
