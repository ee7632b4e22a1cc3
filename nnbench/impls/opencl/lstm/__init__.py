"""The LSTM, layer by layer. docs/opencl-lstm.md tells how it works."""

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.lstm.layer import Layer, add, new_sequence, tensor_view
from nnbench.impls.opencl.lstm.plans import has_few_places
from nnbench.impls.opencl.lstm.recurrences import RECURRENCES
from nnbench.impls.opencl.lstm.tensor import WaitingCall, choose_plan
from nnbench.impls.opencl.lstm.vector import VectorLayer
from nnbench.tensors.tensor import Tensors


def run_layer(layer: Layer, call: WaitingCall) -> None:
    batch = layer.problem.mb
    if plan := choose_plan(layer):
        RECURRENCES[plan.kernel, plan.fused](layer, call, plan).run()
    elif batch > 1 and has_few_places(layer.problem, layer.inputs) and choose_plan(layer.rows(0, 1)):
        # Layer norm on more rows than one launch holds. The parts still count places in the whole tensors.
        run_layer(layer.rows(0, batch // 2), call)
        run_layer(layer.rows(batch // 2, batch), call)
    else:
        VectorLayer(layer).run()


def lstm(problem: Lstm, tensors: Tensors, device: ClDevice) -> ClCall:
    p, call = problem, WaitingCall(device, tensors)
    src = tensor_view(call, "src", "time", "row", "channel")
    dst = tensor_view(call, "dst", "time", "row", "direction", "channel")
    if not p.mb:
        return call
    if p.part == "gemm":  # the gates leave in the order in which they are stored
        VectorLayer(Layer(call, p.replace(gates="ifzo"), 0, src, dst)).run_gemm()
        return call
    if p.part == "elt":
        VectorLayer(Layer(call, p, 0, src, dst)).run_elt()
        return call
    summed = p.dir == "bisum" and "dst" in p.out
    for index in range(p.l):
        out = new_sequence(call, p) if index < p.l - 1 or summed else dst
        run_layer(Layer(call, p, index, src, out), call)
        src = out if p.stack == "split" else out._replace(direction=0)
    if summed:
        add(call, dst, out, out._replace(offset=out.direction), (p.t, p.mb, 1, p.dic))
    return call
