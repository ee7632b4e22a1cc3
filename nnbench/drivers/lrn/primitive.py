"""The parts of the lrn primitive."""

from nnbench.drivers.lrn import bound, data, faults, fuzz, variants
from nnbench.drivers.primitive import Batch, Primitive
from nnbench.ref.lrn import lrn

PRIMITIVE = Primitive(
    reference=lrn,
    expected=bound.expected,
    generate=data.generate,
    draw=fuzz.draw,
    simpler=fuzz.simpler,
    faults=faults.FAULTS,
    variants=variants.VARIANTS,
    probes=faults.probes,
    conventions=faults.conventions,
    batch=Batch(axis="image", field="mb"),
)
