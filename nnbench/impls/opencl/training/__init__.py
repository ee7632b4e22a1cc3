"""The backward pass of the recurrent networks, and a whole step of training. docs/opencl-training.md tells how."""

from functools import partial

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import with_groups_that_fit
from nnbench.impls.opencl.recurrent import launch_layer
from nnbench.impls.opencl.recurrent.call import RecurrentCall
from nnbench.impls.opencl.recurrent.layer import add, new_sequence, stacked_layers, tensor_view
from nnbench.impls.opencl.training.backward import Backward
from nnbench.impls.opencl.training.layer import TrainedLayer, weight_tensors
from nnbench.impls.opencl.training.storing import Storer
from nnbench.tensors.tensor import Tensors


def launch_forward(p: Recurrent, call: RecurrentCall) -> tuple[list[TrainedLayer], list[str]]:
    """Returns the layers and the names of their routes. The backward pass needs each direction's h of every step."""
    src = tensor_view(call, "src", "time", "row", "channel")
    dst = tensor_view(call, "dst", "time", "row", "direction", "channel")
    out = dst if dst.buffer and p.dir != "bisum" else new_sequence(call, p)
    layers = [TrainedLayer(call, p, layer.index, layer.src, layer.dst) for layer in stacked_layers(call, p, src, out)]
    routes = [launch_layer(layer, layer.forward_target) for layer in layers]
    if dst.buffer and p.dir == "bisum":
        add(call, dst, out, out._replace(offset=out.direction), (p.t, p.mb, 1, p.dic))
    return layers, routes


def launch_empty_batch(p: Recurrent, call: RecurrentCall) -> None:
    storer = Storer(p, call)
    for layer in range(p.l):
        storer.store_zeros(layer)
    storer.launch()


def launch_passes(p: Recurrent, call: RecurrentCall) -> None:
    if not p.mb:
        launch_empty_batch(p, call)
        return
    layers, routes = launch_forward(p, call)
    forward = call.take_launches()
    routes += Backward(p, call).launch_all(layers)
    backward = call.take_launches()
    call.kernel = "+".join(dict.fromkeys(routes))
    # The packing runs first, but only now is it known what the routes have asked for.
    for layer in layers:
        layer.packer.launch()
    call.launches += forward
    if p.prop == "BWD_DW":
        call.upload()
        call.run()
        call.finish()
        call.take_launches()
    call.launches += backward


def training(problem: Recurrent, tensors: Tensors, device: ClDevice) -> ClCall:
    plan = partial(launch_passes, problem)
    return with_groups_that_fit(
        device, partial(RecurrentCall, tensors=tensors, plan=plan, pooled=weight_tensors(problem))
    )


lstm = gru = elman = training
