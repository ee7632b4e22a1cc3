"""NumPy's arrays, which are views of the tensors."""

import numpy as np

from nnbench.host import processor_name
from nnbench.impls._arrays.device import ArrayDevice
from nnbench.impls._peers import require_cpu
from nnbench.plugin import Engine


def open_device(engine: Engine) -> ArrayDevice:
    require_cpu(engine)
    return ArrayDevice(processor_name(), "cpu", {"numpy": np.__version__})
