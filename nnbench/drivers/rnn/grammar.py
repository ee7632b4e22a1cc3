"""The options of benchdnn's --rnn, translated into those of --lstm, --gru and --elman."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nnbench.drivers.base import Driver, Headers, require
from nnbench.drivers.elman.grammar import GRAMMAR as ELMAN
from nnbench.drivers.gru.grammar import GRAMMAR as GRU
from nnbench.drivers.lstm.grammar import DRIVERS as LSTM_DRIVERS
from nnbench.drivers.lstm.grammar import GRAMMAR as LSTM
from nnbench.drivers.options import BOOLEAN, Kind, Option, Values, choice
from nnbench.drivers.recurrent.activations import parse_activations
from nnbench.drivers.recurrent.grammar import OVERRIDES, Grammar
from nnbench.drivers.recurrent.int8_problem import CODES
from nnbench.drivers.recurrent.problem import Recurrent
from nnbench.errors import Invalid, InvalidCase


class Algorithm(NamedTuple):
    grammar: Grammar[Any]
    options: Values
    inputs: tuple[str, ...] = ()  # beside the bias and the initial states


CELLS = {
    "VANILLA_RNN": Algorithm(ELMAN, {}),
    "VANILLA_LSTM": Algorithm(LSTM, {}),
    "VANILLA_GRU": Algorithm(GRU, {"lbr": False}),
    "LBR_GRU": Algorithm(GRU, {"lbr": True}),
    "VANILLA_AUGRU": Algorithm(GRU, {"lbr": False}, ("attention",)),
    "LBR_AUGRU": Algorithm(GRU, {"lbr": True}, ("attention",)),
}
# benchdnn's RELU is leaky.
ELMAN_ACTIVATIONS = {"RELU": "leakyrelu:0.9", "LOGISTIC": "sigmoid", "TANH": "tanh"}
# The activations of each driver under --skip-nonlinear.
LINEAR = {
    "elman": "affine:0.5:0",
    "gru": "affine:0.5:0+affine:0.75:0",
    "lstm": "affine:0.5:0+affine:0.75:0+affine:1.25:0",
}
DIRECTIONS = {"left2right": "fwd", "right2left": "rev", "concat": "bi", "sum": "bisum"}
FLOAT_CONFIGS = {
    "f32": {},
    "bf16": {"dt": "bf16"},
    "f16": {"dt": "f16"},
    "bf16f32": {"dt": "bf16", "cdt": "f32"},
    "f16f32": {"dt": "f16", "cdt": "f32"},
}
# Each names the types of h0, src, hn and dst.
INT8_CONFIGS = {
    f"{state}{codes}{state}{dst}": {
        "quant": "static",
        "codes": codes,
        "coded": tuple(name for name, type in (("dst", dst), ("state", state)) if type == codes),
    }
    for codes in CODES
    for state in (codes, "f32")
    for dst in (codes, "f32")
}
SCALING = choice("none", "common", "per_oc")
SEQUENCE_TAG = choice("any", "tnc", "ntc", aliases={"abc": "tnc", "abx": "tnc", "bac": "ntc"})
WEIGHT_TAG = choice("any", "ldigo", "ldgoi", aliases={"abcde": "ldigo", "abx": "ldigo", "abdec": "ldgoi"})


def parse_tags(text: str) -> tuple[str, str, str]:
    parts = text.split(":")
    if len(parts) not in (1, 3):
        raise ValueError("expected SRC:WEIGHTS:DST, such as tnc:ldigo:ntc, or one tag for src and dst")
    src, weights, dst = parts if len(parts) == 3 else (text, "any", text)
    return SEQUENCE_TAG.parse(src), WEIGHT_TAG.parse(weights), SEQUENCE_TAG.parse(dst)


OPTIONS = (
    Option("prop", choice("FWD_I", "FWD_D", "BWD_DW"), "As for --lstm. The gradients are f32.", "FWD_I"),
    Option("cfg", choice(*FLOAT_CONFIGS, *INT8_CONFIGS), "The types. Those of int8 are --quant=static.", "f32"),
    Option("tag", Kind("SRC:WEIGHTS:DST", parse_tags, ":".join), "The layouts.", ("any", "any", "any")),
    Option("alg", choice(*CELLS), "The cell.", "VANILLA_RNN"),
    Option("with_peephole", BOOLEAN, "Adds peep to --with.", False),
    Option("with_projection", BOOLEAN, "Adds proj to --with.", False),
    Option("scaling", SCALING, "As for --lstm. No effect on floats.", "common"),
    Option("scaling_proj", SCALING, "Likewise, of the projection.", "common"),
    Option("direction", choice(*DIRECTIONS), "As --dir=fwd, rev, bi and bisum.", "left2right"),
    Option(
        "activation", choice(*ELMAN_ACTIVATIONS, "UNDEF"), "Of VANILLA_RNN. RELU has the slope 0.9 below 0.", "RELU"
    ),
    Option("skip_nonlinear", BOOLEAN, "Each activation becomes a multiplication by a constant.", False),
    Option("trivial_strides", BOOLEAN, "As for --lstm.", True),
    Option("flags", choice("O"), "The gradients of the weights are overwritten, not added to."),
)
DEFAULTS = {option.key: option.default for option in OPTIONS}


def driver_name(given: Values) -> str:
    name: str = CELLS[given.get("alg", DEFAULTS["alg"])].grammar.problem.driver
    return name


def optional_inputs(values: Values) -> tuple[str, ...]:
    cell = CELLS[values["alg"]]
    inputs = ["bias", *cell.grammar.problem.states, *cell.inputs]
    if values["with_peephole"]:
        inputs.append("peep")
    if values["with_projection"]:
        inputs.append("proj")
    return tuple(inputs)


def activations(values: Values) -> Values:
    driver = driver_name(values)
    if values["skip_nonlinear"]:
        return {"act": parse_activations(LINEAR[driver])}
    if driver != "elman":
        return {}
    if values["activation"] not in ELMAN_ACTIVATIONS:
        raise InvalidCase("VANILLA_RNN needs an activation")
    return {"act": parse_activations(ELMAN_ACTIVATIONS[values["activation"]])}


def training(values: Values) -> Values:
    if values["prop"] != "BWD_DW":
        return {"prop": values["prop"]}
    return {
        "prop": "BWD_DW",
        "grads": "overwrite" if values["flags"] else "add",
        "gdt": None if values["cfg"] == "f32" else "f32",
    }


def quantisation(values: Values) -> Values:
    if values["cfg"] not in INT8_CONFIGS:
        return {}
    if driver_name(values) == "elman":
        raise InvalidCase("only an LSTM or a GRU has int8")
    is_projected = values["with_projection"] and driver_name(values) == "lstm"
    keys = ("scaling", "scaling_proj") if is_projected else ("scaling",)
    if any(values[key] == "none" for key in keys):
        raise InvalidCase("int8 needs a scaling, common or per_oc")
    return INT8_CONFIGS[values["cfg"]] | {key: values[key] for key in keys}


def translate(values: Values) -> Values:
    src, weights, dst = (
        default if tag == "any" else tag for tag, default in zip(values["tag"], ("tnc", "ldgoi", "tnc"), strict=True)
    )
    return {
        "like": "onednn",
        "dir": DIRECTIONS[values["direction"]],
        "with_": optional_inputs(values),
        "tag": (src,) if src == dst else (src, dst),
        "wtag": weights,
        "trivial_strides": values["trivial_strides"],
        **CELLS[values["alg"]].options,
        **FLOAT_CONFIGS.get(values["cfg"], {}),
        **quantisation(values),
        **activations(values),
        **training(values),
        **{key: values[key] for key in ("l", "t", "mb") if key in values},
    }


def runnable(given: Values, make: Callable[[Grammar[Recurrent], Values], Recurrent]) -> Recurrent:
    """Skip what is invalid, since benchdnn's files count on that."""
    values = DEFAULTS | dict(given)
    problem = make(CELLS[values["alg"]].grammar, translate(values))
    try:
        require(set(problem.with_) <= set(problem.optional), "only an LSTM has peepholes or a projection")
        problem.validate()
    except Invalid as error:
        raise InvalidCase(error) from None
    return problem


def parse(given: Values, descriptor: str) -> Recurrent:
    return runnable(given, lambda grammar, values: grammar.parse(values, descriptor))


def infer(given: Values, headers: Headers) -> Recurrent:
    return runnable(given, lambda grammar, values: grammar.infer(values, headers))


DRIVERS = (
    Driver(
        name="rnn",
        summary="benchdnn's spelling of --lstm, --gru and --elman, with --like=onednn.",
        descriptor_help=LSTM_DRIVERS[0].descriptor_help,
        examples=(
            "--rnn --alg=VANILLA_LSTM --direction=concat --cfg=bf16f32 --with-peephole=true l2t3mb4sic16",
            "--rnn --alg=VANILLA_RNN,LBR_GRU,VANILLA_AUGRU --activation=TANH t3mb4sic16",
        ),
        options=(*OPTIONS, *OVERRIDES),
        parse=parse,
        infer=infer,
        default_shapes=LSTM.default_shapes,
        primitive="lstm",
        choose_primitive=driver_name,
    ),
)
