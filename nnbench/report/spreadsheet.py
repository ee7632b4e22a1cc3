"""CSV: a row per record, and a FAILED one for each other reason why the run is not green."""

import csv
import math
from collections.abc import Iterable
from typing import IO, Any

import msgspec

from nnbench.outcome import BEYOND_ANY_BOUND
from nnbench.record import Record
from nnbench.report.causes import Causes
from nnbench.report.summary import Summary
from nnbench.report.text import printable_lines

# After the record's own fields, a failure has those of its group.
GROUP_COLUMNS = "group", "group_tests", "group_error", "group_example"


def cell(value: Any) -> Any:
    if isinstance(value, dict):
        value = tuple(map(" ".join, value.items()))
    if isinstance(value, tuple):
        value = ", ".join(map(str, value))
    if value == BEYOND_ANY_BOUND:
        return math.inf
    if not isinstance(value, str):
        return value
    text = " | ".join(printable_lines(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # which would start a formula


def group_cells(record: Record, causes: Causes) -> tuple[Any, ...]:
    if not record.failed_or_known:
        return ("",) * len(GROUP_COLUMNS)
    group = causes.group_of(record)
    return group.title, group.count, group.error, f"nnbench {group.examples[record.driver].repro}"


def write(records: Iterable[Record], stream: IO[str], summary: Summary) -> None:
    writer = csv.writer(stream)
    writer.writerow([*Record.__struct_fields__, *GROUP_COLUMNS])
    for record in records:
        writer.writerow(map(cell, [*msgspec.structs.astuple(record), *group_cells(record, summary.causes)]))
    for kind, text in summary.objections:
        if kind != "failed":
            other = Record(driver="run", problem="", repro="", impl="", status="FAILED", kind=kind, reason=text)
            writer.writerow(map(cell, [*msgspec.structs.astuple(other), *[""] * len(GROUP_COLUMNS)]))
