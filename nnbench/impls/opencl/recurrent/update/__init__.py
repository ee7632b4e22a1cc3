"""Launches update.cl, the cell update apart from any product."""

import numpy as np
import pyopencl as cl

from nnbench.impls.opencl.device import Defines
from nnbench.impls.opencl.groups import fitted_group
from nnbench.impls.opencl.recurrent.layer import FOLDER, Layer, LayerArguments, View, tensor_view
from nnbench.impls.opencl.recurrent.plan import WARP
from nnbench.impls.opencl.recurrent.workspace import OperandLayout
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div, next_power_of_two

ELEMENTWISE_GROUP = 256
WIDEST_GROUP = 1024


def group_for(layer: Layer, widest: int) -> int:
    """A power of two, and no more work-items than a row has cells for."""
    enough = next_power_of_two(layer.problem.dhc)
    return fitted_group(layer.call.device, max(WARP, min(enough, widest)))


def program_for(layer: Layer, operand_defines: Defines, items: int, normalises: bool) -> cl.Program:
    device = layer.call.device
    own = {"ITEMS": items, "NORMALISES": normalises, "SUB_GROUPS": device.sub_groups}
    return device.program(FOLDER / "update/update.cl", {**operand_defines, **layer.cell.defines, **own})


def gate_order(gates: str) -> Array:
    """Where i, f, z and o are, as an int4."""
    return np.array([gates.index(gate) for gate in "ifzo"], np.int32)


class NormalisingUpdate:
    """Layer norm and the cell update of one step at a time, from the sums that a recurrence leaves in `gates`."""

    def __init__(self, layer: Layer, arguments: LayerArguments, pitch: int, operand_defines: Defines) -> None:
        p = layer.problem
        self.layer = layer
        buffer = layer.call.scratch(4 * p.directions * p.mb * 4 * pitch)
        self.gates = View(buffer, time=1, row=4 * pitch, direction=p.mb * 4 * pitch, channel=4)
        self.items = group_for(layer, WIDEST_GROUP)
        self.program = program_for(layer, operand_defines, self.items, normalises=True)
        gates = buffer, self.gates.struct, gate_order("ifzo")
        self.arguments = *arguments, layer.state("c0").buffer, *gates, layer.vectors("ln", pitch)

    def launch(self, step: int, workspace: cl.Buffer, out: OperandLayout, out_scale: np.float32) -> None:
        p = self.layer.problem
        items = p.mb * self.items, 1, p.directions
        arguments = *self.arguments, step, workspace, out.struct, out_scale
        self.layer.call.launch(self.program, "update", items, (self.items, 1, 1), *arguments)


def launch_elementwise_part(layer: Layer) -> None:
    """--part=elt, with a work-item for each cell."""
    p = layer.problem
    group = group_for(layer, ELEMENTWISE_GROUP)
    program = program_for(layer, {"T": p.dt, "FMA": True, "CHUNK_ROWS": 1}, group, normalises=False)
    gates = tensor_view(layer.call, "gates", "row", "time", "channel")
    inputs = layer.state("c0").buffer, gates.buffer, gates.struct, gate_order(p.gates)
    gain = workspace = None
    arguments = *layer.arguments(p.dhc, p.dic), *inputs, gain, 0, workspace, OperandLayout().struct, 1.0
    layer.call.launch(program, "update", (p.mb * group, ceil_div(p.dhc, group), 1), (group, 1, 1), *arguments)
