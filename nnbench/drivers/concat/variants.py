"""Right concats."""

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.faults import Variant, reference
from nnbench.numerics.exact import Emulated
from nnbench.numerics.rounding import flushed
from nnbench.tensors.arrays import Arrays, convert
from nnbench.tensors.types import FLOATS


def through_f32(problem: Concat, inputs: Arrays) -> Arrays:
    return reference(problem, {name: convert(source, "f32") for name, source in inputs.items()}, Emulated())


def flushing(problem: Concat, inputs: Arrays) -> Arrays:
    dst = convert(through_f32(problem, inputs)["dst"], problem.ddt)
    return {"dst": flushed(dst, problem.ddt)}


def flushing_sources(problem: Concat, inputs: Arrays) -> Arrays:
    return through_f32(problem, {name: flushed(source, problem.sdt) for name, source in inputs.items()})


VARIANTS = [
    Variant("conversion through f32", through_f32, lambda p: not p.sdt == p.ddt == "s32"),
    Variant("conversions flush subnormals", flushing, lambda p: p.sdt != p.ddt and p.ddt in FLOATS),
    Variant("conversions flush subnormal sources", flushing_sources, lambda p: p.sdt != p.ddt and p.sdt in FLOATS),
]
