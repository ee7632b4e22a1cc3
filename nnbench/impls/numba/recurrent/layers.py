"""Joins scans into layers, and layers into one native call."""

from collections.abc import Mapping

import numpy as np

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls.numba.call import NativeCall, Route
from nnbench.impls.numba.kernel import BoundKernel, data_of, table
from nnbench.impls.numba.recurrent.binder import Binder
from nnbench.impls.numba.recurrent.buffers import Arena, Workspace
from nnbench.impls.numba.recurrent.choices import decompose
from nnbench.impls.numba.recurrent.decomposition import Decomposition, scheme_of
from nnbench.impls.numba.recurrent.gru_scan import GruScan
from nnbench.impls.numba.recurrent.lstm_scan import LstmScan
from nnbench.impls.numba.recurrent.scan import Scan
from nnbench.impls.numba.recurrent.schedule import bind_schedule
from nnbench.impls.numba.recurrent.team import Phase, bind_teams
from nnbench.impls.numba.recurrent.weights import Weights, weight_bytes_of
from nnbench.impls.numba.simd.values import Pointer
from nnbench.impls.numba.threads import launcher
from nnbench.plugin import Device
from nnbench.tensors.arrays import DTYPES, Array, Arrays
from nnbench.tensors.tensor import Tensors

STATES = ("h0", "c0", "hn", "cn")
SCANS: dict[str, type[Scan]] = {"lstm": LstmScan, "gru": GruScan, "elman": Scan}


def lens_table(p: Recurrent, tensors: Tensors) -> Pointer:
    return data_of(tensors["lens"]) if "lens" in tensors else table([p.t] * p.mb, "s32")


def hidden_sequences(p: Recurrent, type: str) -> list[Array]:
    """Return the buffers between layers. Two are enough, since they take turns."""
    return [np.zeros((p.t, p.mb, p.directions, p.dic), DTYPES[type]) for _ in range(min(2, p.l - 1))]


def views_of(p: Recurrent, arrays: Arrays, hidden: list[Array], layer: int, direction: int) -> Arrays:
    """Return what one direction of one layer reads and writes."""
    views = {name: arrays[name][layer, direction] for name in STATES if name in arrays}
    if "attention" in arrays:
        views["attention"] = arrays["attention"][:, :, np.newaxis]
    if layer > 0:
        below = hidden[(layer - 1) % 2]
        views["src"] = below[:, :, direction] if p.stack == "split" else below.reshape(p.t, p.mb, p.input_width(layer))
    elif "src" in arrays:
        views["src"] = arrays["src"]
    if layer < p.l - 1:
        views["dst"] = hidden[layer % 2][:, :, direction]
        return views
    if "dst" in arrays:
        views["dst"] = arrays["dst"][:, :, 0 if p.dir == "bisum" else direction]
    return views | {name: arrays[name].reshape(p.mb, -1) for name in ("gates", "scratch") if name in arrays}


def recurrent(problem: Recurrent, tensors: Tensors, _: Device) -> NativeCall:
    return decomposed_call(problem, tensors, decompose(problem)) if problem.mb else NativeCall()


def is_delayed(p: Recurrent, direction: int) -> bool:
    """A dynamic range covers the rows of one time, so in reverse a short row must wait until its last time comes."""
    return scheme_of(p) == "dynamic" and "lens" in p.with_ and p.is_reverse(direction) and p.t > 0


def decomposed_call(
    p: Recurrent,
    tensors: Tensors,
    decomposition: Decomposition,
    scan_classes: Mapping[str, type[Scan]] = SCANS,
    weights_class: type[Weights] = Weights,
) -> NativeCall:
    arrays = {name: tensor.by_terms() for name, tensor in tensors.items()}
    hidden = hidden_sequences(p, p.dt)
    arena = Arena(2 * weight_bytes_of(p))  # with room for padding and buffers, which is free until it is used
    workspaces = [Workspace(arena) for _ in range(decomposition.teams)]

    setup: list[BoundKernel] = []  # runs now
    routes = []  # run at each call
    lens = lens_table(p, tensors)
    delays = {is_delayed(p, direction) for direction in range(p.directions)}
    schedules = {delay: bind_schedule(lens, p.mb, p.t, decomposition, delay) for delay in delays}
    scheduling = [kernel for kernel, _ in schedules.values()]
    if "lens" in tensors:
        routes.append(Route("sort", scheduling))
    else:
        setup += scheduling

    for layer in range(p.l):
        programs: list[list[Phase]] = [[] for _ in workspaces]
        scans = []
        for direction in range(p.directions):
            _, microbatches = schedules[is_delayed(p, direction)]
            weights = weights_class(p, weights_class.given_to(p, arrays, layer, direction), arena, setup)
            views = views_of(p, arrays, hidden, layer, direction)
            for index, microbatch in enumerate(microbatches):
                # With bisum, both directions of a microbatch go to one team, which adds the second to the first.
                team = decomposition.team_of(direction, index, are_parallel=p.dir == "bi")
                binder = Binder(p, layer, direction, weights, microbatch, decomposition)
                scans.append(scan_classes[p.driver](binder, views, workspaces[team]))
                programs[team] += scans[-1].phases()
        routes.append(Route(scans[0].route_name(), bind_teams(programs, decomposition.team_size)))
    launcher(setup)()
    return NativeCall(*routes)
