"""The options of benchdnn that are about oneDNN itself."""

from nnbench.drivers.options import Kind, Option
from nnbench.errors import Unsupported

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
    lacking("attr_post_ops", "post-ops"),
    *map(harmless, ("attr_scratchpad", "attr_fpmath", "attr_acc_mode", "attr_deterministic")),
    lacking("attr_dropout", "dropout"),
    lacking("attr_rounding_mode", "rounding modes"),
    lacking("buffer_prefix", "raw input files (use --load)"),
    *map(harmless, ("ctx_init", "ctx_exe")),
)
