"""Launches the kernels of encode.cl."""

from pathlib import Path
from typing import NamedTuple

import pyopencl as cl

from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import Defines
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.int8.scheme import Scheme
from nnbench.impls.opencl.recurrent.layer import LayerArguments, View
from nnbench.impls.opencl.recurrent.operands import Format

FOLDER = Path(__file__).parent
ALL_TIMES = -1
VECTOR_WIDTH = 16  # that codes.cl takes
TILED_WIDTH = 8  # that preparing.cl stores
TILED_GROUP = 64
TILED_GROUPS_PER_UNIT = 8
FEW_ROWS = 8  # up to these, each group measures them all sooner than another launch would start
REACH_BYTES = 8


class Source(NamedTuple):
    """The values of a product's operand: `feeds` matrices, from number `first_matrix` of the buffer on."""

    buffer: cl.Buffer
    first_matrix: int
    pitch: int
    width: int
    feeds: int
    rows: int


class Encoder:
    """`format` is that of the tiles, and None for the vector route."""

    def __init__(self, call: ClCall, scheme: Scheme, format: Format | None) -> None:
        device = call.device
        self.call = call
        self.scheme = scheme
        self.group = fitted_group(device, TILED_GROUP) if format else 1
        self.most_groups = device.compute_units * (TILED_GROUPS_PER_UNIT if format else 1)
        self.reaches = call.scratch(2 * self.most_groups * REACH_BYTES)
        form: Defines = {"TILED": False, "T": "f32", "WIDTH": VECTOR_WIDTH}
        if format:
            form = {"TILED": True, "T": format.type, "WIDTH": TILED_WIDTH, "FMA": format.is_fma}
        self.program = device.program(FOLDER / "encode.cl", {**form, "GROUP": self.group})

    def launch(self, name: str, groups: tuple[int, int], *arguments: object) -> None:
        self.call.launch(self.program, name, (groups[0] * self.group, groups[1]), (self.group, 1), *arguments)

    def encode(self, layer: LayerArguments, source: Source, step: int, *codes: object) -> None:
        """`codes` are the kernel's last arguments, which tell where they go."""
        groups = min(source.rows, self.most_groups), source.feeds
        matrices = source.buffer, source.first_matrix, source.pitch, source.width
        arguments = layer.struct, layer.lens, self.scheme.struct, *matrices, step
        reaches = self.reaches if self.scheme.is_dynamic and source.rows > FEW_ROWS else None
        if reaches:
            self.launch("measure", groups, *arguments, reaches)
        self.launch("encode", groups, *arguments, reaches, *codes)

    def convert(self, out: View, source: View, dims: tuple[int, int, int, int], sums: bool = False) -> None:
        """`dims` are the times, rows, directions and channels of `out`."""
        times, rows, directions, channels = dims
        views = out.buffer, out.struct, source.buffer, source.struct
        arguments = self.scheme.struct, *views, int(sums), self.call.buffers.get("lens"), rows, directions, channels
        self.launch("convert", (times * rows * directions, 1), *arguments)
