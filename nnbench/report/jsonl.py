"""The .jsonl format, the only one that nnbench reads back: a record per line, the last perhaps cut off by a kill."""

import codecs
import sys
from pathlib import Path

import msgspec

from nnbench.errors import UsageError, complaining
from nnbench.record import SCHEMA, Record
from nnbench.report.migration import migrated
from nnbench.report.text import printable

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
    role: str | None = None  # release 0.1.0 did not write it


def encode(record: Record) -> bytes:
    try:
        return msgspec.json.encode(record) + b"\n"
    except UnicodeEncodeError:  # a name or a path that was typed in bytes that are not UTF-8
        texts = {name: value for name, value in msgspec.structs.asdict(record).items() if isinstance(value, str)}
        escaped = {name: text.encode(errors="backslashreplace").decode() for name, text in texts.items()}
        return msgspec.json.encode(msgspec.structs.replace(record, **escaped)) + b"\n"


def decode(line: bytes) -> Record:
    """Raises ValueError."""
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
    version = msgspec.json.decode(line, type=Versioned)
    if version.schema != SCHEMA:
        raise ValueError(f"its schema is {version.schema}, and this version of nnbench reads schema {SCHEMA}")
    record = DECODER.decode(line)
    for name in FIGURES:
        if (value := getattr(record, name)) and not 1e-30 < value < 1e60:
            raise ValueError(f"{name} is out of range")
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


def end_last_line(path: Path) -> None:
    """So that what is appended starts a line: a cut record goes, and a whole one gets its line feed."""
    with path.open("r+b") as stream:
        start = stream.seek(max(0, path.stat().st_size - MAX_LINE_BYTES))
        whole, feed, last = stream.read().rpartition(b"\n")
        if last and is_cut_off(last.removeprefix(codecs.BOM_UTF8)):
            stream.truncate(start + len(whole + feed))
        elif last:
            stream.write(b"\n")
