"""oneDNN on the CPU, through its C API."""

from nnbench.host import thread_count
from nnbench.impls._peers import cpu_device, require_cpu
from nnbench.impls.onednn.library import library, load_cpp_runtime, version
from nnbench.plugin import Device, Engine

load_cpp_runtime()

# docs/peers.md tells where it needs each.
allow = "finite+flush+ints-as-f32+pow-by-cube+running-sum+saturate-pairs+wrap"


def open_device(engine: Engine) -> Device:
    require_cpu(engine)
    if hasattr(library(), "omp_set_num_threads"):  # of the OpenMP runtime that it links; oneDNN has no such setting
        library().omp_set_num_threads(thread_count())
    return cpu_device({"onednn": ".".join(map(str, version()))})
