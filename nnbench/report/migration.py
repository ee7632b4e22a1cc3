"""Records of release 0.1.0 have only a message where later ones have fields. This is the one place that reads it."""

import re
from typing import Any

import msgspec

from nnbench.record import Record
from nnbench.settings import Impl

FAILURE = re.compile(
    "(mismatch|padding|out-of-bounds write|input modified|exception|crash|timeout|no output)(?: in ([a-z ]+))?"
)
WRONG_ELEMENTS = re.compile(r"mismatch: ([0-9]{1,18}) of [0-9]+ elements")
FAILED_FILL = re.compile(r"^with (?:--fill=([a-z]+)|the (loaded) data)", re.MULTILINE)
MATCHED_FAULT = re.compile(r"; (matches .*)")
IMPL_WORD = re.compile(r"(?:^| )'?--impl=(?:[^ =]*=)?([^ ']*)")


def cause_fields(status: str, reason: str) -> dict[str, Any]:
    if status == "INVALID_ARGUMENTS" or reason.startswith(("rejected", "accepted:")):
        return {"kind": "invalid", "settled": True}
    if status == "MISTRUSTED":
        return {"kind": "weak data"}
    if status == "SKIPPED" and reason == "before --start":
        return {"kind": "start", "settled": True}
    if status == "SKIPPED":
        return {"kind": "memory" if reason.startswith("not enough memory") else "unsupported"}
    failure = FAILURE.match(reason)
    if status != "FAILED" or not failure:
        return {}
    count = WRONG_ELEMENTS.match(reason)
    return {"kind": failure[1], "stage": (failure[2] or "").strip(), "wrong_elements": int(count[1]) if count else None}


def migrated(record: Record) -> Record:
    # The repro has the source of an implementation that was given another name.
    word = IMPL_WORD.search(record.repro)
    source = word[1] if word else record.impl
    role = Impl(record.impl, source).role if record.impl else ""
    fields = cause_fields(record.status, record.reason)
    fill = FAILED_FILL.search(record.detail)
    if fill:
        fields["failed_fills"] = (fill[1] or fill[2],)
    fault = MATCHED_FAULT.search(record.reason)
    if fault and record.failed:
        fields["cause"] = fault[1]
    return msgspec.structs.replace(record, role=role, migrated=True, **fields)
