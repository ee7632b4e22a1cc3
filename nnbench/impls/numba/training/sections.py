"""The buffer of gradients. It has the rows of the tape, and a section of columns for each gradient of a step."""

from typing import NamedTuple

from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.recurrent.stages import LSTM, RECURRENT_N
from nnbench.impls.numba.recurrent.weights import PEEPHOLE_GATES
from nnbench.impls.numba.training import gru_cell
from nnbench.impls.numba.training.matrices import Axis
from nnbench.impls.numba.training.weights import gate_axis


class Section(NamedTuple):
    axis: Axis  # for each of its columns, the row of the weights that it belongs to
    products: tuple[tuple[str, str], ...] = ()  # each matrix whose result it is the gradient of, and that one's input
    vector: str = ""  # the weights whose gradient is its sum over the rows


def plain_section(width: int) -> Section:
    return Section(gate_axis(width, "h", "h"))


def sections_of(p: Recurrent) -> dict[str, Section]:
    """The names are those of the fields of `GradientArgs`."""
    sections = {"d_dst": plain_section(p.dic)}
    if isinstance(p, Gru):
        return sections | gru_sections(p)
    if isinstance(p, Lstm):
        return sections | lstm_sections(p)
    return sections | {"d_gates": Section(gate_axis(p.dhc, p.gates, p.gates), (("w", "x"), ("r", "h")), "b")}


def lstm_sections(p: Lstm) -> dict[str, Section]:
    gates = gate_axis(p.dhc, p.gates, LSTM.slots)
    sections = {"d_gates": Section(gates, (("w", "x"), ("r", "h")), "" if "ln" in p.with_ else "b")}
    if "ln" in p.with_:
        sections["bias_terms"] = Section(gates, vector="b")
        sections["gain_terms"] = Section(gates, vector="ln")
    if "peep" in p.with_:
        sections["peephole_terms"] = Section(gate_axis(p.dhc, PEEPHOLE_GATES, LSTM.slots), vector="peep")
    if "proj" in p.with_:
        sections["d_projection"] = plain_section(p.dic)._replace(products=(("proj", "unprojected"),), vector="projb")
    return sections


def gru_sections(p: Gru) -> dict[str, Section]:
    gates = gate_axis(p.dhc, p.gates, gru_cell.SECTION_GATES)
    sections = {"d_gates": Section(gates, (("w", "x"),), "b")}
    if p.lbr:
        sections["d_recurrent"] = Section(gates, (("r", "h"),))
    else:
        sections["d_recurrent"] = Section(gate_axis(p.dhc, p.gates, "ur"), (("r", "h"),))
        sections["d_candidate"] = Section(gate_axis(p.dhc, p.gates, "n"), (("r", "reset h"),))
    if "attention" in p.with_:
        sections["attention_terms"] = plain_section(p.dhc)
    return sections


def summed_sections(p: Recurrent) -> list[tuple[str, Section]]:
    """Return the sections that have a `vector`. b_N takes only one gate of the section for R."""
    summed = [(name, section) for name, section in sections_of(p).items() if section.vector]
    if isinstance(p, Gru) and p.lbr:
        only_n = gate_axis(p.dhc, " " * len(p.gates) + RECURRENT_N, "ur" + RECURRENT_N)
        summed.append(("d_recurrent", Section(only_n, vector="b")))
    return summed
