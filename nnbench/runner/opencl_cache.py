"""PoCL and pyopencl trust their caches, so a damaged file there would fail a kernel in every run.

Reading all the files takes too long for each start, so it is done once a kernel has failed to start.
"""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import platformdirs

from nnbench.runner.ticket import Ticket

SYMPTOMS = tuple(f"{kind} in {stage}" for kind in ("crash", "exception") for stage in ("prepare", "first run"))


def is_whole_bitcode(path: Path) -> bool:
    """After LLVM's magic number come blocks, each with its length in words."""
    content, end = path.read_bytes(), 4
    while end + 8 <= len(content):
        end += 8 + 4 * struct.unpack_from("<I", content, end + 4)[0]
    return content.startswith(b"BC\xc0\xde") and end == len(content) > 4


def is_whole_library(path: Path) -> bool:
    """A 64-bit ELF file ends with its table of sections."""
    content = path.read_bytes()
    magic, table, entry_bytes, entries = struct.unpack_from("=4s36xQ10xHH", content.ljust(64))
    return bool(magic == b"\x7fELF" and table + entry_bytes * entries <= len(content))


def is_whole_database(path: Path) -> bool:
    import sqlite3

    try:
        with closing(sqlite3.connect(path)) as database:
            return bool(database.execute("pragma quick_check").fetchone() == ("ok",))
    except sqlite3.DatabaseError as error:
        return isinstance(error, sqlite3.OperationalError)  # such as a lock that another run holds


def cached_files() -> Iterator[tuple[Path, Callable[[Path], bool]]]:
    home = platformdirs.user_cache_path()
    pocl = Path(os.environ.get("POCL_CACHE_DIR") or home / "pocl/kcache")
    yield from ((path, is_whole_bitcode) for path in pocl.glob("*/*/program.bc"))
    yield from ((path, is_whole_library) for path in pocl.glob("*/*/*/*/*.so"))
    yield from ((path, is_whole_database) for path in home.glob("pytools/*pyopencl-invoker*.sqlite"))


class CacheDoctor:
    """One for each lane. It looks once, and all of them know what any has found."""

    found_damage = False

    def __init__(self) -> None:
        self.has_looked = False

    def excuses(self, ticket: Ticket) -> bool:
        """Whether the ticket has OpenCL tests to run again, now that the caches are mended."""
        suspects = [
            number
            for number, record in ticket.records.items()
            if record.reason.startswith(SYMPTOMS) and ticket.settings.impls[number].uses_opencl
        ]
        if self.has_looked or not suspects:
            return False
        self.has_looked = True
        for path, is_whole in cached_files():
            with suppress(OSError):
                if not is_whole(path):
                    path.unlink()
                    CacheDoctor.found_damage = True
        for number in suspects if self.found_damage else ():
            del ticket.records[number]
        return self.found_damage
