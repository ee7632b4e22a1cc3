"""ONNX Runtime's CPU execution provider."""

import os

from nnbench.impls._peers import cpu_device, installed, require_cpu
from nnbench.plugin import Device, Engine

# docs/peers.md tells where it needs each.
allow = "finite+row-shares+running-sum+saturate-pairs+truncate"


def open_device(engine: Engine) -> Device:
    require_cpu(engine)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is on by default, and read when the library loads
    installed("onnx", "onnx")
    return cpu_device({"onnxruntime": installed("onnxruntime", "onnx").__version__})
