"""The parts of the lstm primitive."""

from nnbench.drivers.lstm import bound, calls, data, faults, fuzz, variants
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.primitive import Batch, Primitive
from nnbench.ref.lstm import formula

PRIMITIVE = Primitive(
    problem=Lstm,
    formula=formula,
    bound=bound.expected,
    touched_by=bound.touched_by,
    allowed_lean=bound.allowed_lean,
    generate=data.generate,
    random_problem=fuzz.draw,
    simpler=fuzz.simpler,
    faults=faults.FAULTS,
    variants=variants.VARIANTS,
    probes=faults.probes,
    conventions=faults.conventions,
    batch=Batch(axis="row", field="mb"),
    run_calls=calls.run_calls,
)
