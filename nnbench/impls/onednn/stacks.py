"""A network's tensors as oneDNN takes them. The layers that one primitive runs are a stack."""

from ctypes import c_void_p
from typing import NamedTuple

import numpy as np

from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.staging import Staging, aligned_zeros, outer_order
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.recurrent import features, reorder_gates, stage_or_zeros
from nnbench.impls.onednn.primitive import Arg, Arguments, Memory, describe, memory
from nnbench.tensors.tensor import Tensors

STATES = {"h0": Arg.SRC_ITER, "c0": Arg.SRC_ITER_C, "hn": Arg.DST_ITER, "cn": Arg.DST_ITER_C}
MATRICES: dict[int, str] = {Arg.WEIGHTS_LAYER: "w", Arg.WEIGHTS_ITER: "r", Arg.WEIGHTS_PROJECTION: "proj"}
WEIGHTS = MATRICES | {Arg.WEIGHTS_PEEPHOLE: "peep", Arg.BIAS: "b"}
GATED = ("w", "r", "b")  # the weights whose second axis follows --gates
INPUT_AXIS = 2  # of the stacked matrices: ldigo, ldio


class Stack(NamedTuple):
    layers: range
    direction: str
    arguments: Arguments  # the weights are row-major copies


def stacked_weights(problem: Recurrent, tensors: Tensors, layers: range, prefix: str = "") -> Arguments:
    """Matrices get their input axis first, and vectors become f32. A bias that is absent is 0."""
    zero_bias = np.zeros((len(layers), problem.directions, problem.bias_rows, problem.dhc), np.float32)
    arguments: Arguments = {Arg.BIAS: memory(zero_bias)}
    for argument, kind in WEIGHTS.items():
        if f"{kind}0" not in tensors:
            continue
        by_layer = [tensors[f"{prefix}{kind}{layer}"].read() for layer in layers]
        if kind in GATED:
            by_layer = [reorder_gates(weight, problem.gates, problem.gate_names) for weight in by_layer]
        stacked = np.stack(by_layer)
        stacked = np.moveaxis(stacked, -1, INPUT_AXIS) if argument in MATRICES else stacked.astype(np.float32)
        arguments[argument] = memory(np.ascontiguousarray(stacked))
    return arguments


def write_weights(problem: Recurrent, tensors: Tensors, layers: range, prefix: str, arguments: Arguments) -> None:
    """Undo `stacked_weights`."""
    for argument, kind in WEIGHTS.items():
        if f"{kind}0" not in tensors:
            continue
        stacked = arguments[argument].data
        if argument in MATRICES:
            stacked = np.moveaxis(stacked, INPUT_AXIS, -1)
        for layer, weight in zip(layers, stacked, strict=True):
            ordered = reorder_gates(weight, problem.gate_names, problem.gates) if kind in GATED else weight
            tensors[f"{prefix}{kind}{layer}"].write(ordered)


def with_any_layout(arguments: Arguments) -> dict[int, c_void_p]:
    """Return the descriptors, with the layout of the matrices left to oneDNN."""
    return {
        argument: describe(data, "any") if argument in MATRICES else descriptor
        for argument, (descriptor, data) in arguments.items()
    }


def sequence_memory(problem: Recurrent, staging: Staging, name: str) -> Memory:
    """Return src, dst or a gradient of theirs as [T,N,C], in whichever of tnc and ntc is nearer to its own layout."""
    batch_first = name in staging.tensors and outer_order(staging.tensors[name])[0] == 1
    batch_first_order = (1, 0, 2, 3) if name.endswith("dst") else (1, 0, 2)
    array = stage_or_zeros(problem, staging, name, batch_first_order if batch_first else ())
    channels = array[0, 0].size
    return memory(array, "bac" if batch_first else "abc", (problem.t, problem.mb, channels))


def stacks_of(problem: Recurrent, staging: Staging, prefix: str = "") -> list[Stack]:
    """Return them from the lowest up. With the prefix of the gradients, their arguments are those."""
    # One primitive runs all layers only if their inputs are as wide as one direction's output.
    is_single = problem.l == 1 or problem.slc == problem.input_width(1) == problem.dic
    is_split = "--stack=split" in features(problem)
    decline_if(is_split and not is_single, "oneDNN's split stacks need slc equal to dic")
    depth = problem.l if is_single else 1
    tensors = staging.tensors
    state_names = [name for pair in problem.states.items() for name in pair]
    states = {STATES[name]: stage_or_zeros(problem, staging, prefix + name) for name in state_names}
    src = sequence_memory(problem, staging, f"{prefix}src")
    stacks = []
    for first in range(0, problem.l, depth):
        layers = range(first, first + depth)
        if layers.stop == problem.l:
            direction = problem.dir
            dst = sequence_memory(problem, staging, f"{prefix}dst")
        else:
            direction = problem.dir.removesuffix("sum")  # only the last layer adds its directions
            dims = (problem.t, problem.mb, problem.input_width(1))
            dst = memory(aligned_zeros(dims, tensors[f"{prefix}src"].type))
        arguments = stacked_weights(problem, tensors, layers, prefix) | {Arg.SRC: src, Arg.DST: dst}
        arguments |= {argument: memory(state[first : layers.stop]) for argument, state in states.items()}
        if "attention" in tensors:
            arguments[Arg.AUGRU_ATTENTION] = memory(staging.dense(f"{prefix}attention")[..., np.newaxis])
        stacks.append(Stack(layers, direction, arguments))
        src = dst
    return stacks
