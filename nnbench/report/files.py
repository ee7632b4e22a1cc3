"""Report files: a .jsonl file grows as tests end, and the other formats are written whole at the end."""

import codecs
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import msgspec

from nnbench.errors import UsageError, complaining, suggestion
from nnbench.record import SCHEMA, Record
from nnbench.report.text import printable

# Each format is a module of nnbench.report with write(records, stream, baseline), loaded when it is needed.
FORMATS = {".csv": "spreadsheet", ".xml": "junit", ".md": "markdown", ".html": "page"}
MAX_LINE_BYTES = 16 << 20
MAX_FILE_BYTES = 4 << 30
FIGURES = (
    *("median_ms", "min_ms", "mean_ms", "max_ms", "noise", "limit_share"),
    *("peak_flops", "bandwidth", "flops", "input_bytes", "output_bytes"),
)
RECORD_START = b'{"schema"'
DECODER = msgspec.json.Decoder(Record)


class Versioned(msgspec.Struct):
    schema: int


def decode(line: bytes) -> Record:
    """Raises ValueError."""
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
    if (schema := msgspec.json.decode(line, type=Versioned).schema) != SCHEMA:
        raise ValueError(f"its schema is {schema}, and this version of nnbench reads schema {SCHEMA}")
    record = DECODER.decode(line)
    for name in FIGURES:
        if (value := getattr(record, name)) and not 1e-30 < value < 1e60:
            raise ValueError(f"{name} is out of range")
    return record


def is_cut_off(line: bytes) -> bool:
    """Whether this is the start of a record whose writer was killed."""
    if line.endswith(b"\n") or len(line) > MAX_LINE_BYTES or RECORD_START in line[1:]:
        return False
    if not line.startswith(RECORD_START[: len(line)]):
        return False
    try:
        msgspec.json.decode(line)
    except (ValueError, RecursionError):
        return True
    return False


def read_records(path: Path) -> list[Record]:
    records = []
    with complaining("read", path), path.open("rb") as stream:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB for a report")
        for number, raw in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 1), b""), 1):
            line = raw.removeprefix(codecs.BOM_UTF8)
            try:
                records += [decode(line)] if line.strip() or len(raw) > MAX_LINE_BYTES else []
            except (ValueError, RecursionError) as error:
                if not is_cut_off(line):
                    cause = printable(str(error))[:200]
                    raise UsageError(f"{path}:{number}: not a record of a UTF-8 .jsonl report: {cause}") from None
                print(f"nnbench: {path}:{number}: the last record was cut off, and is left out", file=sys.stderr)
    return records


def is_jsonl(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl"


def check_report_paths(paths: Sequence[Path]) -> None:
    """Raises UsageError for what would fail at the end of a long run. Nothing is touched."""
    suffixes = [".jsonl", *FORMATS]
    for path in paths:
        if path.suffix.lower() not in suffixes:
            hint = suggestion(path.suffix, suffixes)
            raise UsageError(f"--report={path}: expected a name that ends in one of {' '.join(suffixes)}{hint}")
        with complaining("write", path):
            if path.is_dir():
                raise OSError("it is a folder")
            if not path.parent.is_dir():
                raise OSError(f"there is no folder {path.parent}")
            if not os.access(path if path.exists() else path.parent, os.W_OK):
                raise OSError("permission denied")


def encode(record: Record) -> bytes:
    try:
        return msgspec.json.encode(record) + b"\n"
    except UnicodeEncodeError:  # a name or a path that was typed in bytes that are not UTF-8
        texts = {name: value for name, value in msgspec.structs.asdict(record).items() if isinstance(value, str)}
        escaped = {name: text.encode(errors="backslashreplace").decode() for name, text in texts.items()}
        return msgspec.json.encode(msgspec.structs.replace(record, **escaped)) + b"\n"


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


def end_last_line(path: Path) -> None:
    """So that what is appended starts a line: a cut record goes, and a whole one gets its line feed."""
    with complaining("write", path), path.open("r+b") as stream:
        start = stream.seek(max(0, path.stat().st_size - MAX_LINE_BYTES))
        whole, feed, last = stream.read().rpartition(b"\n")
        if last and is_cut_off(last.removeprefix(codecs.BOM_UTF8)):
            stream.truncate(start + len(whole + feed))
        elif last:
            stream.write(b"\n")


class Reports:
    def __init__(self, paths: Sequence[Path], resume: bool, baseline: str | None) -> None:
        self.paths, self.baseline = list({os.path.realpath(p): p for p in paths}.values()), baseline
        self.logs: dict[Path, IO[bytes]] = {}
        self.started = False
        self.spool: IO[bytes] | None = None  # the records for the other formats, kept out of memory
        if not all(map(is_jsonl, self.paths)):
            self.spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.logs[Path(tempfile.gettempdir())] = self.spool
        if resume:
            self.carry_on()

    def carry_on(self) -> None:
        """Every report starts with the records of the first .jsonl file that exists."""
        if source := next((path for path in self.paths if is_jsonl(path) and path.is_file()), None):
            end_last_line(source)
            earlier = read_records(source)
            self.open_logs([path for path in self.paths if path != source], "wb")
            for record in earlier:
                self.add(record)
            self.open_logs([source], "ab")

    def open_logs(self, paths: Sequence[Path], mode: str) -> None:
        self.started = True
        for path in filter(is_jsonl, paths):
            with complaining("write", path):
                self.logs[path] = path.open(mode, buffering=0)

    def add(self, record: Record) -> None:
        if not self.started:
            self.open_logs(self.paths, "wb")
        for path, log in self.logs.items():
            with complaining("write", path):
                rest = encode(record)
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
            self.open_logs(paths, "wb")
        with ExitStack() as stack:  # one report's failure does not cost the others
            for log in self.logs.values():
                stack.callback(log.close)
            for path in paths:
                if not is_jsonl(path):
                    stack.callback(self.write, path)


def open_reports(paths: Sequence[Path], resume: bool = False, baseline: str | None = None) -> Reports:
    """With `resume`, add only the new records: the reports hold the earlier ones already."""
    check_report_paths(paths)
    return Reports(paths, resume, baseline)
