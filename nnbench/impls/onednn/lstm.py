"""oneDNN's LSTM, with the weights in the layout that it asks for."""

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls._arrays.staging import StagedCall, Staging, aligned_zeros, outer_order
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.lstm import features, reorder_gates, require_features, stage_or_zeros
from nnbench.impls.onednn.library import create, engine
from nnbench.impls.onednn.primitive import (
    INFERENCE,
    NO_ATTRIBUTES,
    Arg,
    Arguments,
    Memory,
    Primitive,
    describe,
    memory,
    preferred_memory,
    reorder,
)
from nnbench.plugin import Call, Device
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensors

OFFERED = ("--dir=rev", "--dir=bisum", "--with=peep", "--with=proj", "--cdt", "--stack=split", "sic other than dic")
DIRECTIONS = {"fwd": 1, "rev": 2, "bi": 3, "bisum": 4}  # dnnl_rnn_direction_t
NO_FLAGS = 0
STATES = {Arg.SRC_ITER: "h0", Arg.SRC_ITER_C: "c0", Arg.DST_ITER: "hn", Arg.DST_ITER_C: "cn"}
MATRICES = {Arg.WEIGHTS_LAYER: "w", Arg.WEIGHTS_ITER: "r", Arg.WEIGHTS_PROJECTION: "proj"}
VECTORS = {Arg.WEIGHTS_PEEPHOLE: "peep", Arg.BIAS: "b"}
# The order in which the C function takes the descriptors.
PARAMETERS = (
    *(Arg.SRC, Arg.SRC_ITER, Arg.SRC_ITER_C),
    *(Arg.WEIGHTS_LAYER, Arg.WEIGHTS_ITER, Arg.WEIGHTS_PEEPHOLE, Arg.WEIGHTS_PROJECTION, Arg.BIAS),
    *(Arg.DST, Arg.DST_ITER, Arg.DST_ITER_C),
)


def weights(problem: Lstm, tensors: Tensors, layers: range) -> Arguments:
    """Stack the layers' weights. Matrices get their input axis first (ldigo, ldio), and vectors become f32."""

    def stacked(name: str) -> Array:
        by_layer = [tensors[f"{name}{layer}"] for layer in layers]
        if name in ("peep", "proj"):
            return np.stack([tensor.read() for tensor in by_layer])
        return np.stack([reorder_gates(tensor, problem.gates, "ifzo") for tensor in by_layer])

    zero_bias = np.zeros((len(layers), problem.directions, 4, problem.dhc), np.float32)
    arguments: Arguments = {Arg.BIAS: memory(zero_bias)}
    for argument, name in MATRICES.items():
        if f"{name}0" in tensors:
            arguments[argument] = memory(np.ascontiguousarray(np.moveaxis(stacked(name), -1, 2)))
    for argument, name in VECTORS.items():
        if f"{name}0" in tensors:
            arguments[argument] = memory(np.ascontiguousarray(stacked(name), np.float32))
    return arguments


def lstm_primitive(direction: str, arguments: Arguments) -> Primitive:
    """Let oneDNN choose the layout of the matrices, and reorder them into it."""
    descriptors = {
        argument: describe(data, "any") if argument in MATRICES else descriptor
        for argument, (descriptor, data) in arguments.items()
    }
    primitive_desc = create(
        "lstm_forward_primitive_desc_create",
        engine(),
        INFERENCE,
        DIRECTIONS[direction],
        *(descriptors.get(argument) for argument in PARAMETERS),
        NO_FLAGS,
        NO_ATTRIBUTES,
    )
    packed: Arguments = {
        argument: reorder(arguments[argument], preferred_memory(primitive_desc, argument))
        for argument in MATRICES
        if argument in arguments
    }
    return Primitive(primitive_desc, arguments | packed)


def sequence_memory(problem: Lstm, staging: Staging, name: str) -> Memory:
    """Return src or dst as [T,N,C], in whichever of tnc and ntc is nearer to its own layout."""
    batch_first = name in staging.tensors and outer_order(staging.tensors[name])[0] == 1
    batch_first_order = (1, 0, 2, 3) if name == "dst" else (1, 0, 2)
    array = stage_or_zeros(problem, staging, name, batch_first_order if batch_first else ())
    channels = array[0, 0].size
    return memory(array, "bac" if batch_first else "abc", (problem.t, problem.mb, channels))


def lstm(problem: Lstm, tensors: Tensors, device: Device) -> Call:
    require_features(problem, "oneDNN", *OFFERED)
    # One primitive runs all layers only if their inputs are as wide as one direction's output.
    single_primitive = problem.l == 1 or problem.slc == problem.input_width(1) == problem.dic
    is_split = "--stack=split" in features(problem)
    decline_if(is_split and not single_primitive, "oneDNN's split stacks need slc equal to dic")
    layers_per_primitive = problem.l if single_primitive else 1
    staging = Staging(tensors)
    states = {argument: stage_or_zeros(problem, staging, name) for argument, name in STATES.items()}
    src = sequence_memory(problem, staging, "src")
    primitives = []
    for first in range(0, problem.l, layers_per_primitive):
        end = first + layers_per_primitive
        if end == problem.l:
            direction = problem.dir
            dst = sequence_memory(problem, staging, "dst")
        else:
            direction = problem.dir.removesuffix("sum")  # only the last layer adds its directions
            dst = memory(aligned_zeros((problem.t, problem.mb, problem.input_width(1)), problem.dt))
        arguments = weights(problem, tensors, range(first, end)) | {Arg.SRC: src, Arg.DST: dst}
        arguments |= {argument: memory(state[first:end]) for argument, state in states.items()}
        primitives.append(lstm_primitive(direction, arguments))
        src = dst

    def run() -> None:
        for primitive in primitives:
            primitive()

    return StagedCall(run, staging)
