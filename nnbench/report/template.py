"""--perf-template: benchdnn's line of figures for each test."""

import re
from collections.abc import Mapping

from nnbench.errors import UsageError, suggestion
from nnbench.record import Record
from nnbench.report.text import printable, problem_words

Defaults = Mapping[str, Mapping[str, str]]  # by driver, the options' values where a problem does not name them

FIGURES = "%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%"
DEFAULT = f"perf,%engine%,%impl%,%name%,%prb%,{FIGURES}"
RECURRENT = ("lstm", "gru", "elman")
CSV_FIELDS = {
    **dict.fromkeys(RECURRENT, "%prop%,%cfg%,%stag%,%alg%,%activation%,%direction%"),
    "lrn": "%dir%,%dt%,%tag%,%alg%",
    "concat": "%sdt%,%ddt%,%stag%,%dtag%,%axis%",
    "contract": "%sdt%,%ddt%,%stag%,%dtag%,%alg%",
}
TOKEN = re.compile("%([-0+=]?)([KMG]?)([^%]*)%")
STATISTICS = {"-": "min", "0": "avg", "+": "max", "=": "median"}
UNITS = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}
UNMEASURED = ("clocks", "freq", "cpdtime")
NUMBERS = ("time", "ops", "flops", "ibytes", "obytes", "iobytes", "bw", "cptime", "ctime", *UNMEASURED)
TEXTS = (
    *("driver", "engine", "impl", "idx", "name", "desc", "prb", "attr", "alg", "cfg", "dt", "sdt", "ddt", "tag"),
    *("stag", "dtag", "wtag", "stat_tag", "axis", "dir", "prop", "direction", "activation", "flags", "group", "mb"),
    *("ctx-init", "ctx-exe"),
)
DIRECTIONS = {"fwd": "left2right", "rev": "right2left", "bi": "concat", "bisum": "sum"}
ACTIVATIONS = {"relu": "RELU", "leakyrelu": "RELU", "sigmoid": "LOGISTIC", "tanh": "TANH"}


def numbers_of(record: Record, statistic: str) -> dict[str, float]:
    ms = {"0": record.mean_ms, "+": record.max_ms, "=": record.median_ms}.get(statistic, record.min_ms) or 0
    moved = record.input_bytes + record.output_bytes
    per_second = 1e3 / ms if ms else 0
    return {
        "time": ms,
        "ops": record.flops,
        "flops": record.flops * per_second,
        "ibytes": record.input_bytes,
        "obytes": record.output_bytes,
        "iobytes": moved,
        "bw": moved * per_second,
        **dict.fromkeys(("cptime", "ctime"), record.prepare_ms or 0),
        **dict.fromkeys(UNMEASURED, 0),
    }


def both_shapes(src: str, axes: str | None) -> str:
    """A reduction's SRC:DST. Without --axes, all are reduced."""
    dst = ["1" if axes is None or str(axis) in axes.split("+") else size for axis, size in enumerate(src.split("x"))]
    return f"{src}:{'x'.join(dst)}"


def cell_texts(driver: str, texts: Mapping[str, str]) -> dict[str, str]:
    """Name a recurrent cell as benchdnn does."""
    if driver == "gru":
        variant = "VANILLA" if texts.get("lbr") == "false" else "LBR"
        return {"alg": f"{variant}_{'AUGRU' if 'attention' in texts.get('with', '') else 'GRU'}"}
    if driver == "elman":
        activation = texts.get("act", "")
        return {"alg": "VANILLA_RNN", "activation": ACTIVATIONS.get(activation.partition(":")[0], activation)}
    return {"alg": "VANILLA_LSTM"}


def texts_of(record: Record, number: int, defaults: Defaults) -> dict[str, str]:
    *options, descriptor = problem_words(record) or [""]
    options += record.hidden_options
    texts = dict(defaults.get(record.driver, {})) | dict(word[2:].partition("=")[::2] for word in options)
    if record.driver in RECURRENT:
        texts |= {
            "prop": texts.get("prop", "FWD_I").upper(),
            **cell_texts(record.driver, texts),
            "direction": DIRECTIONS.get(texts.get("dir", ""), ""),
        }
        texts |= {"cfg": texts.get("dt", "") + texts.get("cdt", ""), "stag": texts.get("tag", "")}
    if record.driver == "contract":
        descriptor = both_shapes(descriptor, texts.get("axes"))
    return {"ddt": texts.get("sdt", ""), **texts} | {
        "driver": record.driver,
        "engine": record.engine,
        "impl": record.impl,
        "idx": str(number + 1),
        "name": record.name,
        "desc": descriptor,
        "prb": record.repro,
        "attr": " ".join(word for word in options if word.startswith("--attr")),
    }


class Template:
    def __init__(self, text: str, defaults: Defaults) -> None:
        self.text = DEFAULT if text == "def" else text
        self.defaults = defaults
        self.last_template = ""  # whose header is the latest one printed
        self.total_min_ms = 0.0
        self.total_mean_ms = 0.0
        for _, _, name in TOKEN.findall(self.text):
            if name not in (*NUMBERS, *TEXTS):
                hint = suggestion(name, (*NUMBERS, *TEXTS))
                raise UsageError(f"--perf-template: %{printable(name)}% is not a known field{hint}")

    def total(self) -> str:
        return f"total perf: min(ms):{self.total_min_ms:g} avg(ms):{self.total_mean_ms:g}"

    def lines(self, record: Record, number: int) -> list[str]:
        """The test's line, after a header if the columns are new."""
        self.total_min_ms += record.min_ms or 0
        self.total_mean_ms += record.mean_ms or 0
        csv = f"perf,%engine%,%impl%,%name%,{CSV_FIELDS.get(record.driver, '%driver%')},%attr%,%desc%,{FIGURES}"
        template = csv if self.text == "csv" else self.text
        texts = {name: printable(text) for name, text in texts_of(record, number, self.defaults).items()}

        def heading(token: re.Match[str]) -> str:
            statistic, unit, name = token.groups()
            return f"{STATISTICS[statistic]}_{unit}{name}" if statistic else unit + name

        def value(token: re.Match[str]) -> str:
            statistic, unit, name = token.groups()
            return f"{numbers_of(record, statistic)[name] / UNITS[unit]:g}" if name in NUMBERS else texts.get(name, "")

        line = TOKEN.sub(value, template)
        if template == self.last_template:
            return [line]
        self.last_template = template
        return [f"Template entries: {template}", TOKEN.sub(heading, template), line]
