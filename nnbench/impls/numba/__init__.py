"""Vectorised, threaded CPU kernels, compiled by Numba. docs/numba.md tells how they work."""

import numba

from nnbench.errors import Unavailable
from nnbench.host import processor_name, thread_count
from nnbench.plugin import Device, Engine


def open_device(engine: Engine) -> Device:
    if engine.kind == "gpu" or engine.index:
        raise Unavailable("it runs only on --engine=cpu")
    if numba.config.DISABLE_JIT:
        raise Unavailable("its kernels cannot run without Numba's compiler: unset NUMBA_DISABLE_JIT")
    return Device(processor_name(), "cpu", {"numba": numba.__version__, "threads": str(thread_count())})
