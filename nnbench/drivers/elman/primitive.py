"""The parts of the elman primitive."""

from functools import partial

from nnbench.drivers.elman import faults
from nnbench.drivers.elman.data import ElmanData
from nnbench.drivers.elman.problem import Elman
from nnbench.drivers.recurrent import fuzz, variants
from nnbench.drivers.recurrent.activations import Activation
from nnbench.drivers.recurrent.primitive import recurrent_primitive
from nnbench.ref.elman import formula

RELU_OFTEN = {"act": fuzz.Rare(0.6, [(Activation("relu"),)])}
PRIMITIVE = recurrent_primitive(
    problem=Elman,
    formula=formula,
    generate=ElmanData.generate,
    random_problem=partial(fuzz.draw, Elman, own_options=RELU_OFTEN),
    faults=faults.FAULTS,
    variants=variants.VARIANTS,
    conventions=faults.conventions,
    families=("training",),
)
