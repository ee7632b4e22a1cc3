"""The layers that an importer found, as a batch file."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from nnbench.drivers.base import Problem
from nnbench.errors import Invalid, Unsupported, UsageError
from nnbench.script.expand import parse_jobs
from nnbench.script.tokens import PLAIN_QUOTES

LONGEST_NAME = 200
LONGEST_COMMENT = 2000


@dataclass(frozen=True)
class Layer:
    name: str
    problem: Problem | None  # None where it cannot be translated
    remark: str = ""  # why not, or what the problem leaves out
    count: int = 1  # how often it occurs
    load: Path | None = None  # the file with its weights, if they were saved
    is_constant: bool = False  # it reads only constants and shapes, so a runtime computes it once, if at all


@lru_cache(maxsize=1024)  # a loop in a model gives the same problem many times
def why_not_runnable(problem: Problem) -> str:
    (job,) = parse_jobs(problem.words())
    _, reason = job.settled or ("", "")
    return reason


def translated(name: str, translate: Callable[[], tuple[Problem, str]], count: int = 1) -> Layer:
    """Make a layer from the problem and the remark that `translate` gives, if the problem's text will run."""
    try:
        problem, remark = translate()
        reason = why_not_runnable(problem)
    except (Invalid, Unsupported, UsageError, ValueError) as refusal:
        return Layer(name, None, str(refusal), count)
    if reason:
        return Layer(name, None, reason, count)
    return Layer(name, problem, remark, count)


def one_line(text: str, longest: int = LONGEST_NAME) -> str:
    """Shorten text from a model or a log, and make it one line that a batch file gives back unchanged."""
    shown = text if len(text) <= longest else f"{text[:longest]}..."
    return "".join(c if c.isprintable() else "?" for c in shown).translate(PLAIN_QUOTES)


def comment(text: str) -> str:
    return f"# {one_line(text, LONGEST_COMMENT)}"


def batch_line(equal_layers: list[Layer]) -> str:
    """Write layers that differ only in name as one line, named NAME*COUNT after the first, as in benchdnn's files."""
    layer = equal_layers[0]
    first_name, *other_names = dict.fromkeys(one_line(layer.name) for layer in equal_layers)
    count = sum(layer.count for layer in equal_layers)
    if layer.problem is None:
        return comment(f"Not translated ({count}): {layer.remark}: {', '.join([first_name, *other_names])}")
    line = str(layer.problem.replace(name=first_name if count == 1 else f"{first_name}*{count}"))
    notes = []
    if layer.load:
        notes.append(line)
        line = shlex.join([f"--{layer.problem.driver}", f"--load={layer.load}"])
    if layer.remark:
        notes.append(layer.remark)
    if other_names:
        notes.append(f"also {', '.join(other_names)}")
    return f"{line}  {comment('; '.join(notes))}" if notes else line


def batch_lines(heading: str, layers: Iterable[Layer]) -> Iterator[str]:
    """Yield a line for each distinct problem, and then comments on what was not translated."""
    groups: dict[tuple[Problem | None, str, Path | None], list[Layer]] = defaultdict(list)
    constant_layers = 0
    for layer in layers:
        if layer.is_constant:
            constant_layers += layer.count
        else:
            groups[layer.problem, layer.remark, layer.load].append(layer)
    yield comment(heading)
    yield from map(batch_line, sorted(groups.values(), key=lambda group: group[0].problem is None))
    if constant_layers:
        yield comment(f"Left out ({constant_layers}): layers that read only constants and shapes")
