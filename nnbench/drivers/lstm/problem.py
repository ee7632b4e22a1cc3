"""An LSTM problem."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from nnbench.drivers.base import require
from nnbench.drivers.options import NUMBER, choice, members, option
from nnbench.drivers.recurrent.activations import USUAL, Activation, activations_option
from nnbench.drivers.recurrent.int8_problem import SCALINGS, Quantisable, scale_spec
from nnbench.drivers.recurrent.problem import gate_order
from nnbench.tensors.layout import Dims, make_layout
from nnbench.tensors.spec import TensorSpec

OPTIONAL = ("bias", "h0", "c0", "peep", "proj", "projb", "ln", "lens")
OUTPUTS = ("dst", "hn", "cn", "scratch")
OWN_WEIGHTS = ("peep", "ln", "proj", "projb")
LN_EPS = 1e-8


@dataclass(frozen=True, kw_only=True)
class Lstm(Quantisable):
    driver: ClassVar[str] = "lstm"
    spare_arrays: ClassVar[tuple[str, ...]] = OUTPUTS
    cell_name: ClassVar[str] = "LSTM"
    gate_names: ClassVar[str] = "ifzo"
    candidate: ClassVar[str] = "z"
    usual_act: ClassVar[tuple[Activation, ...]] = USUAL
    optional: ClassVar[tuple[str, ...]] = OPTIONAL
    states: ClassVar[Mapping[str, str]] = {"h0": "hn", "c0": "cn"}
    weight_kinds: ClassVar[Mapping[str, str | None]] = {
        **Quantisable.weight_kinds,
        **{name: name for name in OWN_WEIGHTS},
    }
    schemes_of: ClassVar[Mapping[str, tuple[str, ...]]] = {**Quantisable.schemes_of, "scaling_proj": ("static",)}
    ln_eps: ClassVar[float] = LN_EPS

    with_: tuple[str, ...] = option(("bias", "h0", "c0"), members(OPTIONAL), "The optional inputs, or none.")
    out: tuple[str, ...] = option(("dst", "hn", "cn"), members(OUTPUTS), "The outputs.")
    gates: str = option("ifzo", gate_order("ifzo", "iofz"), "The order of the gate axis in w, r, b, ln and gates.")
    act: tuple[Activation, ...] = activations_option(USUAL, "FGQ", "For the gates, the candidate and the cell")
    couple: str = option(
        "none", choice("none", "cifg", "onnx", "cldnn"), "How the input and forget gates are tied.", after="act"
    )
    clip_gates: str = option("ifzo", choice("ifzo", "ifz"), "The gates that --clip applies to.", after="clip")
    cell_clip: float = option(0.0, NUMBER, "Limits the new cell state; 0 is off.", after="clip_gates")
    proj_clip: float = option(0.0, NUMBER, "Limits the projected output; 0 is off.", after="cell_clip")
    part: str = option(
        "full",
        choice("full", "gemm", "elt"),
        "A half of one step; they meet in the tensor gates.",
        after="trivial_strides",
    )
    scaling_proj: str = option(
        "common", SCALINGS, "Static: proj has one scale, or one for each output.", after="scaling"
    )

    def static_scales(self) -> dict[str, TensorSpec]:
        scales = super().static_scales()
        if "proj" in self.with_:
            scales["proj_scale"] = scale_spec((self.dic if self.scaling_proj == "per_oc" else 1,))
        return scales

    @property
    def gate_functions(self) -> tuple[Activation, ...]:
        return self.act[0::3]

    @property
    def candidate_functions(self) -> tuple[Activation, ...]:
        return self.act[1::3]

    @property
    def cell_functions(self) -> tuple[Activation, ...]:
        return self.act[2::3]

    @cached_property
    def has_bounded_state(self) -> bool:
        return super().has_bounded_state and self.couple != "cldnn"

    @property
    def state_type(self) -> str:
        return self.cdt or self.dt

    @property
    def trivial(self) -> bool:
        """The normalisation of a single cell leaves nothing of the input."""
        return super().trivial or ("ln" in self.with_ and self.dhc == 1)

    @property
    def rounds_evenly(self) -> bool:
        return super().rounds_evenly and not (self.cell_clip or self.proj_clip)

    def products_per_cell(self) -> int:
        if self.part == "elt":
            return 0
        return super().products_per_cell() + (self.l * self.dic if "proj" in self.with_ else 0)

    def validate(self) -> None:
        super().validate()
        given = set(self.with_)
        one_way = self.directions == 1
        require(min(self.cell_clip, self.proj_clip) >= 0, "a clip may not be negative")
        require("proj" in given or "projb" not in given, "projb needs proj")
        if self.family:
            is_whole = self.part == "full" and "scratch" not in self.out
            require(is_whole, "--part and --out=scratch are for inference in floats")
        if self.quant == "dynamic":
            require("proj" not in given, "--quant=dynamic has no projection")
        if "scratch" in self.out:
            require(one_way and self.t and "lens" not in given, "scratch needs one direction, a step, and no lens")
        if self.part != "full":
            one_step = self.l == self.t == self.chain == 1 and one_way
            require(one_step, f"--part={self.part} is half of one step: it needs l1t1, one direction and no chain")
            require(given <= {"bias", "h0", "c0"}, f"--part={self.part} takes only bias, h0 and c0")

    def weight_shapes(self, layer: int) -> dict[str, Dims]:
        own: dict[str, Dims] = {
            "peep": (3, self.dhc),
            "ln": (4, self.dhc),
            "proj": (self.dic, self.dhc),
            "projb": (self.dic,),
        }
        return super().weight_shapes(layer) | own

    def optional_inputs(self) -> dict[str, TensorSpec]:
        return super().optional_inputs() | {"c0": self.state_spec(self.dhc, self.state_type, "input")}

    def possible_outputs(self) -> dict[str, TensorSpec]:
        scratch_dims = (self.mb, (3 if self.couple == "cifg" else 4) * self.dhc)
        return super().possible_outputs() | {
            "cn": self.state_spec(self.dhc, self.state_type, "output"),
            "scratch": TensorSpec(self.dt, make_layout(scratch_dims), "output", ("row", "column")),
        }

    def forward_tensors(self) -> dict[str, TensorSpec]:
        whole = super().forward_tensors()
        if self.part == "full":
            return whole
        gates = TensorSpec(self.dt, make_layout((self.mb, 4, self.dhc)), "output", ("row", "gate", "channel"))
        of_second_half = {name: spec for name, spec in whole.items() if name == "c0" or spec.role == "output"}
        if self.part == "elt":
            return {"gates": gates._replace(role="input")} | of_second_half
        return {name: spec for name, spec in whole.items() if name not in of_second_half} | {"gates": gates}
