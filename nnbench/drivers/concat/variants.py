"""Right concats."""

import numpy as np

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.faults import Variant, flushed
from nnbench.tensors.arrays import Arrays, convert
from nnbench.tensors.types import FLOATS


def through_f32(p: Concat, inputs: Arrays) -> Arrays:
    sources = (inputs[name].astype(np.float32) * np.float32(by) for name, by in zip(p.inputs, p.scales, strict=True))
    return {"dst": np.concatenate(list(sources), p.axis)}


def flushing(p: Concat, inputs: Arrays) -> Arrays:
    return {"dst": flushed(convert(through_f32(p, inputs)["dst"], p.ddt), p.ddt)}


VARIANTS = [
    Variant("conversion through f32", through_f32, lambda p: not p.sdt == p.ddt == "s32"),
    Variant("conversions flush subnormals", flushing, lambda p: p.sdt != p.ddt and p.ddt in FLOATS),
]
