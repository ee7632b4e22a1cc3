"""The options of benchdnn that are about oneDNN itself."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from nnbench.allowances import Allowances, merged
from nnbench.drivers.contract.post_ops import POST_OPS
from nnbench.drivers.options import Kind, Option, choice
from nnbench.errors import Unsupported

FPMATH_MODES = {"strict": (), "tf32": ("tf32",), "bf16": ("bf16",), "f16": ("f16",), "any": ("bf16", "f16")}
ACC_MODES = ("strict", "relaxed", "any", "f32", "s32", "f16")
# These may stand anywhere, and none can change a result.
IGNORED = frozenset(
    [
        "--allow-enum-tags-only",
        "--attr-same-pd-check",
        "--canonical",
        "--check-ref-impl",
        "--cpu-isa-hints",
        "--execution-mode",
        "--fast-ref",
        "--global-impl",
        "--global-skip-impl",
        "--mem-check",
        "--memory-kind",
        "--mode-modifier",
        "--num-streams",
        "--skip-impl",
        "--stream-kind",
        "--summary",
    ]
)
# oneDNN's verbose_converter puts an engine on each line. A batch file may hold these, but the run's own hold.
HARMLESS_RUN_OPTION = re.compile("--engine=(?P<engine>cpu|gpu)(:[0-9]+)?|-v[0-9]*|--verbose(=[0-9]+)?", re.IGNORECASE)
ROUNDED_ARGUMENT = choice("dst", "diff_src", "diff_weights")
ROUNDING = choice("environment", "stochastic")
CONCAT_TRAP = (
    "benchdnn would convert to f32 here, since its --ddt is f32; here dst has the type of --sdt unless --ddt is given"
)


def check_post_ops(text: str) -> None:
    """A misspelt one is an error for every driver."""
    with suppress(Unsupported):
        POST_OPS.parse(text)


def refuse_post_ops(text: str) -> None:
    """oneDNN's LRN and concat take none either."""
    check_post_ops(text)
    raise Unsupported("post-ops outside contract")


def parse_rounding_modes(text: str) -> None:
    modes = []
    for entry in text.split("+"):
        argument, _, mode = entry.partition(":")
        ROUNDED_ARGUMENT.parse(argument)
        modes.append(ROUNDING.parse(mode.partition(":")[0]))
    if "stochastic" in modes:
        raise Unsupported("stochastic rounding")


def parse_fpmath(text: str) -> Any:
    """What follows a colon concerns integer weights, which no problem has."""
    return choice(*FPMATH_MODES).parse(text.partition(":")[0])


def granted_by(fpmath: str, acc_mode: str, types: Collection[str]) -> Allowances:
    """Return the allowances that the two attributes give to a problem whose tensors have these types."""
    granted = [f"products:{type}" for type in FPMATH_MODES[fpmath]]
    if acc_mode in ("relaxed", "any"):
        granted += [f"accumulate:{type}" for type in ("f16", "bf16") if type in types]
    elif acc_mode == "f16":
        granted.append("accumulate:f16")
    elif acc_mode == "f32":
        granted.append("ints-as-f32")
    return merged(granted)


def lacking(key: str, feature: str) -> Option:
    def parse(text: str) -> None:
        raise Unsupported(feature)

    return Option(key, Kind("TEXT", parse), f"Skipped: {feature}.")


def harmless(key: str) -> Option:
    return Option(key, Kind("TEXT", lambda text: None), "Accepted, without effect.")


# Every driver takes these, unless it has its own of that name. Their lists multiply the problems, as in benchdnn.
ATTRIBUTES = (
    lacking("attr_scales", "scales outside concat"),
    lacking("attr_zero_points", "zero points"),
    lacking("attr_precomputed_reductions", "precomputed reductions"),
    Option("attr_post_ops", Kind(POST_OPS.synopsis, refuse_post_ops), "Skipped: post-ops outside contract."),
    harmless("attr_scratchpad"),
    Option("attr_fpmath", Kind("MODE", parse_fpmath), "Allows products in tf32, bf16, f16 or any of them."),
    Option("attr_acc_mode", choice(*ACC_MODES), "Allows partial sums in a narrower type."),
    harmless("attr_deterministic"),
    lacking("attr_dropout", "dropout"),
    Option("attr_rounding_mode", Kind("ARG:MODE", parse_rounding_modes), "Skipped, unless MODE is environment."),
    lacking("buffer_prefix", "raw input files (use --load)"),
    *map(harmless, ("ctx_init", "ctx_exe")),
)
# benchdnn's rnn driver reads this attribute, and does not hand it on.
DROPPED_POST_OPS = Option("attr_post_ops", Kind(POST_OPS.synopsis, check_post_ops), "Accepted, without effect.")


def attributes_of(driver: str) -> tuple[Option, ...]:
    """Of two with the same name, the later one holds."""
    return (*ATTRIBUTES, DROPPED_POST_OPS) if driver == "rnn" else ATTRIBUTES
