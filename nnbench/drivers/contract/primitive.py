"""The parts of the contract primitive."""

from nnbench.drivers.contract import bound, data, faults, fuzz, variants
from nnbench.drivers.contract.problem import Contract
from nnbench.drivers.primitive import Primitive
from nnbench.ref.contract import formula

PRIMITIVE = Primitive(
    problem=Contract,
    formula=formula,
    bound=bound.expected,
    touched_by=bound.touched_by,
    generate=data.generate,
    random_problem=fuzz.draw,
    simpler=fuzz.simpler,
    faults=faults.FAULTS,
    variants=variants.VARIANTS,
    probes=faults.probes,
    conventions=faults.conventions,
)
