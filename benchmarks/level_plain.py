"""Our OpenCL LSTM at the level plain, as a plug-in, so that one run can time several levels."""

import os
from unittest.mock import patch

from nnbench.impls import opencl
from nnbench.impls.opencl.recurrent import lstm

__all__ = ["lstm", "open_device"]


def open_device(engine):
    with patch.dict(os.environ, NNBENCH_OPENCL_LEVEL="plain"):
        return opencl.open_device(engine)
