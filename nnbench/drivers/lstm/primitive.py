"""The parts of the lstm primitive."""

from nnbench.drivers.lstm import faults, fuzz
from nnbench.drivers.lstm.data import LstmData
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent import variants
from nnbench.drivers.recurrent.primitive import recurrent_primitive
from nnbench.ref.lstm import formula

PRIMITIVE = recurrent_primitive(
    problem=Lstm,
    formula=formula,
    generate=LstmData.generate,
    random_problem=fuzz.draw,
    faults=faults.FAULTS,
    variants=variants.VARIANTS,
    conventions=faults.conventions,
)
