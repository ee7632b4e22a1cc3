"""NumPy, which has concat and reductions, and runs them on one thread."""

from importlib.metadata import version

from nnbench.impls._peers import cpu_device, require_cpu
from nnbench.plugin import Device, Engine


def open_device(engine: Engine) -> Device:
    require_cpu(engine)
    return cpu_device({"numpy": version("numpy")})
