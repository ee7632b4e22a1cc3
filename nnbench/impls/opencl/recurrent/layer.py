"""One layer as the kernels see it: the structures of layer.cl, and its weights in a plain order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from nnbench.drivers.recurrent.activations import PARAMETERS
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.errors import Unsupported
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.knobs import Facts, Values
from nnbench.impls.opencl.recurrent.call import RecurrentCall
from nnbench.impls.opencl.recurrent.cells import Cell, cell_of
from nnbench.impls.opencl.recurrent.packer import Packer
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import TYPES

FOLDER = Path(__file__).parent
VIEW_TYPES = ("f32", "f16", "bf16", "u8", "s8")  # only int8/convert.cl takes the last two
COUPLINGS = ("none", "cifg", "onnx", "cldnn")
VIEW = np.dtype([("offset", "u8"), ("type", "u4"), ("strides", "u4", 4), ("padding", "u4")])
ACTIVATION = np.dtype("i4, f4, f4")
LAYER = np.dtype(
    [("views", VIEW, 6), ("sizes", "i4", 13), ("padding", "i4"), ("clips", "f4", 4), ("acts", ACTIVATION, 6)]
)


def padded(values: Array, *sizes: int) -> Array:
    """Adds zeros after the last axes, up to these sizes."""
    shape = (*values.shape[: -len(sizes)], *sizes)
    if shape == values.shape:
        return values
    result = np.zeros(shape, values.dtype)
    result[tuple(map(slice, values.shape))] = values
    return result


class View(NamedTuple):
    """A buffer by time, row, direction and channel, with strides in elements. Without a buffer it is absent."""

    buffer: cl.Buffer | None = None
    type: str = "f32"
    offset: int = 0
    time: int = 0
    row: int = 0
    direction: int = 0
    channel: int = 1

    @property
    def struct(self) -> Any:
        strides = self.time, self.row, self.direction, self.channel
        if max(strides) >= 1 << 32:
            raise Unsupported("a stride of 2^32 elements or more")
        return np.array((self.offset, VIEW_TYPES.index(self.type), strides, 0), VIEW)[()]


class LayerArguments(NamedTuple):
    """LAYER_ARGUMENTS of layer.cl."""

    struct: Any
    lens: cl.Buffer | None
    bias: cl.Buffer | None
    peep: cl.Buffer | None
    proj_bias: cl.Buffer | None
    attention: cl.Buffer | None
    cells: cl.Buffer
    dst: cl.Buffer | None
    hn: cl.Buffer | None
    cn: cl.Buffer | None
    scratch: cl.Buffer | None


def tensor_view(call: ClCall, name: str, *axes: str) -> View:
    """`axes` names the view's axis for each of the tensor's."""
    if name not in call.tensors:
        return View()
    tensor = call.tensors[name]
    strides = {axes[term.axis]: term.stride for term in tensor.layout.terms}
    return View(call.buffers[name], tensor.type, tensor.layout.offset)._replace(**strides)  # type: ignore[arg-type]


def state_view(call: ClCall, name: str) -> View:
    """The layers stand on the axis of time."""
    return tensor_view(call, name, "time", "direction", "row", "channel")


def new_sequence(call: ClCall, p: Recurrent) -> View:
    """Makes room for one layer's output."""
    row = p.directions * p.dic
    buffer = call.scratch(p.t * p.mb * row * TYPES[p.dt].size)
    return View(buffer, p.dt, time=p.mb * row, row=row, direction=p.dic)


def add(call: ClCall, out: View, a: View, b: View, dims: tuple[int, int, int, int]) -> None:
    group = fitted_group(call.device, call.device.knobs("lstm_vector")["GROUP"])
    views = (part for view in (out, a, b) for part in (view.buffer, view.struct))
    items = dims[0] * dims[1] * dims[2] * group
    call.launch(call.device.program(FOLDER / "add.cl", {}), "add", (items,), (group,), *views, *dims[1:])


@dataclass(frozen=True)
class Layer:
    call: RecurrentCall
    problem: Recurrent
    index: int
    src: View
    dst: View
    stand_ins: Mapping[str, View] = field(default_factory=dict)  # for whole tensors of states, by their names

    @cached_property
    def cell(self) -> Cell:
        return cell_of(self.problem)

    @cached_property
    def packer(self) -> Packer:
        return Packer(self.call)

    @property
    def tape_defines(self) -> Values:
        """These and the next are for training."""
        return {}

    @property
    def tape_arguments(self) -> tuple[Any, ...]:
        return ()

    @property
    def inputs(self) -> int:
        return self.problem.input_width(self.index)

    @property
    def feeds(self) -> int:
        """2 if each direction has an input of its own."""
        return self.problem.directions if self.src.direction else 1

    @property
    def projects(self) -> bool:
        return "proj" in self.problem.with_

    @property
    def is_last(self) -> bool:
        return self.index == self.problem.l - 1

    @property
    def facts(self) -> Facts:
        """What the rules of the knobs may depend on."""
        return {"type": self.problem.dt, "batch": self.problem.mb, "cells": self.cell.count}

    def state(self, name: str) -> View:
        """This layer's part of h0, c0, hn or cn."""
        layers = self.stand_ins.get(name) or state_view(self.call, name)
        return layers._replace(offset=layers.offset + self.index * layers.time, time=0)

    @property
    def sources(self) -> tuple[cl.Buffer | None, ...]:
        return self.src.buffer, self.state("h0").buffer, self.state(self.cell.first_c).buffer

    def has(self, name: str) -> bool:
        return f"{name}{self.index}" in self.call.tensors

    def weights(self, name: str) -> Array:
        values = self.packer.read(f"{name}{self.index}")
        return self.in_gate_order(values) if name in ("w", "r", "b", "ln") else values

    def in_gate_order(self, values: Array) -> Array:
        """Puts the gates of [direction, gate, ...] in the formula's order. A further row of the bias stays last."""
        p = self.problem
        if p.gates == p.gate_names:
            return values
        return values[:, [*map(p.gates.index, p.gate_names), *range(len(p.gates), values.shape[1])]]

    def sum_weights(self, name: str) -> Array:
        """Those of the four sums that the GPU's recurrences compute for each cell."""
        return self.cell.as_sums(name, self.weights(name))

    def vectors(self, name: str, pitch: int, zero_rows: int = 0) -> cl.Buffer | None:
        """Weights with one value for each cell or output, as padded rows of f32. Absent, they are zeros or null."""
        if self.has(name):
            return self.packer.buffer(padded(self.packer.widened(self.weights(name)), pitch))
        if not zero_rows:
            return None
        return self.call.constant(np.zeros((self.problem.directions, zero_rows, pitch), np.float32))

    def struct(self, pitch: int, cn: View) -> Any:
        p = self.problem
        cell = self.cell
        views = self.src, self.state("h0"), self.state(self.cell.first_c), self.dst, self.state("hn"), cn
        sizes = p.t, p.mb, p.directions, self.feeds, self.inputs, p.sic, cell.count, p.dic, pitch
        reversed_bits = sum(p.is_reverse(direction) << direction for direction in range(p.directions))
        by_step = self.is_last and p.rev_out == "step"
        options = reversed_bits, by_step, p.empty_state == "zero", COUPLINGS.index(cell.couple)
        output_gate_clip = p.clip if "o" in cell.clip_gates else 0
        clips = [clip or np.inf for clip in (p.clip, output_gate_clip, cell.cell_clip, cell.proj_clip)]
        activations = (*cell.activations(0), *cell.activations(1))
        acts = [(list(PARAMETERS).index(act.name), act.alpha, act.beta) for act in activations]
        return np.array(([view.struct for view in views], sizes + options, 0, clips, acts), LAYER)[()]

    def arguments(self, pitch: int, output_pitch: int) -> LayerArguments:
        """For rows of cells and of projected outputs that are padded to these lengths."""
        p = self.problem
        buffers = self.call.buffers
        return LayerArguments(
            struct=self.struct(pitch, self.state("cn")),
            lens=buffers.get("lens"),
            bias=self.vectors("b", max(pitch, p.dhc), zero_rows=p.bias_rows),  # four channels may pose as a cell
            peep=self.vectors("peep", pitch),
            proj_bias=self.vectors("projb", output_pitch, zero_rows=int(self.projects)),
            attention=buffers.get("attention"),
            cells=self.call.scratch(4 * self.cell.rounds * p.directions * p.mb * pitch),
            dst=self.dst.buffer,
            hn=self.state("hn").buffer,
            cn=buffers.get("cn"),
            scratch=buffers.get("scratch") if self.is_last else None,
        )


def stacked_layers(call: RecurrentCall, p: Recurrent, src: View, dst: View, **stand_ins: View) -> Iterator[Layer]:
    """Each layer reads the sequence of the one below it."""
    for index in range(p.l):
        out = new_sequence(call, p) if index < p.l - 1 else dst
        yield Layer(call, p, index, src, out, stand_ins)
        src = out if p.stack == "split" else out._replace(direction=0)
