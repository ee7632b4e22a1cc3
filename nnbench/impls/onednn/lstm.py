"""oneDNN's LSTM, with the weights in the layout that it asks for."""

import numpy as np

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.lstm import features, regated, require_features, staged
from nnbench.impls._peers.staging import StagedCall, Staging, aligned_zeros, outer_order
from nnbench.impls.onednn.library import create, engine
from nnbench.impls.onednn.primitive import (
    INFERENCE,
    Arg,
    Arguments,
    Memory,
    Primitive,
    describe,
    memory,
    reorder,
    wanted_by,
)
from nnbench.plugin import Call, Device
from nnbench.tensors.arrays import Array
from nnbench.tensors.tensor import Tensors

OFFERED = "--dir=rev", "--dir=bisum", "--with=peep", "--with=proj", "--cdt", "--stack=split", "sic other than dic"
DIRECTIONS = {"fwd": 1, "rev": 2, "bi": 3, "bisum": 4}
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
    """The matrices have their input axis first (ldigo, ldio). The vectors are f32, which every type accepts."""

    def stacked(name: str) -> Array:
        each = [tensors[f"{name}{layer}"] for layer in layers]
        return np.stack([t.read() if name in ("peep", "proj") else regated(t, problem.gates, "ifzo") for t in each])

    found: Arguments = {Arg.BIAS: memory(np.zeros((len(layers), problem.directions, 4, problem.dhc), np.float32))}
    for argument, name in (MATRICES | VECTORS).items():
        if f"{name}0" in tensors:
            values = stacked(name).astype(np.float32) if argument in VECTORS else np.moveaxis(stacked(name), -1, 2)
            found[argument] = memory(np.ascontiguousarray(values))
    return found


def primitive(direction: str, arguments: Arguments) -> Primitive:
    descriptors = {
        argument: describe(data, "any") if argument in MATRICES else descriptor
        for argument, (descriptor, data) in arguments.items()
    }
    given = map(descriptors.get, PARAMETERS)
    description = create(
        "lstm_forward_primitive_desc_create", engine(), INFERENCE, DIRECTIONS[direction], *given, 0, None
    )
    packed: Arguments = {
        arg: reorder(arguments[arg], wanted_by(description, arg)) for arg in MATRICES if arg in arguments
    }
    return Primitive(description, {**arguments, **packed})


def sequence(problem: Lstm, staging: Staging, name: str) -> Memory:
    rows_first = name in staging.tensors and outer_order(staging.tensors[name])[0] == 1
    array = staged(problem, staging, name, (1, 0, 2, 3)[: 3 + (name == "dst")] if rows_first else ())
    return memory(array, "bac" if rows_first else "abc", (problem.t, problem.mb, array[0, 0].size))


def lstm(problem: Lstm, tensors: Tensors, device: Device) -> Call:
    require_features(problem, "oneDNN", *OFFERED)
    # One primitive runs all layers only if their inputs are as wide as one direction's output.
    at_once = problem.l == 1 or problem.slc == problem.input_width(1) == problem.dic
    decline_if(not at_once and "--stack=split" in features(problem), "oneDNN's split stacks need slc equal to dic")
    staging, primitives = Staging(tensors), []
    states = {argument: staged(problem, staging, name) for argument, name in STATES.items()}
    src, depth = sequence(problem, staging, "src"), problem.l if at_once else 1
    for first in range(0, problem.l, depth):
        if first + depth == problem.l:
            direction, dst = problem.dir, sequence(problem, staging, "dst")
        else:
            direction = problem.dir.removesuffix("sum")
            dst = memory(aligned_zeros((problem.t, problem.mb, problem.input_width(1)), problem.dt))
        arguments = weights(problem, tensors, range(first, first + depth)) | {Arg.SRC: src, Arg.DST: dst}
        arguments |= {argument: memory(state[first : first + depth]) for argument, state in states.items()}
        primitives.append(primitive(direction, arguments))
        src = dst

    def run() -> None:
        for layers in primitives:
            layers()

    return StagedCall(run, staging)
