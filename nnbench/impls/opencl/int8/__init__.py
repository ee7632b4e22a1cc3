"""The int8 LSTM and GRU, as the recurrent kernels with other products. docs/opencl-lstm.md tells how it works."""

from functools import partial

from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.impls.opencl.call import ClCall
from nnbench.impls.opencl.device import ClDevice
from nnbench.impls.opencl.groups import with_groups_that_fit
from nnbench.impls.opencl.int8.encoder import Encoder
from nnbench.impls.opencl.int8.scheme import Scheme
from nnbench.impls.opencl.int8.tiles import TiledLayer, tile_format, without_wgmma
from nnbench.impls.opencl.int8.vector import PairedLayer, QuantisedLayer
from nnbench.impls.opencl.recurrent.call import RecurrentCall
from nnbench.impls.opencl.recurrent.layer import (
    Layer,
    View,
    add,
    new_sequence,
    stacked_layers,
    state_view,
    tensor_view,
)
from nnbench.impls.opencl.recurrent.target import target_for
from nnbench.tensors.tensor import Tensors

Dims = tuple[int, int, int, int]  # times, rows, directions and channels


def new_values(call: ClCall, dims: Dims) -> View:
    times, rows, directions, channels = dims
    row = directions * channels
    buffer = call.scratch(4 * times * rows * row)
    return View(buffer, time=rows * row, row=row, direction=channels if directions > 1 else 0)


class Network:
    """The layers read and write f32 values. Under the static scheme these stand in for the tensors of codes."""

    def __init__(self, problem: Quantisable, call: RecurrentCall) -> None:
        self.problem = problem
        self.call = call
        self.src = tensor_view(call, "src", "time", "row", "channel")
        self.dst = tensor_view(call, "dst", "time", "row", "direction", "channel")
        self.is_summed = problem.dir == "bisum" and "dst" in problem.out
        target = target_for(Layer(call, problem, 0, self.src, self.dst))
        self.target = without_wgmma(target) if target else None
        self.scheme = Scheme(problem, call.tensors)
        self.encoder = Encoder(call, self.scheme, tile_format(self.target) if self.target else None)

    def route(self, layer: Layer) -> QuantisedLayer:
        return TiledLayer(layer, self.encoder, self.target) if self.target else PairedLayer(layer, self.encoder)

    def launch_layers(self, src: View, out: View, **stand_ins: View) -> None:
        for layer in stacked_layers(self.call, self.problem, src, out, **stand_ins):
            route = self.route(layer)
            route.launch_all()
            self.call.kernel = route.name

    def launch_dynamic(self) -> None:
        p = self.problem
        out = new_sequence(self.call, p) if self.is_summed else self.dst
        self.launch_layers(self.src, out)
        if self.is_summed:
            add(self.call, self.dst, out, out._replace(offset=out.direction), (p.t, p.mb, 1, p.dic))

    def values_of(self, tensor: View, dims: Dims) -> View:
        values = new_values(self.call, dims)
        self.encoder.convert(values, tensor, dims)
        return values

    def launch_static(self) -> None:
        p = self.problem
        call = self.call
        src = self.values_of(self.src, (p.t, p.mb, 1, p.slc))
        h0 = self.values_of(state_view(call, "h0"), (p.l, p.mb, p.directions, p.sic))
        hn = state_view(call, "hn")
        hn_dims = p.l, p.mb, p.directions, p.dic
        hn_values = hn if hn.type == "f32" else new_values(call, hn_dims)
        out = self.dst if self.dst.type == "f32" and not self.is_summed else new_sequence(call, p)
        self.launch_layers(src, out, h0=h0, hn=hn_values)
        if hn_values is not hn:
            self.encoder.convert(hn, hn_values, hn_dims)
        if out is not self.dst:
            dst_dims = p.t, p.mb, 1 if self.is_summed else p.directions, p.dic
            self.encoder.convert(self.dst, out, dst_dims, sums=self.is_summed)


def launch_network(problem: Quantisable, call: RecurrentCall) -> None:
    if not problem.mb:
        return
    network = Network(problem, call)
    if network.scheme.is_dynamic:
        network.launch_dynamic()
    else:
        network.launch_static()


def quantised(problem: Quantisable, tensors: Tensors, device: ClDevice) -> ClCall:
    return with_groups_that_fit(device, partial(RecurrentCall, tensors=tensors, plan=partial(launch_network, problem)))


lstm = gru = quantised
