"""The parts of the contract primitive."""

from nnbench.drivers.contract import bound, data, faults, fuzz, variants
from nnbench.drivers.primitive import Primitive
from nnbench.ref.contract import contract

PRIMITIVE = Primitive(
    reference=contract,
    expected=bound.expected,
    generate=data.generate,
    draw=fuzz.draw,
    simpler=fuzz.simpler,
    faults=faults.FAULTS,
    variants=variants.VARIANTS,
    probes=faults.probes,
    conventions=faults.conventions,
)
