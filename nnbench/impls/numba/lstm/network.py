"""Joins passes into layers, and layers into one call."""

from collections.abc import Callable

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.kernel import data_of, table
from nnbench.impls.numba.lstm.binder import Binder
from nnbench.impls.numba.lstm.buffers import Workspace
from nnbench.impls.numba.lstm.division import divide
from nnbench.impls.numba.lstm.passes import Pass
from nnbench.impls.numba.lstm.schedule import schedule
from nnbench.impls.numba.lstm.team import Phase, teamwork
from nnbench.impls.numba.lstm.weights import Weights
from nnbench.impls.numba.threads import launcher
from nnbench.plugin import Device
from nnbench.tensors.arrays import DTYPES, Arrays
from nnbench.tensors.tensor import Tensors

STATES = ("h0", "c0", "hn", "cn")
WEIGHTS = ("w", "r", "b", "peep", "ln", "proj", "projb")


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
    whole = {name: tensor.by_terms() for name, tensor in tensors.items()}
    whole |= {f"between{n}": np.zeros((p.t, p.mb, p.directions, p.dic), DTYPES[p.dt]) for n in range(min(2, p.l - 1))}
    division = divide(p)
    lens = data_of(tensors["lens"]) if "lens" in tensors else table([p.t] * p.mb, "s32")
    arranging, groups = schedule(lens, p.mb, p.t, division)
    once, each_call = ([], [arranging]) if "lens" in tensors else ([arranging], [])
    workspaces = [Workspace() for _ in range(division.teams)]
    for layer in range(p.l):
        programs: list[list[Phase]] = [[] for _ in workspaces]
        for direction in range(p.directions):
            given = {name: whole[f"{name}{layer}"][direction] for name in WEIGHTS if f"{name}{layer}" in whole}
            weights, views = Weights(p, given, once), views_of(p, whole, layer, direction)
            for number, group in enumerate(groups):
                # The two terms of a sum stay with one team, which adds the second to the first.
                team = (number + direction * len(groups) * (p.dir == "bi")) % division.teams
                binder = Binder(p, layer, direction, weights, group, division)
                programs[team] += Pass(binder, views, workspaces[team]).phases()
        each_call += teamwork(programs, division.members)
    launcher(once)()
    return launcher(each_call)
