"""The costs behind the planner's estimates, which are in nanoseconds. benchmarks/lstm_costs.py fits them."""

from types import SimpleNamespace

import yaml

from nnbench.impls.opencl.recurrent.layer import FOLDER

PATH = FOLDER / "costs.yaml"
COSTS = {kernel: SimpleNamespace(**costs) for kernel, costs in yaml.safe_load(PATH.read_text()).items()}

# Of the card on which the costs were measured.
CACHE_BYTES = 24 << 20  # what its second cache surely keeps of weights that are read in every step
MEMORY_RATE = 3000  # bytes in a nanosecond
SCHEDULERS = 4  # of a multiprocessor, each with a tensor core and a quarter of the other units
UNIT_REGISTERS = 1 << 16
UNIT_LOCAL_BYTES = 227 << 10
