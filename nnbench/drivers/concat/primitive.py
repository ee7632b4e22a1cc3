"""The parts of the concat primitive."""

from nnbench.drivers.concat import bound, data, faults, fuzz, variants
from nnbench.drivers.primitive import Primitive
from nnbench.ref.concat import concat

PRIMITIVE = Primitive(
    reference=concat,
    expected=bound.expected,
    generate=data.generate,
    draw=fuzz.draw,
    simpler=fuzz.simpler,
    faults=faults.FAULTS,
    variants=variants.VARIANTS,
    probes=faults.probes,
    conventions=faults.conventions,
)
