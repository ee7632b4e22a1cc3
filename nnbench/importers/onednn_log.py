"""The primitives that an ONEDNN_VERBOSE log shows being executed, in the spellings from MKL-DNN 0.x on.

The columns have changed from version to version, so each fact is found by its own pattern.
"""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nnbench.drivers import all_drivers
from nnbench.drivers.base import Problem
from nnbench.drivers.descriptors import parse_shapes
from nnbench.drivers.recurrent.int8_problem import Quantisable
from nnbench.drivers.rnn.grammar import CELLS, DIRECTIONS
from nnbench.errors import Unsupported, UsageError
from nnbench.importers.batch import Layer, translated
from nnbench.script.expand import options_by_flag

MAX_LOG_BYTES = 1 << 30
LONGEST_LINE = 1 << 18
MARKER = re.compile(r"(?:onednn|dnnl|mkldnn)_verbose,")
EXECUTION = re.compile(
    r"(?:v\d+,)?(?:[\d.]+,)?(?:primitive,)?exec(?::external)?,(?:[cg]pu[:\d]*,)?(rnn|lrn|concat|reduction),([^,]*)(.*)"
)
DESCRIPTOR = re.compile(r",((?:l|mb)?\d[\w.:+ -]*),\d")  # the time that follows shows that it is whole
# Version 1.0 has no space between some of these. An absent tensor has the type undef, which does not match.
MEMORY = re.compile(r"(?<![a-z_])([a-z][a-z_]{0,30})[_:]([a-z]{1,2}\d\w{0,9}):[ap0]*:\w+:(\w*)")
OMITTED = {"scales": "scales:", "post-ops": "post[-_]ops:", "strides": r":blocked:\w+:\d+x"}
# The role in a log of each optional input of a recurrent network.
RECURRENT_ROLES = {"bias": "bias", "h0": "src_iter", "c0": "src_iter", "peep": "wei_peephole", "proj": "wei_proj"}
CODES = ("u8", "s8")
ELMAN_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "logistic": "sigmoid"}


class Memory(NamedTuple):
    role: str
    type: str
    tag: str


class Execution(NamedTuple):
    primitive: str
    facts: str  # the columns between the implementation and the descriptor
    descriptor: str

    def find(self, pattern: str) -> str:
        found = re.search(pattern, self.facts)
        return found[1] if found else ""

    def memories(self, *roles: str) -> list[Memory]:
        found = map(Memory._make, MEMORY.findall(self.facts))
        return [memory for memory in found if memory.role in roles]

    def memory(self, *roles: str) -> Memory:
        if found := self.memories(*roles):
            return found[0]
        raise Unsupported(f"the line does not describe {roles[0]}")

    def problem(self, driver: str, descriptor: str = "", **options: str) -> Problem:
        """From options as one would type them. An empty one is left at its default."""
        declared = {option.key: option for option in options_by_flag(all_drivers()[driver]).values()}
        values = {key: declared[key].kind.parse(text) for key, text in options.items() if text}
        return all_drivers()[driver].parse(values, descriptor or self.descriptor)

    def omissions(self, kept: str = "") -> str:
        names = [name for name, pattern in OMITTED.items() if name != kept and re.search(pattern, self.facts)]
        return f"without its {' and '.join(names)}" if names else ""


def comment(*clauses: str) -> str:
    return "; ".join(filter(None, clauses))


def elman_activation(line: Execution) -> tuple[str, str]:
    """Return the value of --act, and a remark."""
    name = line.find(r"activation:eltwise_(\w+)")
    if name not in ELMAN_ACTIVATIONS:
        raise Unsupported("the line does not give the activation")
    return ELMAN_ACTIVATIONS[name], "the log does not give the slope of its ReLU" if name == "relu" else ""


def float_types(line: Execution) -> tuple[dict[str, str], str]:
    """Return the options that give the types of a recurrent network, and a remark."""
    dt = line.memory("src_layer").type
    # The cell state and the bias share --cdt. A log that gives the type of only one stands for both.
    cell_types = [memory.type for role in ("bias", "src_iter_c") for memory in line.memories(role)]
    gradient_types = [memory.type for memory in line.memories("diff_src_layer")]
    others = {"cdt": cell_types, "gdt": gradient_types}
    options = {"dt": dt} | {key: types[0] for key, types in others.items() if types and types[0] != dt}
    return options, f"with a cell state of {cell_types[0]}, as its bias" if len(set(cell_types)) > 1 else ""


def int8_types(line: Execution) -> tuple[dict[str, str], str]:
    """As `float_types`."""
    roles = {"dst": ("dst_layer",), "state": ("src_iter", "dst_iter")}
    coded = [name for name in roles if all(memory.type in CODES for memory in line.memories(*roles[name]))]
    options = {"quant": "static", "codes": line.memory("src_layer").type, "coded": "+".join(coded) or "none"}
    return options, "the log does not give its --scaling"


def pass_options(line: Execution) -> dict[str, str]:
    if line.find(",(backward)"):
        return {"prop": "BWD_DW", "grads": "overwrite" if line.find("flags:(O)") else "add"}
    return {"prop": "FWD_D"} if line.find(",(forward_training)") else {}


def recurrent(line: Execution) -> tuple[Problem, str]:
    alg = line.find(r"alg:(\w+)")
    cell = next((cell for name, cell in CELLS.items() if alg.startswith(name.lower())), None)
    if not cell:
        raise Unsupported(f"cell type {alg or 'unknown'}")
    kind = cell.grammar.problem
    src = line.memory("src_layer")
    dst = line.memory("dst_layer")
    tags = dict.fromkeys("ntc" if memory.tag == "bac" else "tnc" for memory in (src, dst))
    if not (direction := line.find(rf"directional_({'|'.join(DIRECTIONS)})")):
        raise Unsupported("the line does not give the direction")
    given = [name for name, role in RECURRENT_ROLES.items() if name in kind.optional and line.memories(role)]
    optional = "+".join([*given, *cell.inputs]) or "none"
    outputs = "+".join(kind.out) if line.memories("dst_iter") else "dst"
    options = {"dir": DIRECTIONS[direction], "with_": optional, "out": outputs, "tag": ":".join(tags)}
    is_int8 = src.type in CODES
    if is_int8 and not issubclass(kind, Quantisable):
        raise Unsupported(f"int8 {kind.cell_name}")
    types, remark = int8_types(line) if is_int8 else float_types(line)
    options |= types | pass_options(line) | {key: str(value) for key, value in cell.options.items()}
    slope = ""
    if kind.driver == "elman":
        options["act"], slope = elman_activation(line)
    return line.problem(kind.driver, like="onednn", **options), comment(remark, slope, line.omissions())


def lrn(line: Execution) -> tuple[Problem, str]:
    untyped = line.find(r"fdata:(\w+)")  # MKL-DNN 0.x
    data = Memory("data", "f32", untyped) if untyped else line.memory("data", "src")
    direction = "BWD_D" if line.find(",(backward)") else "FWD_D" if line.find(",(forward_training)") else "FWD_I"
    alg = line.find("alg:lrn_(across|within)")
    unknown = "alpha and k" if "ls" in line.descriptor else "ls, alpha, beta and k"
    problem = line.problem("lrn", like="onednn", dir=direction, dt=data.type, tag=data.tag, alg=alg)
    return problem, comment(f"the log does not give {unknown}", line.omissions())


def concat(line: Execution) -> tuple[Problem, str]:
    sources = line.memories("src")
    axis = line.find(r"axis:(\d+)")
    descriptor = line.descriptor.partition(" ")[0]  # older versions add the shape of dst
    if not axis or len(sources) != len(parse_shapes(descriptor)[0]):
        raise Unsupported("the line does not give the axis and each source")
    if len({source.type for source in sources}) > 1:
        raise Unsupported("sources of several types")
    dst = line.memory("dst")
    tags = [source.tag for source in sources]
    options = {"sdt": sources[0].type, "ddt": dst.type, "stag": ":".join(tags[:1] if len(set(tags)) == 1 else tags)}
    return line.problem("concat", descriptor, dtag=dst.tag, axis=axis, **options), line.omissions()


def post_op(entry: str) -> str:
    """Spell an entry of a log as benchdnn does. An operand's strides are left out."""
    name, *fields = (field for field in entry.split(":") if not re.fullmatch(r"\d+(x\d+)+", field))
    if name == "binary_select":
        operands = re.findall(r"\d+(?:\.[a-zA-Z]\w*)?", ".".join(fields[1:]))  # a mask, and perhaps a tag
        return f"{name}:{'.'.join(fields[:1])}.{':'.join(operands)}"
    if name.startswith("eltwise") and len(fields) == 3:  # before version 3, the result had a scale
        return f"{name}:{fields[0]}:{fields[1]}+linear:{fields[2]}"
    return ":".join([name, *fields])


def post_ops(line: Execution) -> str:
    """Older versions quote them, and end each with a semicolon."""
    entries = re.split(r"\+(?![0-9])|;", line.find(r"post[-_]ops:'?([^ ,']+)"))
    return "+".join(map(post_op, filter(None, entries)))


def contract(line: Execution) -> tuple[Problem, str]:
    src = line.memory("src")
    dst = line.memory("dst")
    alg = line.find(r"alg:(\w+)")
    if not alg or ":" not in line.descriptor:
        raise Unsupported("the line does not give the algorithm and both shapes")
    norm = {key: line.find(rf"\b{key}:([^ ,]+)") for key in ("p", "eps") if "norm" in alg}
    options = {"sdt": src.type, "ddt": dst.type, "stag": src.tag, "dtag": dst.tag if dst.tag != src.tag else ""}
    problem = line.problem("contract", alg=alg, attr_post_ops=post_ops(line), **options, **norm)
    return problem, line.omissions(kept="post-ops")


TRANSLATORS: dict[str, Callable[[Execution], tuple[Problem, str]]] = {
    "rnn": recurrent,
    "lrn": lrn,
    "concat": concat,
    "reduction": contract,
}


def translate(line: Execution) -> tuple[Problem, str]:
    if not line.descriptor:
        raise Unsupported("the line is cut short")
    return TRANSLATORS[line.primitive](line)


def executions(path: Path) -> Counter[tuple[str, Execution]]:
    """How often each one ran, with the name of oneDNN's kernel."""
    counts: Counter[tuple[str, Execution]] = Counter()
    size = 0
    marked = False
    with path.open(encoding="utf-8", errors="replace") as log:
        for line in iter(partial(log.readline, LONGEST_LINE), ""):
            size += len(line)  # a pipe has no size to ask for
            if size > MAX_LOG_BYTES or (size == len(line) and path.stat().st_size > MAX_LOG_BYTES):
                raise UsageError(f"{path} is larger than the limit of 1 GiB for a log; keep a part of it")
            # PowerShell's > and >> write UTF-16, also after UTF-8. oneDNN prints ASCII, which only gains zero bytes.
            for entry in MARKER.split(line.replace("\0", ""))[1:]:
                marked = True
                if found := EXECUTION.match(entry):
                    primitive, kernel, rest = found.groups()
                    facts, *after = DESCRIPTOR.split(rest, maxsplit=1)
                    descriptor = after[0] if after else ""
                    counts[f"{primitive}:{kernel}", Execution(primitive, facts, descriptor)] += 1
    if not marked:
        raise UsageError(f"{path} has no ONEDNN_VERBOSE line, and its name does not end in .onnx")
    return counts


def import_log(path: Path) -> list[Layer]:
    return [translated(name, partial(translate, line), count) for (name, line), count in executions(path).items()]
