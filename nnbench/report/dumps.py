"""Dumps that were written on another machine join those of this one."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import msgspec

from nnbench.paths import add_file
from nnbench.record import Record


def bring_home(record: Record, contents: Mapping[str, bytes], folder: str | None) -> Record:
    """`contents` has each of `record.dumps` by its path there. The record that is returned has the paths here."""
    if not (record.dump and folder):
        return record
    homes = {}
    for remote in record.dumps:
        write = partial(Path.write_bytes, data=contents[remote])
        homes[remote] = str(add_file(Path(folder, Path(remote).name), write).path)
    return msgspec.structs.replace(record, dump=homes[record.dump], dumps=tuple(homes.values()))
