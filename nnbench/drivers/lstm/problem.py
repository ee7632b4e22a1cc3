"""An LSTM problem."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from nnbench.drivers.base import Problem, require
from nnbench.drivers.descriptors import show_keyed
from nnbench.drivers.lstm.activations import ACTIVATIONS, BOUNDED, FRACTIONS, PARAMETERS, USUAL, Activation
from nnbench.drivers.options import BOOLEAN, INTEGER, NUMBER, Kind, choice, joined, members, option
from nnbench.tensors.layout import Dims, make_layout
from nnbench.tensors.spec import Role, TensorSpec
from nnbench.tensors.types import FLOATS

SIZES = ("l", "t", "mb", "sic", "slc", "dhc", "dic")
OPTIONAL = ("bias", "h0", "c0", "peep", "proj", "projb", "ln", "lens")
# Each kind of weight, and the member of --with that adds it.
WEIGHTS = {"w": None, "r": None, "b": "bias", "peep": "peep", "ln": "ln", "proj": "proj", "projb": "projb"}
LN_EPS = 1e-8
MAX_LAYERS = 1024  # over all links of a chain
# The order in memory of src [T,N,C], of dst [T,N,D,P] and of the states [L,D,N,P].
ORDERS = {
    "tnc": ("abc", "abcd", "abcd"),
    "ntc": ("bac", "bacd", "abcd"),
    "bfyx": ("bac", "bacd", "acbd"),
    "fyxb": ("acb", "acdb", "abdc"),
}


def parse_gates(text: str) -> str:
    if sorted(text.lower()) != sorted("ifzo"):
        raise ValueError("expected the letters i, f, z and o in any order, such as iofz")
    return text.lower()


def link_prefix(link: int) -> str:
    return f"link{link}_" if link else ""


@dataclass(frozen=True, kw_only=True)
class Lstm(Problem):
    """Implementations see only problems whose chain and chunks are 1: calls.py splits the others."""

    driver: ClassVar[str] = "lstm"
    spare_arrays: ClassVar[tuple[str, ...]] = ("dst", "hn", "cn", "scratch")
    size_inputs: ClassVar[tuple[str, ...]] = ("lens",)
    ln_eps: ClassVar[float] = LN_EPS

    dt: str = option("f32", choice(*FLOATS), "The type of every tensor but lens.")
    cdt: str | None = option(None, choice(*FLOATS), "The type of c0, cn and the gates' bias, where it differs.")
    dir: str = option("fwd", choice("fwd", "rev", "bi", "bisum"), "The directions; bisum adds the two in dst.")
    with_: tuple[str, ...] = option(("bias", "h0", "c0"), members(OPTIONAL), "The optional inputs, or none.")
    out: tuple[str, ...] = option(("dst", "hn", "cn"), members(("dst", "hn", "cn", "scratch")), "The outputs.")
    gates: str = option("ifzo", Kind("ORDER", parse_gates), "The order of the gate axis in w, r, b, ln and gates.")
    act: tuple[Activation, ...] = option(
        USUAL,
        ACTIVATIONS,
        f"For the gates, the candidate and the cell, each NAME[:ALPHA[:BETA]]: {', '.join(PARAMETERS)}.",
    )
    couple: str = option("none", choice("none", "cifg", "onnx", "cldnn"), "How the input and forget gates are tied.")
    clip: float = option(0.0, NUMBER, "Limits what enters the gates' activations; 0 is off.")
    clip_gates: str = option("ifzo", choice("ifzo", "ifz"), "The gates that --clip applies to.")
    cell_clip: float = option(0.0, NUMBER, "Limits the new cell state; 0 is off.")
    proj_clip: float = option(0.0, NUMBER, "Limits the projected output; 0 is off.")
    stack: str = option("concat", choice("concat", "split"), "A layer reads both directions below it, or its own.")
    rev_out: str = option("time", choice("time", "step"), "dst holds a reverse result at its input's time, or by step.")
    empty_state: str = option("keep", choice("keep", "zero"), "The final state of a row of length 0.")
    tag: tuple[str, ...] = option(("tnc",), joined(choice(*ORDERS), ":"), "The layout of src and dst, or SRC:DST.")
    wtag: str = option("ldgoi", choice("ldgoi", "ldigo"), "In w and r the input axis is innermost, or the cell axis.")
    trivial_strides: bool = option(True, BOOLEAN, "false leaves a gap of one element in the sequences and states.")
    part: str = option("full", choice("full", "gemm", "elt"), "A half of one step; they meet in the tensor gates.")
    chain: int = option(1, INTEGER, "That many LSTMs, each with its own weights, handing on their state.")
    chunks: int = option(1, INTEGER, "That many calls, each on a slice of the sequence.")

    l: int = 1
    t: int = 1
    mb: int = 2
    sic: int
    slc: int
    dhc: int
    dic: int

    @property
    def directions(self) -> int:
        return 2 if self.dir in ("bi", "bisum") else 1

    def is_reverse(self, direction: int) -> bool:
        return self.dir == "rev" or direction == 1

    def activations(self, direction: int) -> tuple[Activation, ...]:
        """Return F, G and Q. A second direction without three of its own has those of the first."""
        return self.act[3 * direction : 3 * direction + 3] or self.act

    @property
    def gate_functions(self) -> tuple[Activation, ...]:
        """F, of each direction that has its own."""
        return self.act[0::3]

    @property
    def candidate_functions(self) -> tuple[Activation, ...]:
        return self.act[1::3]

    @property
    def cell_functions(self) -> tuple[Activation, ...]:
        return self.act[2::3]

    @cached_property
    def has_bounded_state(self) -> bool:
        """Whether the state stays small whatever enters the gates."""
        fractions = all(gate.name in FRACTIONS for gate in self.gate_functions)
        return fractions and self.couple != "cldnn" and all(activation.name in BOUNDED for activation in self.act)

    def input_width(self, layer: int) -> int:
        if layer == 0:
            return self.slc
        return self.dic * (self.directions if self.stack == "concat" else 1)

    @property
    def trivial(self) -> bool:
        """It is trivial with no step, or with a single cell, whose normalisation leaves nothing of the input."""
        return self.t == 0 or ("ln" in self.with_ and self.dhc == 1)

    @property
    def rounds_evenly(self) -> bool:
        """A clip, or a norm of few cells, makes many values alike, and so their roundings."""
        varied = min(self.dhc, self.dic) >= 16 and not (self.clip or self.cell_clip or self.proj_clip)
        return self.dt != "f32" and self.act == USUAL and varied

    def is_trivial_with(self, inputs: Mapping[str, Any]) -> bool:
        return self.trivial or ("lens" in inputs and not inputs["lens"].any())

    @property
    def flops(self) -> int:
        if self.part == "elt":
            return 0
        inputs = self.slc + (self.l - 1) * self.input_width(1) + self.l * self.sic
        projection = self.l * self.dic if "proj" in self.with_ else 0
        return 2 * self.chain * self.directions * self.t * self.mb * self.dhc * (4 * inputs + projection)

    @property
    def reference_bytes(self) -> int:
        """One layer's weights in float64, and the gates of all its steps with their bounds."""
        weights = 4 * self.dhc * (max(self.slc, self.input_width(self.l - 1)) + self.sic)
        return 24 * weights + 24 * self.t * self.mb * (4 * self.dhc + self.slc) + 2 * super().reference_bytes

    def flops_on(self, inputs: Mapping[str, Any]) -> int:
        if "lens" not in inputs or not self.flops:
            return self.flops
        return self.flops // (self.t * self.mb) * int(inputs["lens"].sum())

    def descriptor(self) -> str:
        implied = {"slc": self.sic, "dhc": self.sic, "dic": self.dhc}
        return show_keyed({key: getattr(self, key) for key in SIZES if getattr(self, key) != implied.get(key)})

    def validate(self) -> None:
        given = set(self.with_)
        one_way = self.directions == 1
        require(min(self.l, self.sic, self.slc, self.dhc, self.dic) >= 1, "only t and mb may be 0")
        require(min(self.t, self.mb) >= 0, "t and mb may not be negative")
        require(min(self.chain, self.chunks) >= 1, "--chain and --chunks must be at least 1")
        require(self.l * self.chain <= MAX_LAYERS, f"the limit is {MAX_LAYERS} layers, over all links of a chain")
        require(min(self.clip, self.cell_clip, self.proj_clip) >= 0, "a clip may not be negative")
        require(self.out, "--out names no output")
        require(len(self.tag) <= 2, "--tag takes one layout, or SRC:DST")
        require(len(self.act) == 3 or not one_way, "six activations need two directions")
        require("proj" in given or self.dic == self.dhc, "dic differs from dhc, which needs a projection")
        require("proj" in given or "projb" not in given, "projb needs proj")
        if self.sic != self.dic:
            single_step = self.t == self.chain == 1 and "lens" not in given
            require(single_step, "sic differs from dic, which needs t=1, no lens and no chain")
        if self.chunks > 1:
            require(one_way, "--chunks needs one direction")
            require(self.chunks <= self.t, f"{self.t} steps cannot be cut into {self.chunks} chunks")
        if "scratch" in self.out:
            require(one_way and self.t and "lens" not in given, "scratch needs one direction, a step, and no lens")
        if self.part != "full":
            one_step = self.l == self.t == self.chain == 1 and one_way
            require(one_step, f"--part={self.part} is half of one step: it needs l1t1, one direction and no chain")
            require(given <= {"bias", "h0", "c0"}, f"--part={self.part} takes only bias, h0 and c0")

    def validate_values(self, read: Callable[[str], Any]) -> None:
        if "lens" in self.with_:
            require(all(0 <= n <= self.t for n in read("lens").tolist()), f"each of lens must lie in 0..{self.t}")

    def weights(self, layer: int) -> dict[str, TensorSpec]:
        """Describe one layer's weights, by their names without the layer's number."""
        cells = self.dhc
        shapes = {
            "w": (4, cells, self.input_width(layer)),
            "r": (4, cells, self.sic),
            "b": (4, cells),
            "peep": (3, cells),
            "ln": (4, cells),
            "proj": (self.dic, cells),
            "projb": (self.dic,),
        }
        specs = {}
        for kind in self.weight_names(0, layer):
            type = (self.cdt or self.dt) if kind == "b" else self.dt
            order = "adbc" if kind in ("w", "r") and self.wtag == "ldigo" else "abx"
            specs[kind] = TensorSpec(type, make_layout((self.directions, *shapes[kind]), order), "fixed")
        return specs

    def weight_names(self, link: int, layer: int) -> dict[str, str]:
        """Map each kind of weight to its tensor's name in one layer of one link."""
        present = [kind for kind, optional in WEIGHTS.items() if optional is None or optional in self.with_]
        return {kind: f"{link_prefix(link)}{kind}{layer}" for kind in present}

    def sequence_spec(self, dims: Dims, order: str, role: Role) -> TensorSpec:
        gap_axis = None if self.trivial_strides else "ab".index(order[0])
        axes = ("step", "row", "direction", "channel")
        return TensorSpec(self.dt, make_layout(dims, order, gap_axis=gap_axis), role, axes)

    def state_spec(self, width: int, type: str, role: Role) -> TensorSpec:
        gap_axis = None if self.trivial_strides else 2
        layout = make_layout((self.l, self.directions, self.mb, width), ORDERS[self.tag[0]][2], gap_axis=gap_axis)
        return TensorSpec(type, layout, role, ("layer", "direction", "row", "channel"))

    def describe_inputs(self) -> dict[str, TensorSpec]:
        inputs = {"src": self.sequence_spec((self.t, self.mb, self.slc), ORDERS[self.tag[0]][0], "input")}
        for link in range(self.chain):
            for layer in range(self.l):
                inputs |= {f"{link_prefix(link)}{kind}{layer}": spec for kind, spec in self.weights(layer).items()}
        optional = {
            "h0": self.state_spec(self.sic, self.dt, "input"),
            "c0": self.state_spec(self.dhc, self.cdt or self.dt, "input"),
            "lens": TensorSpec("s32", make_layout((self.mb,)), axes=("row",)),
        }
        return inputs | {name: spec for name, spec in optional.items() if name in self.with_}

    def describe_outputs(self) -> dict[str, TensorSpec]:
        dst_dims = (self.t, self.mb, 1 if self.dir == "bisum" else self.directions, self.dic)
        scratch_dims = (self.mb, (3 if self.couple == "cifg" else 4) * self.dhc)
        outputs = {
            "dst": self.sequence_spec(dst_dims, ORDERS[self.tag[-1]][1], "output"),
            "hn": self.state_spec(self.dic, self.dt, "output"),
            "cn": self.state_spec(self.dhc, self.cdt or self.dt, "output"),
            "scratch": TensorSpec(self.dt, make_layout(scratch_dims), "output", ("row", "column")),
        }
        return {name: outputs[name] for name in self.out}

    def describe_tensors(self) -> dict[str, TensorSpec]:
        inputs = self.describe_inputs()
        gates = TensorSpec(self.dt, make_layout((self.mb, 4, self.dhc)), "output", ("row", "gate", "channel"))
        if self.part == "gemm":
            return {name: spec for name, spec in inputs.items() if name != "c0"} | {"gates": gates}
        if self.part == "elt":
            inputs = {"gates": gates._replace(role="input")} | {name: inputs[name] for name in inputs.keys() & {"c0"}}
        return inputs | self.describe_outputs()


setattr(Lstm, "with", property(lambda problem: problem.with_))  # every option is an attribute, a keyword too
