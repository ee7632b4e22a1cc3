"""The files that PoCL and pyopencl keep between runs. Both trust them, and PoCL dies if it cannot write them."""

import os
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import platformdirs

PAGE = 4096  # bytes that a file system writes, or loses, as one
ROOM_FOR_A_BUILD = 4 << 20  # bytes; PoCL's largest file is the preprocessed source, of 1 to 2 MiB

BITCODE_MAGIC = b"BC\xc0\xde"
BITCODE_BLOCK = struct.Struct("<4xI")  # the header of a block, with the count of 32-bit words that follow
ELF_MAGIC = b"\x7fELF\x02"  # the last byte says 64 bits
ELF_HEADER = struct.Struct("=40xQ10xHH2x")  # the section table's offset, the size of an entry, and their count
ELF_SECTION = struct.Struct("=4xI16xQQ")  # a section's type, offset and size
SHT_NOBITS = 8  # the type of a section that takes no room in the file


def pocl_folder() -> Path:
    return Path(os.environ.get("POCL_CACHE_DIR") or platformdirs.user_cache_path("pocl") / "kcache")


def lack_of_room(vendor: str) -> str:
    """Tells why a build could not write its files, or returns an empty string.

    Writing that much finds a full disk, a quota, `ulimit -f` and a read-only folder alike.
    """
    folders = [platformdirs.user_cache_path("pytools")]
    if vendor == "pocl":
        folders.append(pocl_folder())
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(bytes(ROOM_FOR_A_BUILD))
        except OSError as error:
            remedy = "free some space, raise ulimit -f, or point XDG_CACHE_HOME elsewhere"
            return f"a build needs to write {ROOM_FOR_A_BUILD >> 20} MiB in {folder} ({error.strerror}): {remedy}"
    return ""


def zero_pages(content: bytes) -> list[range]:
    """Pages of zeros are what a crash of the machine leaves of writes that had not reached the disk."""
    zeros = bytes(PAGE)
    starts = range(0, len(content), PAGE)
    return [range(start, start + PAGE) for start in starts if zeros.startswith(content[start : start + PAGE])]


def is_whole_bitcode(path: Path) -> bool:
    """LLVM's bitcode is a magic number and a row of blocks, which must end where the file does."""
    content = path.read_bytes()
    end = len(BITCODE_MAGIC)
    while end + BITCODE_BLOCK.size <= len(content):
        (words,) = BITCODE_BLOCK.unpack_from(content, end)
        end += BITCODE_BLOCK.size + 4 * words
    has_blocks = content.startswith(BITCODE_MAGIC) and end > len(BITCODE_MAGIC)
    return has_blocks and end == len(content) and not zero_pages(content)


def is_whole_library(path: Path) -> bool:
    """An ELF file may have pages of zeros only as padding between its sections."""
    content = path.read_bytes()
    if not content.startswith(ELF_MAGIC) or len(content) < ELF_HEADER.size:
        return False
    table, entry_size, entries = ELF_HEADER.unpack_from(content)
    table_end = table + entry_size * entries
    if table_end > len(content) or entry_size < ELF_SECTION.size:
        return False
    used = [range(table, table_end)]
    for entry in range(table, table_end, entry_size):
        section_type, offset, size = ELF_SECTION.unpack_from(content, entry)
        if size and section_type != SHT_NOBITS:
            used.append(range(offset, offset + size))
    return not any(page.start < part.stop and part.start < page.stop for page in zero_pages(content) for part in used)


def is_whole_binary(path: Path) -> bool:
    """pyopencl keeps the programs of drivers other than PoCL and NVIDIA's. Not all of them use ELF."""
    with path.open("rb") as file:
        first_page = file.read(PAGE)
    return is_whole_library(path) if first_page.startswith(ELF_MAGIC) else any(first_page)


def is_whole_database(path: Path) -> bool:
    import sqlite3

    try:
        with closing(sqlite3.connect(path)) as database:
            verdict = database.execute("pragma quick_check").fetchone()
    except sqlite3.DatabaseError as error:
        return isinstance(error, sqlite3.OperationalError)  # such as a lock that another run holds
    return verdict == ("ok",) and not zero_pages(path.read_bytes())


def cached_files() -> Iterator[tuple[Path, Callable[[Path], bool]]]:
    home = platformdirs.user_cache_path()
    yield from ((path, is_whole_bitcode) for path in pocl_folder().glob("*/*/program.bc"))
    yield from ((path, is_whole_library) for path in pocl_folder().glob("*/*/*/*/*.so"))
    yield from ((path, is_whole_binary) for path in home.glob("pyopencl/pyopencl-compiler-cache*/*/binary"))
    yield from ((path, is_whole_database) for path in home.glob("pytools/*pyopencl-invoker*.sqlite"))


def repair_caches() -> bool:
    """Deletes the cached files that are damaged, and tells whether there were any. It needs no open device.

    Reading all of the files takes too long for every start, so this is done once a kernel has failed.
    """
    found_damage = False
    for path, is_whole in cached_files():
        with suppress(OSError):
            if is_whole(path):
                continue
            if is_whole is is_whole_binary:
                shutil.rmtree(path.parent)  # pyopencl takes the folder to mean that the program is there
            else:
                path.unlink()
            found_damage = True
    return found_damage
