"""Recurrent networks, layer by layer. docs/opencl-lstm.md tells how it works."""

from functools import partial

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import with_groups_that_fit
from nnbench.impls.opencl.recurrent.call import RecurrentCall
from nnbench.impls.opencl.recurrent.cells import cell_of
from nnbench.impls.opencl.recurrent.layer import Layer, add, new_sequence, stacked_layers, tensor_view
from nnbench.impls.opencl.recurrent.planner import ROUTES, choose_plans
from nnbench.impls.opencl.recurrent.target import Target, target_for
from nnbench.impls.opencl.recurrent.update import launch_elementwise_part
from nnbench.impls.opencl.recurrent.vector import VectorLayer
from nnbench.tensors.tensor import Tensors


def launch_layer(layer: Layer, target: Target | None) -> str:
    """Returns the name of the route."""
    if target is None:
        VectorLayer(layer).launch_all()
        return VectorLayer.name
    if layer.cell.part == "elt":
        launch_elementwise_part(layer)
        return "update"
    plan, input_plan = choose_plans(layer, target)
    ROUTES[plan.kernel].recurrence(layer, target, plan, input_plan).launch_all()
    return plan.name


def launch_layers(problem: Recurrent, call: RecurrentCall) -> None:
    stores_gates = cell_of(problem).part == "gemm"  # they leave in the stored order
    p = problem.replace(gates=problem.gate_names) if stores_gates else problem
    if not p.mb:
        return
    src = tensor_view(call, "src", "time", "row", "channel")
    dst = tensor_view(call, "dst", "time", "row", "direction", "channel")
    is_summed = p.dir == "bisum" and "dst" in p.out
    out = new_sequence(call, p) if is_summed else dst
    routes = [launch_layer(layer, target_for(layer)) for layer in stacked_layers(call, p, src, out)]
    if is_summed:
        add(call, dst, out, out._replace(offset=out.direction), (p.t, p.mb, 1, p.dic))
    call.kernel = "+".join(dict.fromkeys(routes))


def recurrent(problem: Recurrent, tensors: Tensors, device: ClDevice) -> ClCall:
    return with_groups_that_fit(device, partial(RecurrentCall, tensors=tensors, plan=partial(launch_layers, problem)))


lstm = gru = elman = recurrent
