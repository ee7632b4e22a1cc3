"""The layers that an importer found, as a batch file."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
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
    count: int = 1
    load: Path | None = None


def translated(name: str, translate: Callable[[], tuple[Problem, str]], count: int = 1) -> Layer:
    """`translate` gives the problem and the remark. The problem is kept only if its text will run."""
    try:
        problem, remark = translate()
        (job,) = parse_jobs(problem.words())
        return Layer(name, None, job.settled[1], count) if job.settled else Layer(name, problem, remark, count)
    except (Invalid, Unsupported, UsageError, ValueError) as refusal:
        return Layer(name, None, str(refusal), count)


def one_line(text: str, longest: int = LONGEST_NAME) -> str:
    """Other people's text, as it will be read back from a batch file."""
    shown = text if len(text) <= longest else f"{text[:longest]}..."
    return "".join(c if c.isprintable() else "?" for c in shown).translate(PLAIN_QUOTES)


def comment(text: str) -> str:
    return f"# {one_line(text, LONGEST_COMMENT)}"


def batch_lines(source: str, layers: Iterable[Layer]) -> Iterator[str]:
    """One line for each distinct problem, named NAME*COUNT after its first layer, as in benchdnn's files."""
    groups: dict[tuple[Problem | None, str, Path | None], list[Layer]] = defaultdict(list)
    for layer in layers:
        groups[layer.problem, layer.remark, layer.load].append(layer)
    yield comment(f"Imported from {source}")
    for (problem, remark, load), alike in sorted(groups.items(), key=lambda group: group[0][0] is None):
        first, *others = dict.fromkeys(one_line(layer.name) for layer in alike)
        count = sum(layer.count for layer in alike)
        if problem is None:
            yield comment(f"Not translated ({count}): {remark}: {', '.join([first, *others])}")
            continue
        text = str(problem.replace(name=first if count == 1 else f"{first}*{count}"))
        notes = "; ".join(filter(None, [text if load else "", remark, f"also {', '.join(others)}" if others else ""]))
        line = shlex.join([f"--{problem.driver}", f"--load={load}"]) if load else text
        yield f"{line}  {comment(notes)}" if notes else line
