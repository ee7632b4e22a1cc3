"""The backward pass of all layers, from the top down."""

from collections.abc import Iterable

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.opencl.recurrent.call import RecurrentCall
from nnbench.impls.opencl.recurrent.layer import View, tensor_view
from nnbench.impls.opencl.training.layer import Sequence, TrainedLayer
from nnbench.impls.opencl.training.products import Products, Sums, products_for
from nnbench.impls.opencl.training.recurrence import launch_steps_backward
from nnbench.impls.opencl.training.slots import moving_group
from nnbench.impls.opencl.training.storing import SKIPPED, WEIGHT_AXES, Storer, tensors_program
from nnbench.impls.opencl.training.tape import NORMS, PEEPHOLES, RESET_H, Step

Terms = tuple[Sequence, Sequence]  # that add up to the gradient of a layer's output
NOTHING = Sequence()
ALL_DIRECTIONS = 0b11


class Backward:
    def __init__(self, problem: Recurrent, call: RecurrentCall) -> None:
        self.problem = problem
        self.call = call
        self.program = tensors_program(call)
        self.group = moving_group(call, "ROW_GROUP")
        self.storer = Storer(problem, call)
        self.diff_src = tensor_view(call, "diff_src", "time", "row", "channel")
        self.attention_totals = call.scratch(4 * problem.t * problem.mb)

    def launch_on_terms(
        self, name: str, layer: TrainedLayer, terms: Terms, groups: tuple[int, int], *more: object
    ) -> None:
        first, second = terms
        arguments = layer.backward_struct, self.call.buffers.get("lens"), *first.arguments, *second.arguments, *more
        self.call.launch(self.program, name, (groups[0] * self.group, groups[1]), (self.group, 1), *arguments)

    def start(self, layer: TrainedLayer, terms: Terms) -> None:
        p = self.problem
        final_states = layer.state("diff_hn").buffer, layer.state("diff_cn").buffer
        groups = (p.t + 1) * p.mb, p.directions
        self.launch_on_terms("start_backward", layer, terms, groups, *layer.tape_arguments, *final_states)

    def diff_dst(self, top: TrainedLayer) -> Terms:
        view = tensor_view(self.call, "diff_dst", "time", "row", "direction", "channel")
        return top.as_output(view._replace(direction=0) if self.problem.dir == "bisum" else view), NOTHING

    def diff_src_as_sums(self) -> View:
        """Return diff_src if the first layer's product can write straight into it, and otherwise an empty view."""
        p = self.problem
        view = self.diff_src
        is_dense = (view.offset, view.time, view.row, view.channel) == (0, p.mb * p.slc, p.slc, 1)
        return view if is_dense and p.dir == "fwd" and "lens" not in p.with_ else View()

    def diff_x(self, layer: TrainedLayer, products: Products) -> Terms:
        """The gradient of the layer's input, as the layer below it sees that."""
        p = self.problem
        planes = layer.tape.gates.w
        w = layer.transposed("w", [planes.index(plane) for plane in range(len(planes))])
        to = View() if layer.index else self.diff_src_as_sums()
        sums = products.times_weights(layer.diff_sums(len(planes)), w, to)
        whole = layer.by_step(sums.buffer, sums.type, sums.columns, p.dic if layer.index else p.slc)
        if p.directions == 1 or (layer.index and p.stack == "split"):
            return whole, NOTHING
        # Both directions have read both halves of the input.
        forward = whole.view._replace(direction=p.dic)
        reverse = forward._replace(offset=whole.view.direction)
        return Sequence(forward, 0, whole.width), Sequence(reverse, ALL_DIRECTIONS, whole.width)

    def store_weight(self, kind: str, layer: TrainedLayer, sums: Sums, column: int, planes: Iterable[int]) -> None:
        """A matrix begins at that column of the sums. A vector is that column."""
        is_matrix = "row" in WEIGHT_AXES.get(kind, ())
        gate_stride = layer.tape.pitch * sums.columns
        view = View(sums.buffer, offset=column, time=gate_stride, row=sums.columns, direction=sums.rows * sums.columns)
        scales = View(sums.scales, offset=column, direction=sums.columns)
        if not is_matrix:
            view = view._replace(channel=sums.columns)
            scales = scales._replace(channel=0)
        self.storer.store_weight(kind, layer.index, view, list(planes), scales)

    def diff_gate_weights(self, layer: TrainedLayer, products: Products) -> None:
        """W, R and the bias take one product."""
        gates = layer.tape.gates
        x = Sequence(layer.src, 0, layer.inputs)
        h = layer.as_output(layer.dst)._replace(width=self.problem.sic)
        sums = products.over_all_steps(layer.diff_sums(len(gates.b)), x, h)
        self.store_weight("w", layer, sums, 0, gates.w)
        if not layer.has("ln"):
            self.store_weight("b", layer, sums, x.columns + h.columns, gates.b)
        if layer.tape.kind != Step.TWO_ROUND_GRU:
            self.store_weight("r", layer, sums, x.columns, gates.r)
            return
        # R_n has multiplied r * h.
        self.store_weight("r", layer, sums, x.columns, (*gates.r[:2], SKIPPED))
        of_new_gate = products.over_all_steps(layer.diff_sums(1), layer.recorded(RESET_H), NOTHING)
        self.store_weight("r", layer, of_new_gate, 0, (SKIPPED, SKIPPED, 0))

    def diff_other_weights(self, layer: TrainedLayer, products: Products) -> None:
        tape = layer.tape
        if layer.has("peep"):
            sums = products.over_all_steps(layer.diff_sums(PEEPHOLES, tape.peephole_terms), NOTHING, NOTHING)
            self.store_weight("peep", layer, sums, 0, range(PEEPHOLES))
        if layer.has("ln"):
            sums = products.over_all_steps(layer.diff_sums(2 * NORMS, tape.norm_terms), NOTHING, NOTHING)
            self.store_weight("b", layer, sums, 0, range(NORMS))
            self.store_weight("ln", layer, sums, 0, range(NORMS, 2 * NORMS))
        if layer.projects:
            unprojected = layer.recorded(tape.unprojected)
            sums = products.over_all_steps(layer.diff_h(), unprojected, NOTHING)
            self.store_weight("proj", layer, sums, 0, [0])
            self.store_weight("projb", layer, sums, unprojected.columns, [0])

    def diff_states(self, layer: TrainedLayer) -> None:
        pitch = layer.tape.pitch
        diff_c = View(layer.tape_arguments.diff_c, row=pitch, direction=self.problem.mb * pitch)
        self.storer.store_state("h0", layer.index, layer.diff_h(first_step=-1).view)
        self.storer.store_state("c0", layer.index, diff_c)

    def diff_attention(self, layer: TrainedLayer) -> None:
        p = self.problem
        call = self.call
        arguments = layer.backward_struct, *layer.tape_arguments, self.attention_totals, layer.is_last
        call.launch(self.program, "sum_attention", (p.t * p.mb,), (moving_group(call, "GROUP"),), *arguments)
        if layer.index == 0:
            to = tensor_view(call, "diff_attention", "row", "channel")
            self.storer.store(View(self.attention_totals, row=p.mb), to, {"row": p.t, "channel": p.mb})

    def launch_all(self, layers: list[TrainedLayer]) -> list[str]:
        """Returns the names of the routes and of the products."""
        p = self.problem
        names = []
        terms = self.diff_dst(layers[-1])
        for layer in reversed(layers):
            products = products_for(layer)
            self.start(layer, terms)
            names += [f"backward:{launch_steps_backward(layer)}", f"gradients:{products.name}"]
            terms = self.diff_x(layer, products)
            self.diff_gate_weights(layer, products)
            self.diff_other_weights(layer, products)
            self.diff_states(layer)
            if layer.tape.attends:
                self.diff_attention(layer)
        to = self.diff_src
        if terms[0].view.buffer is not to.buffer:
            self.launch_on_terms("store_diff_src", layers[0], terms, (p.t * p.mb, 1), to.buffer, to.struct)
        self.storer.launch()
        return names
