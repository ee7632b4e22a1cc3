"""The problem of an Elman network."""

from dataclasses import dataclass
from typing import ClassVar

from nnbench.drivers.options import choice, members, option
from nnbench.drivers.recurrent.activations import TANH, Activation, activations_option
from nnbench.drivers.recurrent.problem import Recurrent


@dataclass(frozen=True, kw_only=True)
class Elman(Recurrent):
    driver: ClassVar[str] = "elman"
    cell_name: ClassVar[str] = "RNN"
    gate_names: ClassVar[str] = "h"
    candidate: ClassVar[str] = "h"
    usual_act: ClassVar[tuple[Activation, ...]] = (TANH,)
    optional: ClassVar[tuple[str, ...]] = ("bias", "h0", "lens")

    with_: tuple[str, ...] = option(("bias", "h0"), members(optional), "The optional inputs, or none.")
    out: tuple[str, ...] = option(("dst", "hn"), members(("dst", "hn")), "The outputs.")
    gates: str = option("h", choice("h"), "There is one gate, and so one order.")
    act: tuple[Activation, ...] = activations_option(usual_act, "G", "For the new state")

    @property
    def gate_functions(self) -> tuple[Activation, ...]:
        return ()

    @property
    def candidate_functions(self) -> tuple[Activation, ...]:
        return self.act
