"""The backward pass on the vector route: the launches of vector.cl."""

import pyopencl as cl

from nnbench.impls.opencl.recurrent.layer import padded
from nnbench.impls.opencl.recurrent.vector import QUARTERS, as_panels, sharing_groups
from nnbench.impls.opencl.training.layer import TrainedLayer
from nnbench.impls.opencl.training.packing import FOLDER
from nnbench.impls.opencl.training.tape import Step
from nnbench.tensors.arrays import Array
from nnbench.tensors.layout import ceil_div, round_up

PRODUCT, OPEN, INNER_PRODUCT, UPDATE, OUTPUT_NORM, OTHER_NORMS, PHASES = range(7)  # of a step


class VectorKernels:
    """What the recurrence and the large products share."""

    def __init__(self, layer: TrainedLayer) -> None:
        self.layer = layer
        self.call = layer.call
        self.problem = layer.problem
        self.knobs = layer.vector_knobs
        self.panel = QUARTERS * layer.block
        defines = {name: self.knobs[name] for name in ("GROUP", "WIDTH", "ROWS", "GATES")}
        self.program = self.call.device.program(FOLDER / "vector.cl", defines)

    def launch(self, name: str, groups: tuple[int, int, int], *arguments: object) -> None:
        group = self.knobs["GROUP"]
        self.call.launch(self.program, name, (groups[0] * group, *groups[1:]), (group, 1, 1), *arguments)

    def packed(self, matrix: Array, columns: int) -> cl.Buffer:
        """From [direction, column, k]."""
        packer = self.layer.packer
        whole = padded(packer.widened(matrix), columns, matrix.shape[2])
        return packer.buffer(as_panels(whole[:, None], self.layer.block))


class VectorRecurrence(VectorKernels):
    def __init__(self, layer: TrainedLayer) -> None:
        super().__init__(layer)
        p = self.problem
        tape = layer.tape
        gates = list(range(len(p.gates)))
        inner = layer.weights("proj").swapaxes(1, 2) if layer.projects else None
        if tape.kind == Step.TWO_ROUND_GRU:
            inner = layer.transposed("r", [gates.pop()])
        r = layer.transposed("r", gates)
        self.has_inner_product = inner is not None
        self.inner_pitch = round_up(p.dhc, self.panel)
        rows = p.directions * p.mb
        self.arguments = (
            *layer.tape_arguments,
            layer.vectors("ln", tape.pitch),
            self.packed(r, tape.h_pitch),
            tape.gates.r[0] * tape.pitch,
            r.shape[2],
            self.call.scratch(4 * rows * tape.h_pitch),
            None if inner is None else self.packed(inner, self.inner_pitch),
            0 if inner is None else inner.shape[2],
            self.call.scratch(4 * rows * self.inner_pitch),
            self.inner_pitch,
        )

    def launch_phases(self, first: int, end: int, shares_cells: bool) -> None:
        spans = max(self.layer.tape.h_pitch, self.inner_pitch) // self.panel if shares_cells else 1
        row_shares = ceil_div(self.problem.mb, self.knobs["ROWS"] if shares_cells else 1)
        groups = sharing_groups(self.layer, self.knobs, spans, row_shares)
        self.launch("recur_backward", groups, *self.arguments, first, end)

    def launch_step(self, first: int) -> None:
        """A launch ends where a group needs the channels of others."""
        p = self.problem
        normalises = self.layer.has("ln")
        shared_end = UPDATE if normalises else PHASES
        start = PRODUCT
        if self.has_inner_product or p.sic != p.dhc:
            self.launch_phases(first + PRODUCT, first + INNER_PRODUCT, shares_cells=True)
            start = INNER_PRODUCT
        self.launch_phases(first + start, first + shared_end, shares_cells=True)
        if normalises:
            self.launch_phases(first + UPDATE, first + PHASES, shares_cells=False)

    def launch_all(self) -> None:
        """After all steps, one more product gives the gradient of h0."""
        steps_end = self.problem.t * PHASES
        if not self.knobs["STEPWISE"]:
            self.launch_phases(0, steps_end + INNER_PRODUCT, shares_cells=False)
            return
        for first in range(0, steps_end, PHASES):
            self.launch_step(first)
        self.launch_phases(steps_end, steps_end + INNER_PRODUCT, shares_cells=True)
