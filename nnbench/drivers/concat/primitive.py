"""The parts of the concat primitive."""

from nnbench.drivers.concat import data, faults, fuzz, variants
from nnbench.drivers.concat.problem import Concat
from nnbench.drivers.leeway import kinds_by_types
from nnbench.drivers.primitive import Primitive
from nnbench.ref.concat import formula

PRIMITIVE = Primitive(
    problem=Concat,
    formula=formula,
    touched_by=kinds_by_types,
    generate=data.generate,
    random_problem=fuzz.draw,
    simpler=fuzz.simpler,
    faults=faults.FAULTS,
    variants=variants.VARIANTS,
    probes=faults.probes,
)
