"""Text and files become LRN problems."""

from typing import Any

from nnbench.drivers.base import Driver, Headers, loaded_dims, loaded_type, require
from nnbench.drivers.descriptors import parse_keyed
from nnbench.drivers.lrn.problem import PARAMETERS, Lrn
from nnbench.drivers.options import INTEGER, NUMBER, Option, Values, choice, declared_options
from nnbench.tensors.types import USUAL_FLOATS

EVEN_RULES = {"onnx": "high", "torch": "low", "onednn": "shrink"}


def build(values: Values, keys: dict[str, Any]) -> Lrn:
    options = dict(values)
    like = options.pop("like", None)
    if like:
        options.setdefault("even", EVEN_RULES[like])
    mb = options.pop("mb", 0)
    if mb:
        keys["mb"] = mb
    return Lrn(**keys | options)


def parse(values: Values, descriptor: str) -> Lrn:
    keys = parse_keyed(descriptor, ("mb", "ic", "id", "ih", "iw", "ls"), ("alpha", "beta", "k"))
    if "ic" not in keys:
        raise ValueError("ic is required, as in mb2ic16ih5")
    if "id" in keys:
        if ("ih" in keys) != ("iw" in keys):
            raise ValueError("with id, give both ih and iw, or neither")
        keys.setdefault("ih", keys["id"])
    if "ih" in keys:
        keys.setdefault("iw", keys["ih"])
    return build(values, keys)


def infer(values: Values, headers: Headers) -> Lrn:
    dims = loaded_dims(headers, "src")
    require(2 <= len(dims) <= 5, f"src has {len(dims)} axes, but LRN takes 2 to 5")
    keys = dict(zip(("mb", "ic", *("id", "ih", "iw")[5 - len(dims) :]), dims, strict=True))
    found = {"dt": values.get("dt") or loaded_type(headers, "src", USUAL_FLOATS)}
    if "diff_dst" in headers:
        found["dir"] = "BWD_D"
    return build({**found, **values, "mb": 0}, keys)


DRIVERS = (
    Driver(
        name="lrn",
        summary="Local response normalisation, forward and backward.",
        descriptor_help="mb batch (2), ic channels, id ih iw spatial sizes, ls window (5), alpha (1/8192), "
        "beta (0.75), k (1), n name",
        examples=(
            "--lrn --dir=FWD_I,BWD_D --tag=nchw,nChw16c mb2ic19ih27beta0.7",
            "--lrn --alg=within --even=low --dt=bf16 ic8ih9iw7ls4alpha1",
        ),
        options=(
            *declared_options(Lrn),
            Option("like", choice(*EVEN_RULES), "That framework's rule for even windows, unless --even is given."),
            Option("mb", INTEGER, "Overrides the descriptor's batch, unless it is 0."),
            *(
                Option(
                    key, INTEGER if key == "ls" else NUMBER, f"Gives {key} for --load, and overrides the descriptor's."
                )
                for key in PARAMETERS
            ),
        ),
        parse=parse,
        infer=infer,
        default_shapes=lambda _: ("mb2ic19ih13iw11", "mb2ic96ih27"),
    ),
)
