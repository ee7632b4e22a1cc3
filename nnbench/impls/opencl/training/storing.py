"""Writes the gradients of the weights and of the initial states to their tensors. See `store` in tensors.cl."""

from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.recurrent.call import RecurrentCall
from nnbench.impls.opencl.recurrent.layer import VIEW, View, state_view, tensor_view
from nnbench.impls.opencl.training.packing import FOLDER
from nnbench.impls.opencl.training.slots import Job, launch_jobs, moving_group
from nnbench.tensors.spec import diff

STORING = np.dtype([("views", VIEW, 3), ("gates", "i4", 4), ("sizes", "i4", 4)])
SKIPPED = -1  # for a gate
UNSCALED = View()
# The gates stand on the axis of time.
WEIGHT_AXES = {
    "w": ("direction", "time", "row", "channel"),
    "r": ("direction", "time", "row", "channel"),
    "proj": ("direction", "row", "channel"),
    "projb": ("direction", "channel"),
}
VECTOR_AXES = ("direction", "time", "channel")
IN_GATE_ORDER = ("w", "r", "b", "ln")


def tensors_program(call: RecurrentCall) -> cl.Program:
    return call.device.program(FOLDER / "tensors.cl", {})


class Storer:
    """Gathers the jobs of all layers, so that nothing is added to a gradient before every recurrence has succeeded."""

    def __init__(self, problem: Recurrent, call: RecurrentCall) -> None:
        self.problem = problem
        self.call = call
        self.jobs: list[Job] = []

    def store(
        self,
        sums: View,
        to: View,
        sizes: dict[str, int],
        gates: Sequence[int] = (0,),
        scales: View = UNSCALED,
        adds: bool = False,
    ) -> None:
        """`sizes` has those of the axes that the tensor has."""
        rows = sizes.get("row", 1)
        views = [sums.struct, to.struct, scales.struct]
        struct = np.array((views, np.resize(gates, 4), (len(gates), rows, sizes["channel"], adds)), STORING)
        groups = sizes.get("direction", 1) * len(gates) * rows
        self.jobs.append(Job(groups, struct, (sums.buffer, scales.buffer, to.buffer)))

    def store_weight(self, kind: str, layer: int, sums: View, gates: Sequence[int], scales: View = UNSCALED) -> None:
        """`gates` has the sums' gate for each of the formula's. Nothing happens if the problem lacks the weight."""
        p = self.problem
        name = diff(f"{kind}{layer}")
        if name not in self.call.tensors:
            return
        if kind in IN_GATE_ORDER:
            gates = [*(gates[p.gate_names.index(gate)] for gate in p.gates), *gates[len(p.gates) :]]
        axes = WEIGHT_AXES.get(kind, VECTOR_AXES)
        sizes = dict(zip(axes, self.call.tensors[name].dims, strict=True))
        self.store(sums, tensor_view(self.call, name, *axes), sizes, gates, scales, adds=p.grads == "add")

    def store_zeros(self, layer: int) -> None:
        """For all of a layer's weights."""
        for kind, spec in self.problem.weights(layer).items():
            gate_count = spec.dims[1] if "time" in WEIGHT_AXES.get(kind, VECTOR_AXES) else 1
            self.store_weight(kind, layer, View(), [0] * gate_count)

    def store_state(self, name: str, layer: int, sums: View) -> None:
        if diff(name) not in self.call.tensors:
            return
        layers = state_view(self.call, diff(name))
        _, directions, rows, channels = self.call.tensors[name].dims
        to = layers._replace(offset=layers.offset + layer * layers.time)
        self.store(sums, to, {"direction": directions, "row": rows, "channel": channels})

    def launch(self) -> None:
        call = self.call
        gave_up = call.gave_up if call.may_give_up else None
        launch_jobs(call, tensors_program(call), "store", moving_group(call, "ROW_GROUP"), self.jobs, gave_up)
