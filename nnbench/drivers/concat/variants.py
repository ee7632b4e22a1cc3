"""Right concats."""

from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.faults import Variant, reference
from nnbench.numerics.exact import Emulated
from nnbench.numerics.rounding import flushed
from nnbench.tensors.arrays import Arrays, convert
from nnbench.tensors.types import USUAL_FLOATS


def through_f32(problem: Concat, inputs: Arrays) -> Arrays:
    return reference(problem, {name: convert(source, "f32") for name, source in inputs.items()}, Emulated())


def flushing(problem: Concat, inputs: Arrays) -> Arrays:
    dst = convert(through_f32(problem, inputs)["dst"], problem.ddt)
    return {"dst": flushed(dst, problem.ddt)}


def flushing_sources(problem: Concat, inputs: Arrays) -> Arrays:
    return through_f32(problem, {name: flushed(source, problem.sdt) for name, source in inputs.items()})


def fits_f32(problem: Concat) -> bool:
    """Whether a kernel may take the sources as f32."""
    is_scaled_f64 = problem.sdt == "f64" and bool(problem.attr_scales)
    return not (problem.sdt == problem.ddt == "s32" or problem.needs_f64 or is_scaled_f64)


VARIANTS = [
    Variant("conversion through f32", through_f32, fits_f32),
    Variant(
        "conversions flush subnormals", flushing, lambda p: fits_f32(p) and p.sdt != p.ddt and p.ddt in USUAL_FLOATS
    ),
    Variant(
        "conversions flush subnormal sources",
        flushing_sources,
        lambda p: fits_f32(p) and p.sdt != p.ddt and p.sdt in USUAL_FLOATS,
    ),
]
