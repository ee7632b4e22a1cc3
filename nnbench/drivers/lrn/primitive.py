"""The parts of the lrn primitive."""

from nnbench.drivers.lrn import bound, data, faults, fuzz, variants
from nnbench.drivers.lrn.problem import Lrn
from nnbench.drivers.primitive import Batch, Primitive
from nnbench.ref.lrn import formula

PRIMITIVE = Primitive(
    problem=Lrn,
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
    batch=Batch(axis="image", field="mb"),
)
