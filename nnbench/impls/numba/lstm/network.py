"""Joins passes into layers, and layers into one call."""

from collections.abc import Callable

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.kernel import data_of, table
from nnbench.impls.numba.lstm.binder import Binder
from nnbench.impls.numba.lstm.buffers import Workspace
from nnbench.impls.numba.lstm.division import chunk_steps, divide
from nnbench.impls.numba.lstm.passes import Pass
from nnbench.impls.numba.lstm.schedule import schedule
from nnbench.impls.numba.lstm.team import Phase, teamwork
from nnbench.impls.numba.lstm.weights import Weights
from nnbench.impls.numba.threads import launcher
from nnbench.plugin import Device
from nnbench.tensors.arrays import DTYPES, Arrays
from nnbench.tensors.tensor import Tensors

STATES = ("h0", "c0", "hn", "cn")


def views_of(p: Lstm, whole: Arrays, layer: int, direction: int) -> Arrays:
    """Between the layers, two sequences take turns as input and output."""
    views = {name: whole[name][layer, direction] for name in STATES if name in whole}
    if layer:
        below = whole[f"between{(layer - 1) % 2}"]
        views["src"] = below[:, :, direction] if p.stack == "split" else below.reshape(p.t, p.mb, p.input_width(layer))
    elif "src" in whole:
        views["src"] = whole["src"]
    if layer < p.l - 1:
        return views | {"dst": whole[f"between{layer % 2}"][:, :, direction]}
    if "dst" in whole:
        views["dst"] = whole["dst"][:, :, 0 if p.dir == "bisum" else direction]
    return views | {name: whole[name].reshape(p.mb, -1) for name in ("gates", "scratch") if name in whole}


def lstm(problem: Lstm, tensors: Tensors, device: Device) -> Callable[[], None]:
    p = problem
    if p.mb == 0:
        return launcher([])
    whole = {name: tensor.by_terms() for name, tensor in tensors.items() if tensor.role != "fixed"}
    whole |= {f"between{n}": np.zeros((p.t, p.mb, p.directions, p.dic), DTYPES[p.dt]) for n in range(min(2, p.l - 1))}
    groups, teams, members = divide(p)
    chunk = chunk_steps(p, -(-p.mb // groups))
    lens = data_of(tensors["lens"]) if "lens" in tensors else table([p.t] * p.mb, "s32")
    arranging, row_groups = schedule(lens, p.mb, p.t, chunk, groups)
    steps, workspaces = [arranging], [Workspace() for _ in range(teams)]
    if "lens" not in tensors:  # then no input can change the schedule
        launcher([steps.pop()])()
    for layer in range(p.l):
        programs: list[list[Phase]] = [[] for _ in range(teams)]
        for direction in range(p.directions):
            weights, views = Weights(p, tensors, layer, direction), views_of(p, whole, layer, direction)
            for number, group in enumerate(row_groups):
                # The two terms of a sum stay with one team, which adds the second to the first.
                team = (number + direction * groups * (p.dir == "bi")) % teams
                binder = Binder(p, layer, direction, weights, group, members, chunk)
                programs[team] += Pass(binder, views, workspaces[team]).phases()
        steps += teamwork(programs, members)
    return launcher(steps)
