"""Chains and chunks: one problem as several calls of an implementation, which knows of neither."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from nnbench.drivers.lstm.problem import OPTIONAL, Lstm, link_prefix
from nnbench.ref.recurrent import reverse_each
from nnbench.tensors.arrays import Arrays

Run = Callable[[object, Lstm, Arrays], Arrays]  # a key for each distinct call, its problem and its inputs


def run_chunks(problem: Lstm, inputs: Arrays, link: int, run: Run) -> Arrays:
    cuts = list(pairwise(problem.t * chunk // problem.chunks for chunk in range(problem.chunks + 1)))
    lens, pieces = inputs.get("lens", np.full(problem.mb, problem.t)), {}
    state: Arrays = {}
    for start, stop in reversed(cuts) if problem.dir == "rev" else cuts:
        given = inputs | state | {"src": inputs["src"][start:stop]}
        if "lens" in inputs:
            given["lens"] = np.clip(lens - start, 0, stop - start)
        piece = with_states(problem, given).replace(t=stop - start, rev_out="time", empty_state="keep")
        outputs = run((link, start), piece, given)
        pieces[start], state = outputs["dst"], {"h0": outputs["hn"], "c0": outputs["cn"]}
    dst = np.concatenate([pieces[start] for start, _ in cuts])
    if problem.dir == "rev" and problem.rev_out == "step":
        dst = reverse_each(dst[:, :, 0], lens)[:, :, None]
    if problem.empty_state == "zero":
        outputs["hn"][:, :, lens == 0] = outputs["cn"][:, :, lens == 0] = 0
    return outputs | {"dst": dst}


def with_states(problem: Lstm, inputs: Arrays) -> Lstm:
    """One plain call, which takes the states that `inputs` has and hands on its own."""
    optional = tuple(name for name in OPTIONAL if name in problem.with_ or name in inputs)
    outputs = ("dst", "hn", "cn", "scratch")[: 3 + ("scratch" in problem.out)]
    return problem.replace(chain=1, chunks=1, with_=optional, out=outputs)


def run_calls(problem: Lstm, inputs: Arrays, run: Run) -> Arrays:
    if problem.chain == problem.chunks == 1:
        return run(0, problem, inputs)
    shared = {name: values for name, values in inputs.items() if problem.inputs[name].role == "input"}
    for link in range(problem.chain):
        names = (f"{name}{layer}" for layer in range(problem.l) for name in problem.weights(layer))
        given = shared | {name: inputs[link_prefix(link) + name] for name in names}
        if problem.chunks > 1:
            outputs = run_chunks(problem, given, link, run)
        else:
            outputs = run(link, with_states(problem, given), given)
        shared |= {"h0": outputs["hn"], "c0": outputs["cn"]}
    return {name: outputs[name] for name in problem.out}
