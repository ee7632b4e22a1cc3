"""The parts that the recurrent primitives share."""

from functools import partial

from nnbench.drivers.primitive import Batch, Primitive
from nnbench.drivers.recurrent import bound, calls, faults, fuzz

recurrent_primitive = partial(
    Primitive,
    bound=bound.expected,
    touched_by=bound.touched_by,
    allowed_lean=bound.allowed_lean,
    simpler=fuzz.simpler,
    probes=faults.probes,
    batch=Batch(axis="row", field="mb"),
    run_calls=calls.run_calls,
)
