"""Report files: a .jsonl file grows as tests end, and the other formats are written whole at the end."""

import importlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from nnbench.errors import UsageError, complaining, suggestion
from nnbench.paths import check_writable
from nnbench.record import Record
from nnbench.report.jsonl import DECODER, encode, end_last_line

# Each format is a module of nnbench.report with write(records, stream, baseline), loaded when it is needed.
FORMATS = {".csv": "spreadsheet", ".xml": "junit", ".md": "markdown", ".html": "page"}


def is_jsonl(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl"


def check_report_paths(paths: Sequence[Path]) -> None:
    """Raises UsageError for what would fail at the end of a long run."""
    suffixes = [".jsonl", *FORMATS]
    for path in paths:
        if path.suffix.lower() not in suffixes:
            hint = suggestion(path.suffix, suffixes)
            raise UsageError(f"--report={path}: expected a name that ends in one of {' '.join(suffixes)}{hint}")
        check_writable(path)


@contextmanager
def replacing(path: Path) -> Iterator[IO[str]]:
    """A reader sees the old file or the whole new one. A device or a pipe is written in place."""
    target = Path(os.path.realpath(path))
    in_place = target.exists() and not target.is_file()
    draft = target if in_place else target.with_name(f".nnbench-{os.getpid()}.tmp")
    with complaining("write", path):
        try:
            with draft.open("w", encoding="utf-8", newline="") as stream:
                yield stream
            if not in_place:
                draft.replace(target)
        finally:
            if not in_place:
                draft.unlink(missing_ok=True)


class Reports:
    def __init__(self, paths: Sequence[Path], baseline: str | None = None, resumed: Path | None = None) -> None:
        """`resumed` is the one of the paths that is added to, not replaced."""
        files = {os.path.realpath(path): path for path in (*paths, *filter(None, [resumed]))}
        self.paths, self.baseline, self.resumed = list(files.values()), baseline, resumed
        self.logs: dict[Path, IO[bytes]] = {}
        self.started = False
        self.spool: IO[bytes] | None = None  # the records for the other formats, kept out of memory
        if not all(map(is_jsonl, self.paths)):
            self.spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.logs[Path(tempfile.gettempdir())] = self.spool

    def open_logs(self, paths: Sequence[Path]) -> None:
        self.started = True
        for path in filter(is_jsonl, paths):
            with complaining("write", path):
                if path == self.resumed:
                    end_last_line(path)
                self.logs[path] = path.open("ab" if path == self.resumed else "wb", buffering=0)

    def add(self, record: Record, new: bool = True) -> None:
        """One that is not new is in the resumed report already."""
        if not self.started:
            self.open_logs(self.paths)
        for path, log in self.logs.items():
            with complaining("write", path):
                rest = encode(record) if new or path != self.resumed else b""
                while rest:  # a disk that is nearly full takes a part, and refuses the next
                    rest = rest[log.write(rest) :]

    def write(self, path: Path) -> None:
        assert self.spool
        self.spool.seek(0)
        module = importlib.import_module(f"nnbench.report.{FORMATS[path.suffix.lower()]}")
        with replacing(path) as stream, open(self.spool.fileno(), "rb", closefd=False) as lines:
            module.write((DECODER.decode(line) for line in lines if line.endswith(b"\n")), stream, self.baseline)

    def close(self) -> None:
        """A run without a record leaves the reports that exist as they are."""
        paths = [path for path in self.paths if self.started or not path.exists()]
        if not self.started:
            self.open_logs(paths)
        with ExitStack() as stack:  # one report's failure does not cost the others
            for log in self.logs.values():
                stack.callback(log.close)
            for path in paths:
                if not is_jsonl(path):
                    stack.callback(self.write, path)
