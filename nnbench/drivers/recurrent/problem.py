"""What the problems of all recurrent networks share: their sizes, directions, layouts and most of their tensors."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from nnbench.drivers.base import Problem, require
from nnbench.drivers.descriptors import show_keyed
from nnbench.drivers.options import BOOLEAN, INTEGER, NUMBER, Kind, choice, joined, option
from nnbench.drivers.recurrent.activations import BOUNDED, FRACTIONS, Activation
from nnbench.drivers.recurrent.gradient_tensors import with_gradients
from nnbench.tensors.layout import Dims, make_layout
from nnbench.tensors.spec import Role, TensorSpec
from nnbench.tensors.types import USUAL_FLOATS

SIZES = ("l", "t", "mb", "sic", "slc", "dhc", "dic")
MAX_LAYERS = 1024  # over all links of a chain
GATES_PER_FREE_CHANNEL = 16  # of diff_src, whose error is then nearly independent of the others'
# The order in memory of src [T,N,C], of dst [T,N,D,P] and of the states [L,D,N,P].
ORDERS = {
    "tnc": ("abc", "abcd", "abcd"),
    "ntc": ("bac", "bacd", "abcd"),
    "bfyx": ("bac", "bacd", "acbd"),
    "fyxb": ("acb", "acdb", "abdc"),
}


def gate_order(names: str, example: str) -> Kind:
    letters = f"the letters {', '.join(names[:-1])} and {names[-1]} in any order, such as {example}"

    def parse(text: str) -> str:
        if sorted(text.lower()) != sorted(names):
            raise ValueError(f"expected {letters}")
        return text.lower()

    return Kind("ORDER", parse)


def link_prefix(link: int) -> str:
    return f"link{link}_" if link else ""


@dataclass(frozen=True, kw_only=True)
class Recurrent(Problem):
    """Implementations see only problems whose chain and chunks are 1: calls.py splits the others."""

    spare_arrays: ClassVar[tuple[str, ...]] = ("dst", "hn")
    size_inputs: ClassVar[tuple[str, ...]] = ("lens",)
    cell_name: ClassVar[str]  # for messages
    gate_names: ClassVar[str]  # in the order of the formula
    candidate: ClassVar[str]  # the gate that proposes the new state
    usual_act: ClassVar[tuple[Activation, ...]]
    optional: ClassVar[tuple[str, ...]]  # the members of --with
    states: ClassVar[Mapping[str, str]] = {"h0": "hn"}  # each initial state, and the final one
    # Each kind of weight, and the member of --with that adds it.
    weight_kinds: ClassVar[Mapping[str, str | None]] = {"w": None, "r": None, "b": "bias"}

    dt: str = option("f32", choice(*USUAL_FLOATS), "The type of every tensor but lens.")
    cdt: str | None = option(
        None, choice(*USUAL_FLOATS), "The type of b, and of an LSTM's c0 and cn, where it differs."
    )
    dir: str = option("fwd", choice("fwd", "rev", "bi", "bisum"), "The directions; bisum adds the two in dst.")
    # Each cell declares these four options with values of its own.
    with_: tuple[str, ...] = ()
    out: tuple[str, ...] = ()
    gates: str = ""
    act: tuple[Activation, ...] = ()
    clip: float = option(0.0, NUMBER, "Limits what enters the gates' activations; 0 is off.")
    stack: str = option("concat", choice("concat", "split"), "A layer reads both directions below it, or its own.")
    rev_out: str = option("time", choice("time", "step"), "dst holds a reverse result at its input's time, or by step.")
    empty_state: str = option("keep", choice("keep", "zero"), "The final state of a row of length 0.")
    tag: tuple[str, ...] = option(("tnc",), joined(choice(*ORDERS), ":"), "The layout of src and dst, or SRC:DST.")
    wtag: str = option("ldgoi", choice("ldgoi", "ldigo"), "In w and r the input axis is innermost, or the cell axis.")
    trivial_strides: bool = option(True, BOOLEAN, "false leaves a gap of one element in the sequences and states.")
    chain: int = option(1, INTEGER, "That many networks, each with its own weights, handing on their state.")
    chunks: int = option(1, INTEGER, "That many calls, each on a slice of the sequence.")
    prop: str = option(
        "FWD_I",
        choice("FWD_I", "FWD_D", "BWD_DW", "TRAIN"),
        "Inference, the forward pass of training, its backward pass, or both in one call.",
    )
    grads: str = option("overwrite", choice("overwrite", "add"), "What happens to the gradients of the weights.")
    gdt: str | None = option(None, choice(*USUAL_FLOATS), "The type of the gradients, where it differs from --dt.")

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

    @property
    def backward(self) -> bool:
        """Whether it has a backward pass."""
        return self.prop in ("BWD_DW", "TRAIN")

    @cached_property
    def inference(self) -> Self:
        """The forward pass alone."""
        return self.replace(prop="FWD_I", grads="overwrite", gdt=None)

    @property
    def gradient_type(self) -> str:
        return self.gdt or self.dt

    @property
    def family(self) -> str:
        return "training" if self.backward else ""

    @property
    def opt_in_keys(self) -> tuple[str, ...]:
        return ("prop",) if self.backward else ()

    def is_reverse(self, direction: int) -> bool:
        return self.dir == "rev" or direction == 1

    def activations(self, direction: int) -> tuple[Activation, ...]:
        """A second direction without activations of its own has those of the first."""
        count = len(self.usual_act)
        return self.act[count * direction : count * (direction + 1)] or self.act

    @property
    @abstractmethod
    def gate_functions(self) -> tuple[Activation, ...]:
        """F, of each direction that has its own."""

    @property
    @abstractmethod
    def candidate_functions(self) -> tuple[Activation, ...]:
        """G, likewise."""

    @cached_property
    def has_bounded_state(self) -> bool:
        """Whether the state stays small whatever enters the gates."""
        fractions = all(gate.name in FRACTIONS for gate in self.gate_functions)
        return fractions and all(activation.name in BOUNDED for activation in self.act)

    @property
    def state_type(self) -> str:
        """The type of the state that lasts from step to step."""
        return self.dt

    @property
    def bias_rows(self) -> int:
        return len(self.gates)

    def input_width(self, layer: int) -> int:
        if layer == 0:
            return self.slc
        return self.dic * (self.directions if self.stack == "concat" else 1)

    @property
    def widest_input(self) -> int:
        return max(self.slc, self.input_width(self.l - 1))

    @property
    def trivial(self) -> bool:
        return self.t == 0 or self.mb == 0

    @property
    def rounds_evenly(self) -> bool:
        """A clip, or a norm of few cells, makes many values alike, and so their roundings."""
        is_varied = min(self.dhc, self.dic) >= 16 and not self.clip
        return self.dt != "f32" and self.act == self.usual_act and is_varied

    def evenly_rounded_part(self, output: str) -> Any:
        """Many elements of a gradient share the errors of a few gates. Only some channels of diff_src stand apart."""
        if output in self.out or not self.backward:
            return ...
        has_one_type = self.gradient_type == self.dt and self.state_type in (self.dt, "f32")
        channels = len(self.gates) * self.dhc // GATES_PER_FREE_CHANNEL if output == "diff_src" and has_one_type else 0
        return ..., slice(channels)

    def is_trivial_with(self, inputs: Mapping[str, Any]) -> bool:
        return self.trivial or ("lens" in inputs and not inputs["lens"].any())

    def products_per_cell(self) -> int:
        """Count the multiplications of one cell in one step of one row, over all layers."""
        return len(self.gates) * (self.slc + (self.l - 1) * self.input_width(1) + self.l * self.sic)

    @property
    def flops(self) -> int:
        """The backward pass has two products for each one of the forward pass."""
        passes = {"BWD_DW": 2, "TRAIN": 3}.get(self.prop, 1)
        return 2 * passes * self.chain * self.directions * self.t * self.mb * self.dhc * self.products_per_cell()

    @property
    def reference_bytes(self) -> int:
        """One layer's weights in float64, and the gates of all its steps with their bounds."""
        gate_width = len(self.gates) * self.dhc
        weights = gate_width * (self.widest_input + self.sic)
        forward = 24 * weights + 24 * self.t * self.mb * (gate_width + self.slc) + 2 * super().reference_bytes
        if not self.backward:
            return forward
        # A tape holds the weights, gates and slopes of every layer.
        return forward + self.l * self.directions * (32 * weights + 128 * self.t * self.mb * gate_width)

    def flops_on(self, inputs: Mapping[str, Any]) -> int:
        if "lens" not in inputs or not self.flops:
            return self.flops
        return self.flops // (self.t * self.mb) * int(inputs["lens"].sum())

    def descriptor(self) -> str:
        implied = {"slc": self.sic, "dhc": self.sic, "dic": self.dhc}
        return show_keyed({key: getattr(self, key) for key in SIZES if getattr(self, key) != implied.get(key)})

    def validate(self) -> None:
        one_way = self.directions == 1
        require(min(self.l, self.sic, self.slc, self.dhc, self.dic) >= 1, "only t and mb may be 0")
        require(min(self.t, self.mb) >= 0, "t and mb may not be negative")
        require(min(self.chain, self.chunks) >= 1, "--chain and --chunks must be at least 1")
        require(self.l * self.chain <= MAX_LAYERS, f"the limit is {MAX_LAYERS} layers, over all links of a chain")
        require(self.clip >= 0, "a clip may not be negative")
        require(self.out, "--out names no output")
        require(len(self.tag) <= 2, "--tag takes one layout, or SRC:DST")
        has_one_set = len(self.act) == len(self.usual_act)
        require(has_one_set or not one_way, f"{len(self.act)} activations need two directions")
        require("proj" in self.with_ or self.dic == self.dhc, "dic differs from dhc, which needs an LSTM's projection")
        if self.sic != self.dic:
            single_step = self.t == self.chain == 1 and "lens" not in self.with_
            require(single_step, "sic differs from dic, which needs t=1, no lens and no chain")
        if self.chunks > 1:
            require(one_way, "--chunks needs one direction")
            require(self.chunks <= self.t, f"{self.t} steps cannot be cut into {self.chunks} chunks")
        if self.backward:
            require(self.chain == self.chunks == 1, f"--prop={self.prop} takes no chain and no chunks")
        else:
            require(self.grads == "overwrite" and not self.gdt, "--grads and --gdt need --prop=BWD_DW or TRAIN")

    def validate_values(self, read: Callable[[str], Any]) -> None:
        if "lens" in self.with_:
            require(all(0 <= n <= self.t for n in read("lens").tolist()), f"each of lens must lie in 0..{self.t}")

    def weight_shapes(self, layer: int) -> dict[str, Dims]:
        """Give each kind of weight its shape in one direction."""
        return {
            "w": (len(self.gates), self.dhc, self.input_width(layer)),
            "r": (len(self.gates), self.dhc, self.sic),
            "b": (self.bias_rows, self.dhc),
        }

    def weights(self, layer: int) -> dict[str, TensorSpec]:
        """Describe one layer's weights, by their names without the layer's number."""
        shapes = self.weight_shapes(layer)
        specs = {}
        for kind in self.weight_names(0, layer):
            type = (self.cdt or self.dt) if kind == "b" else self.dt
            order = "adbc" if kind in ("w", "r") and self.wtag == "ldigo" else "abx"
            specs[kind] = TensorSpec(type, make_layout((self.directions, *shapes[kind]), order), "fixed")
        return specs

    def weight_names(self, link: int, layer: int) -> dict[str, str]:
        """Map each kind of weight to its tensor's name in one layer of one link."""
        present = [kind for kind, member in self.weight_kinds.items() if member is None or member in self.with_]
        return {kind: f"{link_prefix(link)}{kind}{layer}" for kind in present}

    def sequence_spec(self, dims: Dims, order: str, role: Role) -> TensorSpec:
        gap_axis = None if self.trivial_strides else "ab".index(order[0])
        axes = ("step", "row", "direction", "channel")
        return TensorSpec(self.dt, make_layout(dims, order, gap_axis=gap_axis), role, axes)

    def state_spec(self, width: int, type: str, role: Role) -> TensorSpec:
        gap_axis = None if self.trivial_strides else 2
        layout = make_layout((self.l, self.directions, self.mb, width), ORDERS[self.tag[0]][2], gap_axis=gap_axis)
        return TensorSpec(type, layout, role, ("layer", "direction", "row", "channel"))

    def optional_inputs(self) -> dict[str, TensorSpec]:
        """Describe the members of --with that are no weights, whether the problem has them or not."""
        return {
            "h0": self.state_spec(self.sic, self.dt, "input"),
            "lens": TensorSpec("s32", make_layout((self.mb,)), axes=("row",)),
        }

    def possible_outputs(self) -> dict[str, TensorSpec]:
        dst_dims = (self.t, self.mb, 1 if self.dir == "bisum" else self.directions, self.dic)
        return {
            "dst": self.sequence_spec(dst_dims, ORDERS[self.tag[-1]][1], "output"),
            "hn": self.state_spec(self.dic, self.dt, "output"),
        }

    def describe_tensors(self) -> dict[str, TensorSpec]:
        forward = self.forward_tensors()
        if not self.backward:
            return forward
        return with_gradients(forward, self.prop, self.gradient_type, adds=self.grads == "add")

    def forward_tensors(self) -> dict[str, TensorSpec]:
        tensors = {"src": self.sequence_spec((self.t, self.mb, self.slc), ORDERS[self.tag[0]][0], "input")}
        for link in range(self.chain):
            for layer in range(self.l):
                tensors |= {f"{link_prefix(link)}{kind}{layer}": spec for kind, spec in self.weights(layer).items()}
        inputs = self.optional_inputs()
        outputs = self.possible_outputs()
        tensors |= {name: inputs[name] for name in self.optional if name in inputs and name in self.with_}
        return tensors | {name: outputs[name] for name in self.out}


setattr(Recurrent, "with", property(lambda problem: problem.with_))  # every option is an attribute, a keyword too
