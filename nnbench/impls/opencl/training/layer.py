"""A layer in training: it packs its weights on the device, and has a tape."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.knobs import Values
from nnbench.impls.opencl.recurrent.cells import SUMS, WIDEST_TILE
from nnbench.impls.opencl.recurrent.layer import VIEW, Layer, View, padded, state_view
from nnbench.impls.opencl.recurrent.target import Target, target_for
from nnbench.impls.opencl.recurrent.vector import QUARTERS, vector_knobs
from nnbench.impls.opencl.training.packing import DevicePacker
from nnbench.impls.opencl.training.tape import Tape, tape_for
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import round_up
from nnbench.tensors.types import TYPES

SEQUENCE = np.dtype([("view", VIEW), ("reversed", "i4"), ("width", "i4")])
STRIP = 8  # lines, as in transposing.cl
RECORDING_REGISTERS = 12  # of a work-item, for the slopes and their address


class Sequence(NamedTuple):
    """As in sequence.cl."""

    view: View = View()
    reversed: int = 0
    width: int = 0

    @property
    def columns(self) -> int:
        """Those that it takes in the product for a weight's gradient."""
        return round_up(self.width, STRIP)

    @property
    def arguments(self) -> tuple[Any, Any]:
        return self.view.buffer, np.array((self.view.struct, self.reversed, self.width), SEQUENCE)[()]


class TapeArguments(NamedTuple):
    """TAPE_ARGUMENTS of tape.cl."""

    struct: Any
    records: cl.Buffer
    diff_h: cl.Buffer
    diff_c: cl.Buffer
    diff_sums: cl.Buffer
    row_lengths: cl.Buffer | None
    peepholes: cl.Buffer | None
    weight_scales: cl.Buffer


def weight_tensors(p: Recurrent) -> list[str]:
    return [name for layer in range(p.l) for name in p.weight_names(0, layer).values()]


def gpu_pitch(p: Recurrent) -> int:
    """Of the tape's planes, on a GPU's routes."""
    return round_up(p.dhc, SUMS * WIDEST_TILE)


@dataclass(frozen=True)
class TrainedLayer(Layer):
    @cached_property
    def packer(self) -> DevicePacker:
        return DevicePacker(self.call, weight_tensors(self.problem), self.index)

    # ---- Its routes

    @cached_property
    def product_target(self) -> Target | None:
        """That of the large products. None stands for the vector route."""
        return target_for(self)

    @cached_property
    def target(self) -> Target | None:
        """That of the recurrences. Only the vector route takes a norm, or a projection that clips or widens."""
        p = self.problem
        has_plain_h = p.sic == p.dic <= p.dhc and not (self.projects and self.cell.proj_clip)
        return self.product_target if has_plain_h and "ln" not in p.with_ else None

    @property
    def forward_target(self) -> Target | None:
        """A projected f32 h is not split, since its bound would depend on the weights."""
        target = self.target
        if target is None:
            return None
        product = "fma" if self.projects and self.problem.dt == "f32" else target.product
        return target._replace(product=product, registers=target.registers - RECORDING_REGISTERS)

    @cached_property
    def vector_knobs(self) -> Values:
        knobs = vector_knobs(self.problem, self.call.device)
        return knobs | {"GROUP": fitted_group(self.call.device, knobs["GROUP"])}

    @property
    def block(self) -> int:
        """Of the vector route."""
        return self.vector_knobs["WIDTH"] * self.vector_knobs["GROUP"]

    # ---- Its tape

    @cached_property
    def tape(self) -> Tape:
        p = self.problem
        if self.target:
            return tape_for(p, gpu_pitch(p), gpu_pitch(p))
        return tape_for(p, round_up(p.dhc, self.block), round_up(max(p.sic, p.dic), QUARTERS * self.block))

    @property
    def diff_type(self) -> str:
        """That of diff_sums."""
        return self.problem.dt if self.target else "f32"

    @property
    def tape_defines(self) -> Values:
        return {"TRAINS": 1, "RECORDS": 1} | ({"SLOPES": self.tape.slopes} if self.target else {})

    @cached_property
    def tape_arguments(self) -> TapeArguments:
        p = self.problem
        tape = self.tape
        rows = p.directions * p.mb
        return TapeArguments(
            struct=tape.struct,
            records=self.call.scratch(4 * p.t * rows * tape.record_size),
            diff_h=self.call.scratch(4 * (p.t + 1) * rows * tape.h_pitch),
            diff_c=self.call.scratch(4 * rows * tape.pitch),
            diff_sums=self.call.scratch(TYPES[self.diff_type].size * p.t * rows * tape.diff_size),
            row_lengths=self.call.buffers.get("lens"),
            peepholes=self.vectors("peep", tape.pitch),
            weight_scales=self.packer.weight_scales,
        )

    # ---- What the backward pass reads

    @cached_property
    def backward_struct(self) -> Any:
        """The structure Layer, with the gradients of hn and cn in their place."""
        stand_ins = {"hn": state_view(self.call, "diff_hn")}
        layer = Layer(self.call, self.problem, self.index, self.src, self.dst, stand_ins)
        return layer.struct(self.tape.pitch, self.state("diff_cn"))

    @property
    def reversed_bits(self) -> int:
        return sum(self.problem.is_reverse(direction) << direction for direction in range(self.problem.directions))

    def as_output(self, view: View) -> Sequence:
        """A tensor that is laid out in time as the layer's output is."""
        is_by_step = self.is_last and self.problem.rev_out == "step"
        return Sequence(view, self.reversed_bits if is_by_step else 0, self.problem.dic)

    def by_step(self, buffer: cl.Buffer, type: str, row_size: int, width: int, first: int = 0) -> Sequence:
        """That many channels from `first` on, in a buffer that goes by direction, step and row."""
        step = self.problem.mb * row_size
        view = View(buffer, type, first, time=step, row=row_size, direction=self.problem.t * step)
        return Sequence(view, self.reversed_bits, width)

    def recorded(self, plane: int) -> Sequence:
        tape = self.tape
        return self.by_step(self.tape_arguments.records, "f32", tape.record_size, tape.channels, plane * tape.pitch)

    def diff_sums(self, planes: int, first: int = 0) -> Sequence:
        tape = self.tape
        buffer = self.tape_arguments.diff_sums
        return self.by_step(buffer, self.diff_type, tape.diff_size, planes * tape.pitch, first * tape.pitch)

    def diff_h(self, first_step: int = 0) -> Sequence:
        sequence = self.by_step(self.tape_arguments.diff_h, "f32", self.tape.h_pitch, self.problem.dic)
        view = sequence.view
        view = view._replace(offset=(first_step + 1) * view.time, direction=view.direction + view.time)
        return sequence._replace(view=view)

    def transposed(self, name: str, gates: list[int]) -> Array:
        """These gates of W or R as [direction, input, k], where k goes through that many planes of the tape."""
        weights = self.weights(name)[:, gates]
        directions, _, _, inputs = weights.shape
        return padded(weights, self.tape.pitch, inputs).reshape(directions, -1, inputs).swapaxes(1, 2)
