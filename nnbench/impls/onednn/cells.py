"""How oneDNN's C functions describe the two passes of each recurrent cell."""

from collections.abc import Mapping
from ctypes import c_float, c_void_p
from typing import NamedTuple

from nnbench.drivers.gru.problem import Gru
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.impls._peers import decline_if
from nnbench.impls._peers.recurrent import only_activation, require_features
from nnbench.impls.onednn.library import create, engine
from nnbench.impls.onednn.primitive import BACKWARD, DIFF, INFERENCE, NO_ATTRIBUTES, TRAINING, Arg

OFFERED = (
    *("--dir=rev", "--dir=bisum", "--cdt", "--stack=split", "sic other than dic"),
    *("--with=peep", "--with=proj", "--lbr=false", "--with=attention"),
)
ACTIVATIONS = {"relu": 0x20, "leakyrelu": 0x20, "tanh": 0x21, "sigmoid": 0x29}  # dnnl_alg_kind_t
DIRECTIONS = {"fwd": 1, "rev": 2, "bi": 3, "bisum": 4}  # dnnl_rnn_direction_t
# dnnl_rnn_flags_t
NO_FLAGS = 0
OVERWRITE_DIFF_WEIGHTS = 1
# The orders in which the C functions take the descriptors.
LSTM_PARAMETERS = (
    *(Arg.SRC, Arg.SRC_ITER, Arg.SRC_ITER_C),
    *(Arg.WEIGHTS_LAYER, Arg.WEIGHTS_ITER, Arg.WEIGHTS_PEEPHOLE, Arg.WEIGHTS_PROJECTION, Arg.BIAS),
    *(Arg.DST, Arg.DST_ITER, Arg.DST_ITER_C),
)
WEIGHTS_AND_RESULTS = (Arg.WEIGHTS_LAYER, Arg.WEIGHTS_ITER, Arg.BIAS, Arg.DST, Arg.DST_ITER)
PARAMETERS = (Arg.SRC, Arg.SRC_ITER, *WEIGHTS_AND_RESULTS)
AUGRU_PARAMETERS = (Arg.SRC, Arg.SRC_ITER, Arg.AUGRU_ATTENTION, *WEIGHTS_AND_RESULTS)
Descriptors = Mapping[int, c_void_p]


class Signature(NamedTuple):
    """How the C functions of a cell are called."""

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


def require_offered(problem: Recurrent) -> None:
    """oneDNN's manual also rules out some problems that the library takes."""
    require_features(problem, "oneDNN", *OFFERED)
    decline_if("proj" in problem.with_ and problem.dt != "f32", "oneDNN's LSTM has no projection in 16 bits")
    is_one_pass = problem.l == 1 and problem.dir == "fwd"
    decline_if("attention" in problem.with_ and not is_one_pass, "oneDNN's AUGRU has one forward layer")


def forward_desc(
    problem: Recurrent, direction: str, descriptors: Descriptors, attributes: c_void_p | None = NO_ATTRIBUTES
) -> c_void_p:
    signature = signature_of(problem)
    return create(
        f"{signature.cell}_forward_primitive_desc_create",
        engine(),
        INFERENCE if problem.prop == "FWD_I" else TRAINING,
        *signature.before_direction,
        DIRECTIONS[direction],
        *map(descriptors.get, signature.descriptors),
        NO_FLAGS,
        *signature.after_flags,
        attributes,
    )


def backward_desc(problem: Recurrent, direction: str, descriptors: Descriptors, forward: c_void_p) -> c_void_p:
    signature = signature_of(problem)
    return create(
        f"{signature.cell}_backward_primitive_desc_create",
        engine(),
        BACKWARD,
        *signature.before_direction,
        DIRECTIONS[direction],
        *map(descriptors.get, signature.descriptors),
        *(descriptors.get(DIFF + argument) for argument in signature.descriptors),
        OVERWRITE_DIFF_WEIGHTS if problem.grads == "overwrite" else NO_FLAGS,
        *signature.after_flags,
        forward,
        NO_ATTRIBUTES,
    )
