"""The options and tensors of a recurrent network with s8 weights."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from nnbench.drivers.base import Headers, loaded_type, require
from nnbench.drivers.options import Values, choice, flag_of, members, option
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.tensors.layout import Dims, make_layout
from nnbench.tensors.spec import TensorSpec
from nnbench.tensors.types import FLOATS

CODES = ("u8", "s8")
MATRICES = ("w", "r", "proj")  # the kinds of weight that are s8
MAX_PRODUCTS = 2**16  # of 255 and -128, whose sum fits s32
LEAST_STEPS = {"256": 0.0, "128": 6.1e-5}  # by --levels: ONNX Runtime's and PyTorch's
SCALINGS = choice("common", "per_oc")


def scale_spec(dims: Dims) -> TensorSpec:
    return TensorSpec("f32", make_layout(dims), "fixed")


def quantisation_in(headers: Headers) -> Values:
    """Return the options that a file's scales and types imply."""

    def scaling_of(name: str) -> str:
        """A dynamic scheme's steps have the directions first."""
        sizes = headers[name].dims[-2:] if name in headers else ()
        return "per_oc" if math.prod(sizes) > 1 else "common"

    if "w_step0" in headers:
        return {"quant": "dynamic", "scaling": scaling_of("w_step0")}
    if "data_scale" not in headers:
        return {}
    in_floats = {name for name, header in headers.items() if header.type in FLOATS}
    members = {"dst": {"dst"}, "state": {"h0", "hn"}}
    return {
        "quant": "static",
        "dt": "f32",
        "codes": loaded_type(headers, "src", CODES),
        "coded": tuple(member for member, names in members.items() if not names & in_floats),
        "scaling": scaling_of("weights_scale"),
        **({"scaling_proj": scaling_of("proj_scale")} if "proj_scale" in headers else {}),
    }


@dataclass(frozen=True, kw_only=True)
class Quantisable(Recurrent):
    # The options that have a meaning only in one scheme, or in both.
    schemes_of: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "codes": ("static",),
        "coded": ("static",),
        "scaling": ("static", "dynamic"),
        "levels": ("dynamic",),
    }

    quant: str = option(
        "none", choice("none", "static", "dynamic"), "s8 weights, with fixed scales or with ranges taken at each call."
    )
    codes: str = option("u8", choice(*CODES), "Static: the type of src, and of h between the steps.")
    coded: tuple[str, ...] = option(
        ("dst", "state"), members(("dst", "state")), "Static: which of dst and the state (h0, hn) are codes, not f32."
    )
    scaling: str = option("common", SCALINGS, "w and r have one scale, or one for each gate of each cell.")
    levels: str = option("256", choice("256", "128"), "Dynamic: the number of codes of x and h.")

    @property
    def family(self) -> str:
        return "int8" if self.quant != "none" else super().family

    @property
    def product_type(self) -> str:
        return "s8" if self.quant != "none" else super().product_type

    @property
    def opt_in_keys(self) -> tuple[str, ...]:
        return ("quant",) if self.quant != "none" else super().opt_in_keys

    @property
    def in_floats(self) -> Self:
        """The same network without codes."""
        return self.replace(quant="none", **{key: getattr(type(self), key) for key in self.schemes_of})

    @property
    def least_step(self) -> float:
        """Dynamic: the step between the codes of x or h is never smaller."""
        return LEAST_STEPS[self.levels]

    def validate(self) -> None:
        super().validate()
        for key, schemes in self.schemes_of.items():
            is_default = getattr(self, key) == getattr(type(self), key)
            require(is_default or self.quant in schemes, f"{flag_of(key)} needs --quant={schemes[0]}")
        if self.quant != "none":
            require(self.prop == "FWD_I", "--quant is for inference only")
            require(self.dt == "f32" and self.cdt in (None, "f32"), "under --quant, what is no code is f32")
            require(self.chain == self.chunks == 1, "--quant takes no chain and no chunks")
            products = self.widest_input + max(self.sic, self.dhc)
            require(products <= MAX_PRODUCTS, f"more than {MAX_PRODUCTS} products of codes could overflow s32")

    def validate_values(self, read: Callable[[str], Any]) -> None:
        super().validate_values(read)
        if self.quant == "none":
            return
        scales = self.static_scales() if self.quant == "static" else self.dynamic_scales()
        for name in scales:
            least = -math.inf if name == "data_shift" else 0
            is_valid = all(least < value < math.inf for value in read(name).ravel().tolist())
            require(is_valid, f"{name} must be finite" + ("" if least else " and positive"))

    def forward_tensors(self) -> dict[str, TensorSpec]:
        tensors = super().forward_tensors()
        if self.quant == "none":
            return tensors
        for layer in range(self.l):
            for kind, name in self.weight_names(0, layer).items():
                if kind in MATRICES:
                    tensors[name] = tensors[name]._replace(type="s8")
        if self.quant == "dynamic":
            return tensors | self.dynamic_scales()
        coded = {"src": True, "dst": "dst" in self.coded, "h0": "state" in self.coded, "hn": "state" in self.coded}
        for name, is_coded in coded.items():
            if is_coded and name in tensors:
                tensors[name] = tensors[name]._replace(type=self.codes)
        return tensors | self.static_scales()

    @property
    def gate_scale_dims(self) -> Dims:
        return (len(self.gates), self.dhc) if self.scaling == "per_oc" else (1, 1)

    def static_scales(self) -> dict[str, TensorSpec]:
        """These multiply: a code is the rounded data_scale * value + data_shift, or weights_scale * weight."""
        return {
            "data_scale": scale_spec((1,)),
            "data_shift": scale_spec((1,)),
            "weights_scale": scale_spec(self.gate_scale_dims),
        }

    def dynamic_scales(self) -> dict[str, TensorSpec]:
        """These are steps: a weight is its code times its step."""
        spec = scale_spec((self.directions, *self.gate_scale_dims))
        return {f"{kind}_step{layer}": spec for layer in range(self.l) for kind in "wr"}
