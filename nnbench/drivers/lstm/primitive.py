"""The parts of the lstm primitive."""

from nnbench.drivers.faults import Variant, computed_in
from nnbench.drivers.lstm import faults, fuzz
from nnbench.drivers.lstm.data import LstmData
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent import variants
from nnbench.drivers.recurrent.primitive import recurrent_primitive
from nnbench.numerics.exact import Emulated
from nnbench.ref.lstm import formula

NARROW_STATE = Variant("16-bit state", computed_in(Emulated(rounds=("h", "c"))), variants.is_16_bit)
PRIMITIVE = recurrent_primitive(
    problem=Lstm,
    formula=formula,
    generate=LstmData.generate,
    random_problem=fuzz.draw,
    faults=faults.FAULTS,
    variants=[*variants.VARIANTS, NARROW_STATE],
    conventions=faults.conventions,
    families=("training", "int8"),
)
