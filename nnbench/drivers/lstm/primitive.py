"""The parts of the lstm primitive."""

from nnbench.drivers.lstm import bound, calls, data, faults, fuzz, variants
from nnbench.drivers.primitive import Batch, Primitive
from nnbench.ref.lstm import lstm

PRIMITIVE = Primitive(
    reference=lstm,
    expected=bound.expected,
    generate=data.generate,
    draw=fuzz.draw,
    simpler=fuzz.simpler,
    faults=faults.FAULTS,
    variants=variants.VARIANTS,
    probes=faults.probes,
    conventions=faults.conventions,
    batch=Batch(axis="row", field="mb"),
    run_calls=calls.run_calls,
)
