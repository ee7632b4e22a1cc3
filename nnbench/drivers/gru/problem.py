"""A GRU problem."""

from dataclasses import dataclass
from typing import ClassVar

from nnbench.drivers.base import require
from nnbench.drivers.options import BOOLEAN, members, option
from nnbench.drivers.recurrent.activations import SIGMOID, TANH, Activation, activations_option
from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.drivers.recurrent.problem import gate_order
from nnbench.tensors.layout import make_layout
from nnbench.tensors.spec import TensorSpec


@dataclass(frozen=True, kw_only=True)
class Gru(Quantisable):
    driver: ClassVar[str] = "gru"
    cell_name: ClassVar[str] = "GRU"
    gate_names: ClassVar[str] = "urn"
    candidate: ClassVar[str] = "n"
    usual_act: ClassVar[tuple[Activation, ...]] = (SIGMOID, TANH)
    optional: ClassVar[tuple[str, ...]] = ("bias", "h0", "lens", "attention")

    with_: tuple[str, ...] = option(("bias", "h0"), members(optional), "The optional inputs, or none.")
    out: tuple[str, ...] = option(("dst", "hn"), members(("dst", "hn")), "The outputs.")
    gates: str = option("urn", gate_order("urn", "run"), "The order of the update, reset and new gates in w, r and b.")
    act: tuple[Activation, ...] = activations_option(usual_act, "FG", "For the gates and the candidate")
    lbr: bool = option(
        True, BOOLEAN, "Linear before reset: the reset gate multiplies R h, or with false h itself.", after="dir"
    )

    @property
    def gate_functions(self) -> tuple[Activation, ...]:
        return self.act[0::2]

    @property
    def candidate_functions(self) -> tuple[Activation, ...]:
        return self.act[1::2]

    @property
    def bias_rows(self) -> int:
        """Under --lbr, the last row is the recurrent bias of n, which the reset gate multiplies."""
        return 4 if self.lbr else 3

    def validate(self) -> None:
        require(self.sic == self.dhc, "sic differs from dhc, but a GRU blends its old state into the new one")
        require(self.lbr or self.quant != "dynamic", "--quant=dynamic needs --lbr=true")
        super().validate()

    def optional_inputs(self) -> dict[str, TensorSpec]:
        attention = TensorSpec(self.dt, make_layout((self.t, self.mb)), axes=("step", "row"))
        return super().optional_inputs() | {"attention": attention}
