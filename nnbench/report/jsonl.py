"""The .jsonl format, the only one that nnbench reads back: a record per line, the last perhaps cut off by a kill."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from nnbench.errors import UsageError, refusing_os_errors
from nnbench.record import MAX_PROBLEMS, SCHEMA, Record
from nnbench.report.migration import migrated
from nnbench.report.storable import FIGURES, is_in_range, storable
from nnbench.report.text import printable

MAX_LINE_BYTES = 16 << 20
MAX_FILE_BYTES = 4 << 30
RECORD_START = b'{"schema"'
DECODER = msgspec.json.Decoder(Record)


class Versioned(msgspec.Struct):
    schema: int
    role: str | None = None  # release 0.1.0 did not write it


class Log(NamedTuple):
    records: list[Record]  # the stale ones too
    is_cut_off: bool


def encode(record: Record) -> bytes:
    """A line that `decode` accepts, whatever the record holds."""
    try:
        line = msgspec.json.encode(record) + b"\n"
        decode(line)
    except (TypeError, ValueError, OverflowError, msgspec.MsgspecError):
        return msgspec.json.encode(storable(record)) + b"\n"
    return line


def decode(line: bytes) -> Record:
    """Raises ValueError."""
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
    version = msgspec.json.decode(line, type=Versioned)
    if version.schema != SCHEMA:
        raise ValueError(f"its schema is {version.schema}, and this version of nnbench reads schema {SCHEMA}")
    record = DECODER.decode(line)
    for name in FIGURES:
        if not is_in_range(getattr(record, name)):
            raise ValueError(f"{name} is out of range")
    if record.run and not (
        1 <= record.shard <= record.shards and 0 <= record.index < record.run_problems <= MAX_PROBLEMS
    ):
        raise ValueError("its place in its run is out of range")
    return migrated(record) if version.role is None else record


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


def scan(path: Path) -> Iterator[Record | None]:
    """None stands for a last record that was cut off."""
    with refusing_os_errors("read", path), path.open("rb") as stream:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB for a report")
        for number, raw in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 1), b""), 1):
            line = raw.removeprefix(codecs.BOM_UTF8)
            try:
                if line.strip() or len(raw) > MAX_LINE_BYTES:
                    yield decode(line)
            except (ValueError, RecursionError) as error:
                if not is_cut_off(line):
                    cause = printable(str(error))[:200]
                    raise UsageError(f"{path}:{number}: not a record of a UTF-8 .jsonl report: {cause}") from None
                yield None


def read_log(path: Path) -> Log:
    found = list(scan(path))
    return Log([record for record in found if record], None in found[-1:])


def read_records(path: Path) -> list[Record]:
    """Those that count."""
    return [record for record in scan(path) if record and not record.stale]


def holds_results(path: Path) -> bool:
    """A file that is not a report may hold anything."""
    try:
        return any(record and record.is_result for record in scan(path))
    except UsageError:
        return True
