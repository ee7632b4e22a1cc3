"""Runs a chain, or a sequence in chunks, as several calls of an implementation, which knows of neither."""

from itertools import pairwise

import numpy as np

from nnbench.drivers.primitive import RunCall
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.ref.recurrent import lens_of, reverse_each
from nnbench.tensors.arrays import Arrays

SEQUENCES = {"src", "attention"}  # the inputs that have steps


def plain_call(problem: Recurrent, inputs: Arrays) -> Recurrent:
    """Return the problem of one call, which takes the states that `inputs` has and hands on its own."""
    optional = tuple(name for name in problem.optional if name in problem.with_ or name in inputs)
    outputs = tuple(dict.fromkeys(["dst", *problem.states.values(), *problem.out]))
    return problem.replace(chain=1, chunks=1, with_=optional, out=outputs)


def next_state(problem: Recurrent, outputs: Arrays) -> Arrays:
    return {initial: outputs[final] for initial, final in problem.states.items()}


def run_chunks(problem: Recurrent, inputs: Arrays, link: int, run: RunCall) -> Arrays:
    chunks = list(pairwise(problem.t * number // problem.chunks for number in range(problem.chunks + 1)))
    lens = lens_of(problem, inputs)
    dst_by_start = {}
    state: Arrays = {}
    for start, stop in reversed(chunks) if problem.dir == "rev" else chunks:
        given = inputs | state | {name: inputs[name][start:stop] for name in inputs.keys() & SEQUENCES}
        if "lens" in inputs:
            given["lens"] = np.clip(lens - start, 0, stop - start)
        # These two conventions hold for the whole sequence, so they are applied below.
        chunk = plain_call(problem, given).replace(t=stop - start, rev_out="time", empty_state="keep")
        outputs = run((link, start), chunk, given)
        dst_by_start[start] = outputs["dst"]
        state = next_state(problem, outputs)
    dst = np.concatenate([dst_by_start[start] for start, _ in chunks])
    if problem.dir == "rev" and problem.rev_out == "step":
        dst = reverse_each(dst, lens)
    if problem.empty_state == "zero":
        for final in problem.states.values():
            outputs[final][:, :, lens == 0] = 0
    return outputs | {"dst": dst}


def run_calls(problem: Recurrent, inputs: Arrays, run: RunCall) -> Arrays:
    if problem.chain == problem.chunks == 1:
        return run(0, problem, inputs)
    shared = {name: values for name, values in inputs.items() if problem.inputs[name].role == "input"}
    for link in range(problem.chain):
        given = dict(shared)
        for layer in range(problem.l):
            for kind, name in problem.weight_names(link, layer).items():
                given[f"{kind}{layer}"] = inputs[name]
        if problem.chunks > 1:
            outputs = run_chunks(problem, given, link, run)
        else:
            outputs = run(link, plain_call(problem, given), given)
        shared |= next_state(problem, outputs)
    return {name: outputs[name] for name in problem.out}
