"""OpenVINO's CPU device."""

import sys

from nnbench.impls._peers import cpu_device, installed, require_cpu
from nnbench.plugin import Device, Engine

# docs/peers.md tells where it needs each.
allow = "finite+ints-as-f32+pow-by-cube+wrap"


def open_device(engine: Engine) -> Device:
    require_cpu(engine)
    # The package would import its model converter, which reports that to Intel. It does without one that is missing.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    return cpu_device({"openvino": installed("openvino", "openvino").__version__})
