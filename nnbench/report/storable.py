"""Makes a record fit for a report, whatever an implementation put into it."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import msgspec

from nnbench.record import Record

FIGURES = (
    *("median_ms", "min_ms", "mean_ms", "max_ms", "noise", "limit_share"),
    *("peak_flops", "bandwidth", "flops", "input_bytes", "output_bytes"),
)
MOST_FIELD_BYTES = 1 << 20


def is_in_range(figure: float | None) -> bool:
    """Whether the tables and plots can take its logarithm, and divide by it."""
    return not figure or 1e-30 < figure < 1e60


def plain_text(value: object) -> str:
    """A name or a path may have been typed in bytes that are not UTF-8."""
    return str(value).encode(errors="backslashreplace")[: MOST_FIELD_BYTES // 8].decode(errors="ignore")


def plain(value: Any, is_text: bool) -> Any:
    """The same in Python's own types, which the subclasses and scalars of libraries are not."""
    if isinstance(value, Mapping):
        return {plain_text(name): plain_text(text) for name, text in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(plain_text, value))
    if is_text or isinstance(value, str):
        return plain_text(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return value
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def fits(field: msgspec.structs.FieldInfo, value: Any) -> bool:
    try:
        text = msgspec.json.encode(value)
        msgspec.json.decode(text, type=field.type)
    except (TypeError, ValueError, OverflowError, msgspec.MsgspecError):
        return False
    if isinstance(value, float) and not math.isfinite(value):
        return False
    return len(text) <= MOST_FIELD_BYTES and (field.name not in FIGURES or is_in_range(value))


def storable(record: Record) -> Record:
    """A value that cannot be stored gives way to its field's default, with a warning in the record."""
    fields = {}
    lost = []
    for field in msgspec.structs.fields(Record):
        value = plain(getattr(record, field.name), field.type is str)
        if fits(field, value):
            fields[field.name] = value
        else:
            lost.append(f"{field.name} could not be stored")
    fields["warnings"] = (*fields.get("warnings", ()), *lost)
    return Record(**fields)
