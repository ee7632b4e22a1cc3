"""The parts of the gru primitive."""

from functools import partial

from nnbench.drivers.gru import faults, variants
from nnbench.drivers.gru.data import GruData
from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.recurrent import fuzz
from nnbench.drivers.recurrent.primitive import recurrent_primitive
from nnbench.ref.gru import formula

PRIMITIVE = recurrent_primitive(
    problem=Gru,
    formula=formula,
    generate=GruData.generate,
    random_problem=partial(
        fuzz.draw, Gru, own_members={"attention": 0.3}, own_options={"lbr": fuzz.Rare(0.5, [False])}
    ),
    faults=faults.FAULTS,
    variants=variants.VARIANTS,
    conventions=faults.conventions,
    families=("training", "int8"),
)
