"""The options of benchdnn's --rnn, translated into those of --lstm."""

from typing import Any

from nnbench.drivers.lstm.activations import parse_activations
from nnbench.drivers.lstm.problem import Lstm
from nnbench.drivers.options import BOOLEAN, Kind, Option, Values, choice
from nnbench.errors import Invalid, InvalidCase, Unsupported

CELLS = ("VANILLA_RNN", "VANILLA_LSTM", "VANILLA_GRU", "LBR_GRU", "VANILLA_AUGRU", "LBR_AUGRU")
DIRECTIONS = {"left2right": "fwd", "right2left": "rev", "concat": "bi", "sum": "bisum"}
FLOAT_CONFIGS = {
    "f32": {},
    "bf16": {"dt": "bf16"},
    "f16": {"dt": "f16"},
    "bf16f32": {"dt": "bf16", "cdt": "f32"},
    "f16f32": {"dt": "f16", "cdt": "f32"},
}
INT8_CONFIGS = tuple(
    form.format(q) for q in ("u8", "s8") for form in ("{0}{0}{0}{0}", "{0}{0}{0}f32", "f32{0}f32{0}", "f32{0}f32f32")
)
LINEAR = parse_activations("affine:0.5:0+affine:0.75:0+affine:1.25:0")
SEQUENCE_TAG = choice("any", "tnc", "ntc", aliases={"abc": "tnc", "abx": "tnc", "bac": "ntc"})
WEIGHT_TAG = choice("any", "ldigo", "ldgoi", aliases={"abcde": "ldigo", "abx": "ldigo", "abdec": "ldgoi"})
NO_EFFECT = "No effect on a float LSTM's inference."


def parse_tags(text: str) -> tuple[str, str, str]:
    parts = text.split(":")
    if len(parts) not in (1, 3):
        raise ValueError("expected SRC:WEIGHTS:DST, such as tnc:ldigo:ntc, or one tag for src and dst")
    src, weights, dst = parts if len(parts) == 3 else (text, "any", text)
    return SEQUENCE_TAG.parse(src), WEIGHT_TAG.parse(weights), SEQUENCE_TAG.parse(dst)


OPTIONS = (
    Option("prop", choice("FWD_I", "FWD_D", "BWD_DW"), "Backward problems are skipped.", "FWD_I"),
    Option("cfg", choice(*FLOAT_CONFIGS, *INT8_CONFIGS), "The types; int8 problems are skipped.", "f32"),
    Option("tag", Kind("SRC:WEIGHTS:DST", parse_tags, ":".join), "The layouts.", ("any", "any", "any")),
    Option("alg", choice(*CELLS), "The cell; all but VANILLA_LSTM are skipped.", "VANILLA_RNN"),
    Option("with_peephole", BOOLEAN, "Adds peep to --with.", False),
    Option("with_projection", BOOLEAN, "Adds proj to --with.", False),
    Option("scaling", choice("none", "common", "per_oc"), NO_EFFECT),
    Option("scaling_proj", choice("none", "common", "per_oc"), NO_EFFECT),
    Option("direction", choice(*DIRECTIONS), "As --dir=fwd, rev, bi and bisum.", "left2right"),
    Option("activation", choice("RELU", "LOGISTIC", "TANH", "UNDEF"), NO_EFFECT),
    Option("skip_nonlinear", BOOLEAN, "Each activation becomes a multiplication by a constant.", False),
    Option("trivial_strides", BOOLEAN, "As for --lstm.", True),
    Option("flags", choice("O"), NO_EFFECT),
)
DEFAULTS = {option.key: option.default for option in OPTIONS}


def translate(given: Values) -> dict[str, Any]:
    values = DEFAULTS | dict(given)
    src, weights, dst = (
        default if tag == "any" else tag for tag, default in zip(values["tag"], ("tnc", "ldgoi", "tnc"), strict=True)
    )
    optional = ["bias", "h0", "c0"]
    if values["with_peephole"]:
        optional.append("peep")
    if values["with_projection"]:
        optional.append("proj")
    return {
        "like": "onednn",
        "dir": DIRECTIONS[values["direction"]],
        "with_": tuple(optional),
        "tag": (src,) if src == dst else (src, dst),
        "wtag": weights,
        "trivial_strides": values["trivial_strides"],
        **FLOAT_CONFIGS.get(values["cfg"], {}),
        **({"act": LINEAR} if values["skip_nonlinear"] else {}),
        **{key: values[key] for key in ("l", "t", "mb") if key in values},
    }


def runnable(problem: Lstm, given: Values) -> Lstm:
    """Skip what nnbench lacks and, since benchdnn's files count on it, what is invalid."""
    values = DEFAULTS | dict(given)
    if values["alg"] != "VANILLA_LSTM":
        raise Unsupported(f"cell type {values['alg']}")
    if values["prop"] == "BWD_DW":
        raise Unsupported("backward LSTM")
    if values["cfg"] in INT8_CONFIGS:
        raise Unsupported("int8 LSTM")
    try:
        problem.validate()
    except Invalid as error:
        raise InvalidCase(error) from None
    return problem
