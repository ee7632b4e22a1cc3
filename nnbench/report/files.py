"""Report files: a .jsonl file grows as tests end, and the other formats are written whole at the end."""

import importlib
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Self

from nnbench.errors import UsageError, refusing_os_errors, suggestion
from nnbench.paths import check_not_input, check_writable, is_among
from nnbench.record import Record
from nnbench.report.causes import Causes
from nnbench.report.jsonl import DECODER, encode, holds_results
from nnbench.report.keeping import kept_aside, locked, move_aside, real_file
from nnbench.report.summary import Summary
from nnbench.report.verdict import Verdict

# Each format is a module of nnbench.report with write(records, stream, summary), loaded when needed.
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


def check_listing_paths(paths: Sequence[Path]) -> None:
    """A listing has no results to put in the place of others."""
    for path in filter(is_jsonl, paths):
        if path.is_file() and holds_results(path):
            raise UsageError(f"--report={path}: it holds results, which a listing does not replace; name another file")


@contextmanager
def replacing(path: Path) -> Iterator[IO[str]]:
    """A reader sees the old file or the whole new one. A device or a pipe is written in place."""
    target = real_file(path)
    with refusing_os_errors("write", path):
        draft = target.with_name(f".nnbench-{os.urandom(8).hex()}.tmp") if target else path
        try:
            with draft.open("w", encoding="utf-8", newline="") as stream:
                yield stream
            if target:
                draft.replace(target)
        finally:
            if target:
                draft.unlink(missing_ok=True)


class Reports:
    """From the moment it is entered, the files belong to this run, and none shows an earlier run's verdict."""

    def __init__(
        self,
        paths: Sequence[Path],
        baseline: str | None = None,
        *,
        resumed: Path | None = None,
        inputs: Collection[Path] = (),
        all_shards: bool = False,
        warn: Callable[[str], None] | None = None,
    ) -> None:
        """`resumed` is the one of the paths that is added to. `inputs` are the files that the run reads."""
        files = {os.path.realpath(path): path for path in (*paths, *filter(None, [resumed]))}
        self.paths = list(files.values())
        self.files = {path: file for path in self.paths if (file := real_file(path))}
        self.baseline = baseline
        self.resumed = resumed
        self.inputs = inputs
        self.warn = warn
        self.verdict = Verdict(all_shards=all_shards)
        self.causes = Causes()
        self.stack = ExitStack()
        self.logs: dict[Path, IO[bytes]] = {}
        self.spool: IO[bytes] | None = None  # the records for the other formats, kept out of memory

    def __enter__(self) -> Self:
        for path in self.paths:
            check_not_input("--report", path, self.inputs)
        with ExitStack() as stack:
            for file in self.files.values():
                stack.enter_context(locked(file))
            if not all(map(is_jsonl, self.paths)):
                self.spool = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            for path, file in self.files.items():
                if path != self.resumed:
                    self.make_room(path, file)
            self.stack = stack.pop_all()
        return self

    def make_room(self, path: Path, file: Path) -> None:
        with refusing_os_errors("write", path):
            if file.exists() and (not is_jsonl(path) or holds_results(file)):
                move_aside(file)
            if is_jsonl(path):
                file.write_bytes(b"")

    def add(self, record: Record, new: bool = True) -> None:
        """One that is not new is in the resumed report already."""
        if self.paths:
            line = encode(record)
            for path in filter(is_jsonl, self.paths):
                if new or path != self.resumed:
                    append(path, self.log(path), line)
            if self.spool:
                append(Path(tempfile.gettempdir()), self.spool, line)
                self.causes.add(DECODER.decode(line))  # as the writers will see it
        self.verdict.add(record)

    def log(self, path: Path) -> IO[bytes]:
        """It is opened at the first record, since a resumed report is rewritten before that."""
        if path not in self.logs:
            with refusing_os_errors("write", path):
                self.logs[path] = self.stack.enter_context(path.open("ab", buffering=0))
        return self.logs[path]

    def write(self, path: Path) -> None:
        assert self.spool
        self.spool.seek(0)
        module = importlib.import_module(f"nnbench.report.{FORMATS[path.suffix.lower()]}")
        with replacing(path) as stream, open(self.spool.fileno(), "rb", closefd=False) as lines:
            records = (DECODER.decode(line) for line in lines if line.endswith(b"\n"))
            module.write(records, stream, Summary(self.baseline, self.verdict.objections(), self.causes))

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        if error:
            cause = "it was interrupted" if kind is KeyboardInterrupt else str(error).partition("\n")[0]
            self.verdict.note_gap(f"the run did not finish: {cause or repr(error)}")
        with self.stack:
            with ExitStack() as writers:  # one report's failure does not cost the others
                for path in self.paths:
                    if not is_jsonl(path):
                        writers.callback(self.write, path)
            self.settle_earlier_reports()

    def settle_earlier_reports(self) -> None:
        is_replaced = self.verdict.is_whole and self.verdict.has_results
        for file in self.files.values():
            for kept in kept_aside(file):
                if is_replaced and not is_among(kept, self.inputs):
                    with refusing_os_errors("remove", kept):
                        kept.unlink()
                elif self.warn:
                    self.warn(f"an earlier report is kept as {kept}")


def append(path: Path, log: IO[bytes], line: bytes) -> None:
    with refusing_os_errors("write", path):
        while line:  # a disk that is nearly full takes a part, and refuses the next
            line = line[log.write(line) :]
