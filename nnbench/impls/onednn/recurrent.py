"""oneDNN's recurrent networks, with the weights in the layout that it asks for."""

from ctypes import c_float
from typing import NamedTuple

import numpy as np

from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._arrays.staging import StagedCall, Staging, aligned_zeros, outer_order
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.recurrent import features, only_activation, reorder_gates, require_features, stage_or_zeros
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

OFFERED = (
    *("--dir=rev", "--dir=bisum", "--cdt", "--stack=split", "sic other than dic"),
    *("--with=peep", "--with=proj", "--lbr=false", "--with=attention"),
)
ACTIVATIONS = {"relu": 0x20, "leakyrelu": 0x20, "tanh": 0x21, "sigmoid": 0x29}  # dnnl_alg_kind_t
DIRECTIONS = {"fwd": 1, "rev": 2, "bi": 3, "bisum": 4}  # dnnl_rnn_direction_t
NO_FLAGS = 0
STATES = {"h0": Arg.SRC_ITER, "c0": Arg.SRC_ITER_C, "hn": Arg.DST_ITER, "cn": Arg.DST_ITER_C}
MATRICES = {Arg.WEIGHTS_LAYER: "w", Arg.WEIGHTS_ITER: "r", Arg.WEIGHTS_PROJECTION: "proj"}
VECTORS = {Arg.WEIGHTS_PEEPHOLE: "peep", Arg.BIAS: "b"}
# The orders in which the C functions take the descriptors.
LSTM_PARAMETERS = (
    *(Arg.SRC, Arg.SRC_ITER, Arg.SRC_ITER_C),
    *(Arg.WEIGHTS_LAYER, Arg.WEIGHTS_ITER, Arg.WEIGHTS_PEEPHOLE, Arg.WEIGHTS_PROJECTION, Arg.BIAS),
    *(Arg.DST, Arg.DST_ITER, Arg.DST_ITER_C),
)
WEIGHTS_AND_RESULTS = (Arg.WEIGHTS_LAYER, Arg.WEIGHTS_ITER, Arg.BIAS, Arg.DST, Arg.DST_ITER)
PARAMETERS = (Arg.SRC, Arg.SRC_ITER, *WEIGHTS_AND_RESULTS)
AUGRU_PARAMETERS = (Arg.SRC, Arg.SRC_ITER, Arg.AUGRU_ATTENTION, *WEIGHTS_AND_RESULTS)


class Signature(NamedTuple):
    """How the C function of a cell is called."""

    cell: str
    descriptors: tuple[Arg, ...]
    before_direction: tuple[int, ...] = ()
    after_flags: tuple[c_float, ...] = ()


def signature_of(problem: Recurrent) -> Signature:
    if isinstance(problem, Gru):
        prefix = "lbr_" if problem.lbr else ""
        if "attention" in problem.with_:
            return Signature(f"{prefix}augru", AUGRU_PARAMETERS)
        return Signature(f"{prefix}gru", PARAMETERS)
    if problem.driver == "elman":
        name, alpha, beta = only_activation(problem, "oneDNN", ACTIVATIONS)
        return Signature("vanilla_rnn", PARAMETERS, (ACTIVATIONS[name],), (c_float(alpha), c_float(beta)))
    return Signature("lstm", LSTM_PARAMETERS)


def weights(problem: Recurrent, tensors: Tensors, layers: range) -> Arguments:
    """Stack the layers' weights. Matrices get their input axis first (ldigo, ldio), and vectors become f32."""

    def stacked(name: str) -> Array:
        by_layer = [tensors[f"{name}{layer}"] for layer in layers]
        if name in ("peep", "proj"):
            return np.stack([tensor.read() for tensor in by_layer])
        return np.stack([reorder_gates(tensor, problem.gates, problem.gate_names) for tensor in by_layer])

    zero_bias = np.zeros((len(layers), problem.directions, problem.bias_rows, problem.dhc), np.float32)
    arguments: Arguments = {Arg.BIAS: memory(zero_bias)}
    for argument, name in MATRICES.items():
        if f"{name}0" in tensors:
            arguments[argument] = memory(np.ascontiguousarray(np.moveaxis(stacked(name), -1, 2)))
    for argument, name in VECTORS.items():
        if f"{name}0" in tensors:
            arguments[argument] = memory(np.ascontiguousarray(stacked(name), np.float32))
    return arguments


def cell_primitive(signature: Signature, direction: str, arguments: Arguments) -> Primitive:
    """Let oneDNN choose the layout of the matrices, and reorder them into it."""
    descriptors = {
        argument: describe(data, "any") if argument in MATRICES else descriptor
        for argument, (descriptor, data) in arguments.items()
    }
    primitive_desc = create(
        f"{signature.cell}_forward_primitive_desc_create",
        engine(),
        INFERENCE,
        *signature.before_direction,
        DIRECTIONS[direction],
        *(descriptors.get(argument) for argument in signature.descriptors),
        NO_FLAGS,
        *signature.after_flags,
        NO_ATTRIBUTES,
    )
    packed: Arguments = {
        argument: reorder(arguments[argument], preferred_memory(primitive_desc, argument))
        for argument in MATRICES
        if argument in arguments
    }
    return Primitive(primitive_desc, arguments | packed)


def sequence_memory(problem: Recurrent, staging: Staging, name: str) -> Memory:
    """Return src or dst as [T,N,C], in whichever of tnc and ntc is nearer to its own layout."""
    batch_first = name in staging.tensors and outer_order(staging.tensors[name])[0] == 1
    batch_first_order = (1, 0, 2, 3) if name == "dst" else (1, 0, 2)
    array = stage_or_zeros(problem, staging, name, batch_first_order if batch_first else ())
    channels = array[0, 0].size
    return memory(array, "bac" if batch_first else "abc", (problem.t, problem.mb, channels))


def require_documented(problem: Recurrent) -> None:
    """oneDNN's manual rules these out, though the library takes some of them."""
    decline_if("proj" in problem.with_ and problem.dt != "f32", "oneDNN's LSTM has no projection in 16 bits")
    is_one_pass = problem.l == 1 and problem.dir == "fwd"
    decline_if("attention" in problem.with_ and not is_one_pass, "oneDNN's AUGRU has one forward layer")


def recurrent(problem: Recurrent, tensors: Tensors, device: Device) -> Call:
    require_features(problem, "oneDNN", *OFFERED)
    require_documented(problem)
    signature = signature_of(problem)
    # One primitive runs all layers only if their inputs are as wide as one direction's output.
    single_primitive = problem.l == 1 or problem.slc == problem.input_width(1) == problem.dic
    is_split = "--stack=split" in features(problem)
    decline_if(is_split and not single_primitive, "oneDNN's split stacks need slc equal to dic")
    layers_per_primitive = problem.l if single_primitive else 1
    staging = Staging(tensors)
    states = {STATES[name]: stage_or_zeros(problem, staging, name) for pair in problem.states.items() for name in pair}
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
        if "attention" in tensors:
            arguments[Arg.AUGRU_ATTENTION] = memory(staging.dense("attention")[..., np.newaxis])
        primitives.append(cell_primitive(signature, direction, arguments))
        src = dst

    def run() -> None:
        for primitive in primitives:
            primitive()

    return StagedCall(run, staging)


lstm = gru = elman = recurrent
