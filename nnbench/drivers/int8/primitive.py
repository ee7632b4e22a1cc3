"""The parts of an int8 LSTM's or GRU's primitive."""

from dataclasses import replace
from functools import partial

from nnbench.drivers.gru.data import GruData
from nnbench.drivers.int8 import data, faults, fuzz, variants, verdict
from nnbench.drivers.lstm.data import LstmData
from nnbench.drivers.primitive import Primitive
from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.ref.cells import Cell
from nnbench.ref.gru import GruCell
from nnbench.ref.int8 import formula
from nnbench.ref.lstm import LstmCell

CELLS: dict[str, type[Cell]] = {"lstm": LstmCell, "gru": GruCell}
DATA = {"lstm": LstmData, "gru": GruData}


def touched_by(problem: Quantisable) -> list[str]:
    names = ["activations"]
    if "ln" in problem.with_:
        names.append("pow")
    if problem.levels == "256":
        names.append("saturate-pairs")
    if problem.quant == "dynamic" and problem.mb > 1:
        names.append("row-shares")
    return names


def derive(base: Primitive) -> Primitive:
    driver = base.problem.driver
    return replace(
        base,
        formula=partial(formula, cell_type=CELLS[driver]),
        bound=verdict.expected,
        following=verdict.following,
        touched_by=touched_by,
        allowed_lean=None,
        generate=partial(data.generate, DATA[driver]),
        timed_inputs=data.timed_inputs,
        random_problem=partial(fuzz.draw, base.draw),
        simpler=fuzz.simpler,
        faults=faults.faults_of(base),
        variants=variants.VARIANTS,
        probes=faults.probes,
        families=(),
    )
