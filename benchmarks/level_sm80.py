"""Our OpenCL LSTM at the level sm80, as a plug-in, so that one run can time several levels."""

import os
from unittest.mock import patch

from nnbench.impls import opencl
from nnbench.impls.opencl.recurrent import lstm

__all__ = ["lstm", "open_device"]


def open_device(engine):
    with patch.dict(os.environ, NNBENCH_OPENCL_LEVEL="sm80"):
        return opencl.open_device(engine)
