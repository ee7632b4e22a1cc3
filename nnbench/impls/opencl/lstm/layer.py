"""One layer as the kernels see it: the structures of layer.cl, and its weights in a plain order."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyopencl as cl

from nnbench.drivers.lstm.activations import PARAMETERS
from nnbench.drivers.lstm.problem import Lstm
from nnbench.errors import Unsupported
from nnbench.impls.opencl.call import ClCall
from nnbench.tensors.arrays import Array
from nnbench.tensors.types import FLOATS, TYPES

FOLDER = Path(__file__).parent
HOPPER = 90  # its compute capability
COUPLINGS = ("none", "cifg", "onnx", "cldnn")
VIEW = np.dtype([("offset", "u8"), ("type", "u4"), ("strides", "u4", 4)], align=True)
ACTIVATION = np.dtype("i4, f4, f4")
LAYER = np.dtype([("views", VIEW, 6), ("sizes", "i4", 14), ("clips", "f4", 4), ("acts", ACTIVATION, 6)], align=True)


def padded(values: Array, *sizes: int) -> Array:
    """With zeros after the last axes, up to these sizes."""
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

    def from_row(self, first: int) -> "View":
        return self._replace(offset=self.offset + first * self.row)

    @property
    def struct(self) -> Any:
        if max(strides := self[3:]) >= 1 << 32:
            raise Unsupported("a stride of 2^32 elements or more")
        return np.array((self.offset, FLOATS.index(self.type), strides), VIEW)[()]


def tensor_view(call: ClCall, name: str, *axes: str) -> View:
    if name not in call.tensors:
        return View()
    tensor = call.tensors[name]
    strides = {axes[term.axis]: term.stride for term in tensor.layout.terms}
    return View(call.buffers[name], tensor.type, tensor.layout.offset)._replace(**strides)  # type: ignore[arg-type]


def new_sequence(call: ClCall, p: Lstm) -> View:
    """Room for one layer's output."""
    row = p.directions * p.dic
    return View(call.scratch(p.t * p.mb * row * TYPES[p.dt].size), p.dt, 0, p.mb * row, row, p.dic)


def add(call: ClCall, out: View, a: View, b: View, dims: tuple[int, int, int, int]) -> None:
    group = call.device.knobs("lstm_vector")["GROUP"]
    views = (part for view in (out, a, b) for part in (view.buffer, view.struct))
    items = dims[0] * dims[1] * dims[2] * group
    call.launch(call.device.program(FOLDER / "add.cl", {}), "add", (items,), (group,), *views, *dims[1:])


@dataclass(frozen=True)
class Layer:
    call: ClCall
    problem: Lstm
    index: int
    src: View
    dst: View
    first_row: int = 0  # of the call's batch, where `problem` is only a part of it

    @property
    def inputs(self) -> int:
        return self.problem.input_width(self.index)

    @property
    def feeds(self) -> int:
        return self.problem.directions if self.src.direction else 1

    @property
    def projects(self) -> bool:
        return "proj" in self.problem.with_

    def rows(self, first: int, end: int) -> Self:
        problem, src, dst = self.problem.replace(mb=end - first), self.src.from_row(first), self.dst.from_row(first)
        return replace(self, problem=problem, src=src, dst=dst, first_row=self.first_row + first)

    def state(self, name: str) -> View:
        layers = tensor_view(self.call, name, "time", "direction", "row", "channel")
        return layers._replace(offset=layers.offset + self.index * layers.time, time=0).from_row(self.first_row)

    @property
    def sources(self) -> tuple[cl.Buffer | None, ...]:
        return self.src.buffer, self.state("h0").buffer, self.state("c0").buffer

    def weights(self, name: str) -> Array:
        """With the gates in the order i, f, z, o."""
        values, gates = self.call.tensors[f"{name}{self.index}"].by_terms(), self.problem.gates
        if name in ("w", "r", "b", "ln") and gates != "ifzo":
            return values[:, [gates.index(gate) for gate in "ifzo"]]
        return values

    def vectors(self, name: str, pitch: int, zero_rows: int = 0) -> cl.Buffer | None:
        """Weights with one value for each cell or output, as padded rows of f32. Absent, they are zeros or null."""
        if f"{name}{self.index}" in self.call.tensors:
            return self.call.constant(padded(self.weights(name).astype(np.float32), pitch))
        zeros = np.zeros((self.problem.directions, zero_rows, pitch), np.float32)
        return self.call.constant(zeros) if zero_rows else None

    def struct(self, pitch: int) -> Any:
        p, last = self.problem, self.index == self.problem.l - 1
        views = self.src, self.state("h0"), self.state("c0"), self.dst, self.state("hn"), self.state("cn")
        sizes = p.t, p.mb, self.first_row, p.directions, self.feeds, self.inputs, p.sic, p.dhc, p.dic, pitch
        reverse = sum(p.is_reverse(direction) << direction for direction in range(p.directions))
        options = reverse, last and p.rev_out == "step", p.empty_state == "zero", COUPLINGS.index(p.couple)
        clips = [clip or np.inf for clip in (p.clip, p.clip * ("o" in p.clip_gates), p.cell_clip, p.proj_clip)]
        acts = [(list(PARAMETERS).index(a.name), a.alpha, a.beta) for d in (0, 1) for a in p.activations(d)]
        return np.array(([view.struct for view in views], sizes + options, clips, acts), LAYER)[()]

    def arguments(self, pitch: int, output_pitch: int) -> tuple[Any, ...]:
        """LAYER_ARGUMENTS, for rows of cells and of projected outputs that are padded to these lengths."""
        p, call = self.problem, self.call
        return (
            self.struct(pitch),
            call.buffers.get("lens"),
            self.vectors("b", pitch, zero_rows=4),
            self.vectors("peep", pitch),
            self.vectors("projb", output_pitch, zero_rows=int(self.projects)),
            call.scratch(4 * p.directions * p.mb * pitch),
            self.dst.buffer,
            call.buffers.get("hn"),
            call.buffers.get("cn"),
            call.buffers.get("scratch") if self.index == p.l - 1 else None,
        )
