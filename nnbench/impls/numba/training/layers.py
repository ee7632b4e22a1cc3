"""Joins the passes of all layers into one native call.

    for each layer:              pack W and R  >  forward scans
    for each layer, downwards:   pack R transposed  >  backward scans  >  products

In BWD_DW the forward pass and all packing of weights run while preparing.
"""

from itertools import accumulate

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.call import NativeCall, Route, route_name
from nnbench.impls.numba.kernel import BoundKernel
from nnbench.impls.numba.recurrent.buffers import Arena, Buffer, Workspace
from nnbench.impls.numba.recurrent.decomposition import Decomposition
from nnbench.impls.numba.recurrent.layers import hidden_sequences, lens_table, views_of
from nnbench.impls.numba.recurrent.scan import calls
from nnbench.impls.numba.recurrent.schedule import bind_schedule
from nnbench.impls.numba.recurrent.team import Phase, bind_teams
from nnbench.impls.numba.recurrent.weights import weight_bytes_of
from nnbench.impls.numba.threads import launcher
from nnbench.impls.numba.training.choices import decompose_training, product_threads
from nnbench.impls.numba.training.forward import RECORDING_SCANS, RecordingBinder, RecordingScan
from nnbench.impls.numba.training.gradients import Gradients
from nnbench.impls.numba.training.scan import BACKWARD_SCANS
from nnbench.impls.numba.training.sections import sections_of
from nnbench.impls.numba.training.tape import Tape, bind_live_rows
from nnbench.impls.numba.training.weights import ChangingWeights, Packer
from nnbench.plugin import Device
from nnbench.tensors.spec import diff
from nnbench.tensors.tensor import Tensors


def training(problem: Recurrent, tensors: Tensors, _: Device) -> NativeCall:
    p = problem.inference
    return Network(problem, tensors, decompose_training(p), product_threads(p)).native_call()


class Network:
    def __init__(self, problem: Recurrent, tensors: Tensors, decomposition: Decomposition, threads: int) -> None:
        p = problem.inference
        self.problem = p
        self.times_forward = problem.prop == "TRAIN"
        self.decomposition = decomposition
        self.threads = threads
        self.arrays = {name: tensor.by_terms() for name, tensor in tensors.items()}
        self.gradients = {name: self.arrays[diff(name)] for name in p.tensors if diff(name) in tensors}
        self.hidden = hidden_sequences(p, p.dt)
        self.d_hidden = hidden_sequences(p, "f32")
        self.arena = Arena(2 * weight_bytes_of(p))
        self.workspace = Workspace(self.arena)  # for what a layer's backward pass leaves to the next
        self.packer = Packer(Arena(4 * weight_bytes_of(p)), threads)
        self.setup: list[BoundKernel] = []  # runs now
        self.routes: list[Route] = []  # run at each call

        lens = lens_table(p, tensors)
        schedule, self.microbatches = bind_schedule(lens, p.mb, p.t, decomposition)
        list_rows, live_rows = bind_live_rows(p.t, self.microbatches)
        self.add(Route("sort", [schedule, *list_rows]), is_timed=self.times_forward and "lens" in tensors)
        self.products = Gradients(p, self.gradients, live_rows, self.workspace, threads, problem.grads == "add")

    def add(self, route: Route, is_timed: bool = True) -> None:
        if is_timed:
            self.routes.append(route)
        else:
            self.setup += route.kernels

    def add_teams(self, name: str, programs: list[list[Phase]], team_size: int, is_timed: bool = True) -> None:
        """First pack the weights that the programs have asked for. What each call packs anew can share its memory."""
        packing = self.packer.take_kernels(reuse_memory=self.times_forward)
        if packing:
            self.add(Route(name, bind_teams([[Phase(calls(packing))]], self.threads)), self.times_forward)
        self.add(Route(name, bind_teams(programs, team_size)), is_timed)

    def native_call(self) -> NativeCall:
        layers = [self.add_forward(layer) for layer in range(self.problem.l)]
        for layer, (weights, scans) in reversed(list(enumerate(layers))):
            self.add_backward(layer, weights, scans)
        launcher(self.setup)()
        return NativeCall(*self.routes)

    def add_forward(self, layer: int) -> tuple[list[ChangingWeights], list[list[RecordingScan]]]:
        """Return each direction's weights and scans."""
        p = self.problem
        programs: list[list[Phase]] = [[] for _ in range(self.decomposition.teams)]
        all_weights = []
        all_scans = []
        for direction in range(p.directions):
            given = ChangingWeights.given_to(p, self.arrays, layer, direction)
            weights = ChangingWeights(p, given, self.arena, self.packer)
            views = views_of(p, self.arrays, self.hidden, layer, direction)
            tape = Tape(Workspace(self.arena), p.t, self.microbatches)
            scans = []
            for index, microbatch in enumerate(self.microbatches):
                binder = RecordingBinder(p, layer, direction, weights, microbatch, self.decomposition)
                scans.append(RECORDING_SCANS[p.driver](binder, views, tape, index))
                programs[self.decomposition.team_of(direction, index, are_parallel=p.dir == "bi")] += scans[-1].phases()
            all_weights.append(weights)
            all_scans.append(scans)
        self.add_teams(all_scans[0][0].route_name(), programs, self.decomposition.team_size, self.times_forward)
        return all_weights, all_scans

    def section_buffers(self, direction: int, tape: Tape) -> dict[str, Buffer]:
        sections = sections_of(self.problem)
        *starts, width = accumulate((section.axis.size for section in sections.values()), initial=0)
        buffer = self.workspace.row_major(("sections", direction), tape.rows, width)
        return {name: buffer.from_column(start) for name, start in zip(sections, starts, strict=True)}

    def add_backward(self, layer: int, weights: list[ChangingWeights], scans: list[list[RecordingScan]]) -> None:
        p = self.problem
        decomposition = self.decomposition
        directions = range(p.directions)
        programs: list[list[Phase]] = [[] for _ in range(decomposition.teams)]
        views = [views_of(p, self.gradients, self.d_hidden, layer, direction) for direction in directions]
        sections = [self.section_buffers(direction, scans[direction][0].tape) for direction in directions]
        for direction in directions:
            for index, forward in enumerate(scans[direction]):
                scan = BACKWARD_SCANS[p.driver](forward, weights[direction], views[direction], sections[direction])
                programs[decomposition.team_of(direction, index, are_parallel=True)] += scan.phases()
        name = route_name("backward", teams=decomposition.teams > 1, barriers=decomposition.team_size > 1)
        self.add_teams(name, programs, decomposition.team_size)

        for direction in directions:
            phases = self.products.phases(scans[direction], weights[direction], views[direction], sections[direction])
            self.add_teams(route_name("products", threads=self.threads > 1), [phases], self.threads)
