"""--replay: the settings of a saved failure, which hold for the one problem that follows."""

import math
import os
from pathlib import Path

from nnbench.errors import refusing_os_errors
from nnbench.job import Replay
from nnbench.record import Record
from nnbench.report.text import printable
from nnbench.settings import FILLS, Settings

SYNOPSIS = "seed:N,fill:A+B[,timeout:SECONDS]"


def parse_replay(text: str) -> Replay:
    """Raises ValueError."""
    pairs = [member.partition(":") for member in text.lower().split(",")]
    if sorted(key for key, _, _ in pairs) not in (["fill", "seed"], ["fill", "seed", "timeout"]):
        raise ValueError(f"expected {SYNOPSIS}")
    values = {key: value for key, _, value in pairs}
    fills = tuple(values["fill"].split("+"))
    if not set(fills) <= FILLS.keys():
        raise ValueError(f"expected fills among {', '.join(FILLS)}")
    timeout = float(values["timeout"]) if "timeout" in values else None
    if timeout is not None and not 0 < timeout < math.inf:
        raise ValueError("expected a timeout above 0")
    return Replay(int(values["seed"]), fills, timeout)


def replay_lines(failure: Record, settings: Settings) -> str:
    """What makes a batch run this failure again."""
    timeout = f",timeout:{settings.timeout!r}" if failure.kind == "timeout" else ""
    return f"--replay=seed:{settings.seed},fill:{'+'.join(settings.fills)}{timeout}\n{failure.problem}\n"


def save_failure(path: Path, failure: Record, settings: Settings) -> None:
    """Appends, so that what an earlier run found is not lost."""
    text = f"# {printable(failure.reason)}\n# nnbench {printable(failure.repro)}\n{replay_lines(failure, settings)}"
    with refusing_os_errors("write", path):
        separator = "\n" if lacks_last_line_feed(path) else ""
        with path.open("a", encoding="utf-8") as file:
            file.write(separator + text)


def lacks_last_line_feed(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"
