"""Text and files become LSTM problems."""

from itertools import count
from typing import Any

from nnbench.drivers.base import Driver, Headers, loaded_dims, loaded_type
from nnbench.drivers.descriptors import parse_keyed
from nnbench.drivers.lstm import benchdnn
from nnbench.drivers.lstm.problem import OPTIONAL, SIZES, Lstm, link_prefix
from nnbench.drivers.options import INTEGER, Option, Values, choice, declared_options

CONVENTIONS: dict[str, dict[str, Any]] = {
    "onnx": {"gates": "iofz", "empty_state": "zero"},
    "torch": {},
    "onednn": {"stack": "split"},
    "tflite": {},
    "acl": {},
    "cldnn": {"gates": "iofz", "stack": "split", "rev_out": "step", "clip_gates": "ifz"},
}
OVERRIDES = tuple(Option(key, INTEGER, f"Overrides the descriptor's {key}, unless it is 0.") for key in SIZES[:3])


def build(values: Values, keys: dict[str, Any]) -> Lstm:
    options = {key: value for key, value in values.items() if key not in ("like", *SIZES)}
    return Lstm(**CONVENTIONS.get(values.get("like", ""), {}) | options | keys)


def without_dlc(keys: dict[str, Any], values: Values) -> dict[str, Any]:
    """dlc was the width of dst, which may hold both directions. Until there were projections, dic meant the cells."""
    dlc = keys.pop("dlc", 0)
    if dlc and "dhc" not in keys and "dic" in keys:
        keys["dhc"] = keys["dic"]
    elif dlc and "dic" not in keys and "proj" in values.get("with_", ()):
        keys["dic"] = dlc // 2 if values.get("dir") == "bi" and dlc != keys.get("sic") else dlc
    return keys


def parse(values: Values, descriptor: str) -> Lstm:
    keys = without_dlc(parse_keyed(descriptor, (*SIZES, "dlc")), values) | {
        key: values[key] for key in SIZES if values.get(key)
    }
    if "sic" not in keys:
        raise ValueError("sic is required, as in l1t50mb4sic256")
    for key, follows in ("slc", "sic"), ("dhc", "sic"), ("dic", "dhc"):
        keys[key] = keys.get(key) or keys[follows]
    return build(values, keys)


def infer(values: Values, headers: Headers) -> Lstm:
    first_names = {"bias": "b0", "peep": "peep0", "proj": "proj0", "projb": "projb0", "ln": "ln0"}
    found: dict[str, Any] = {"with_": tuple(name for name in OPTIONAL if first_names.get(name, name) in headers)}
    if "gates" in headers:
        found["part"] = "gemm" if "src" in headers else "elt"
    if values.get("part", found.get("part")) == "elt":
        main = "gates"
        mb, _, dhc = loaded_dims(headers, "gates", 3)
        sizes = {"mb": mb, "sic": dhc, "slc": dhc, "dhc": dhc, "dic": dhc}
    else:
        main = "src"
        t, mb, slc = loaded_dims(headers, "src", 3)
        directions, _, dhc, _ = loaded_dims(headers, "w0", 4)
        sic = loaded_dims(headers, "r0", 4)[3]
        dic = loaded_dims(headers, "proj0", 3)[1] if "proj0" in headers else dhc
        layers = next(layer for layer in count() if f"w{layer}" not in headers)
        sizes = {"l": layers, "t": t, "mb": mb, "sic": sic, "slc": slc, "dhc": dhc, "dic": dic}
        found["chain"] = next(link for link in count() if f"{link_prefix(link)}w0" not in headers)
        found["dir"] = "bi" if directions == 2 else "fwd"
    found["dt"] = values.get("dt") or loaded_type(headers, main, floats_only=True)
    if "scratch" in headers:
        found["out"] = (*Lstm.out, "scratch")
    return build({**found, **values}, sizes)


def default_shapes(values: Values) -> tuple[str, ...]:
    if values.get("part", "full") != "full":
        return "l1t1mb3sic19slc13", "l1t1mb1sic256"
    return "l2t7mb3sic19slc13", "l1t25mb4sic128"


DESCRIPTOR_HELP = (
    "l layers (1), t steps (1), mb batch (2), sic state width, slc input width (sic), dhc cells (sic), "
    "dic output width (dhc), n name"
)
DRIVERS = (
    Driver(
        name="lstm",
        summary="LSTM inference, with the options of clDNN, Arm, ONNX, PyTorch, TFLite and oneDNN.",
        descriptor_help=DESCRIPTOR_HELP,
        examples=(
            "--lstm --dir=bi --dt=f16 l2t10mb4slc24sic32",
            "--lstm --with=bias+peep+proj --couple=cifg --cell-clip=3 t5mb2sic16dhc40dic16",
        ),
        options=(
            Option("like", choice(*CONVENTIONS), "That framework's conventions, as defaults for the other options."),
            *declared_options(Lstm),
            *OVERRIDES,
        ),
        parse=parse,
        infer=infer,
        default_shapes=default_shapes,
    ),
    Driver(
        name="rnn",
        summary="benchdnn's spelling of --lstm --like=onednn.",
        descriptor_help=DESCRIPTOR_HELP,
        examples=("--rnn --alg=VANILLA_LSTM --direction=concat --cfg=bf16f32 --with-peephole=true l2t3mb4sic16",),
        options=(*benchdnn.OPTIONS, *OVERRIDES),
        parse=lambda values, descriptor: benchdnn.runnable(parse(benchdnn.translate(values), descriptor), values),
        infer=lambda values, headers: benchdnn.runnable(infer(benchdnn.translate(values), headers), values),
        default_shapes=default_shapes,
        primitive="lstm",
    ),
)
