"""CSV: a row per record, and a FAILED one for each other reason why the run is not green."""

import csv
from collections.abc import Iterable
from itertools import chain
from typing import IO, Any

import msgspec

from nnbench.record import Record
from nnbench.report.text import printable_lines
from nnbench.report.verdict import Objection


def cell(value: Any) -> Any:
    if isinstance(value, dict):
        value = tuple(map(" ".join, value.items()))
    if isinstance(value, tuple):
        value = ", ".join(value)
    if not isinstance(value, str):
        return value
    text = " | ".join(printable_lines(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # which would start a formula


def write(records: Iterable[Record], stream: IO[str], baseline: str | None, objections: list[Objection]) -> None:
    writer = csv.writer(stream)
    writer.writerow(Record.__struct_fields__)
    others = (
        Record(driver="run", problem="", repro="", impl="", status="FAILED", kind=kind, reason=text)
        for kind, text in objections
        if kind != "failed"
    )
    writer.writerows(map(cell, msgspec.structs.astuple(record)) for record in chain(records, others))
