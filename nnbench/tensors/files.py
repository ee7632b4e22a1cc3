""".npz files: tensors in logical order, with bf16 and f8 held as float32. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from nnbench.errors import UsageError
from nnbench.tensors.arrays import DTYPES, FOREIGN_DTYPES, Array, Arrays
from nnbench.tensors.spec import Header

PROBLEM = "problem"  # in a dump, the text of the problem
EXPECTED = "expected_"  # in a dump, before the name of each of the reference's results
TYPE_NAMES = {dtype.name: name for name, dtype in DTYPES.items()} | {"bool": "u8"}


@contextmanager
def opened(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (
        OSError,
        ValueError,
        EOFError,
        RuntimeError,
        SyntaxError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise UsageError(f"cannot read {path} as a .npz file: {error}") from None


def read_headers(path: str) -> dict[str, Header]:
    headers = {}
    with opened(path) as archive:
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                raise ValueError(f"{member.filename} is not an array")
            with archive.open(member) as stream:
                read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
                shape, _, dtype = read(stream)
                if dtype.hasobject:
                    raise ValueError(f"{member.filename} holds pickled objects, which are never loaded")
                if min(shape, default=0) < 0 or stream.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
                    raise ValueError(f"the size of {member.filename} does not fit its shape")
            headers[member.filename.removesuffix(".npy")] = Header(TYPE_NAMES.get(dtype.name, dtype.name), shape)
    return headers


def read_array(path: str, name: str) -> Array:
    with opened(path) as archive, archive.open(f"{name}.npy") as stream:
        return npy.read_array(stream, allow_pickle=False)


def write_arrays(path: Path, arrays: Arrays) -> None:
    portable = {name: a.astype(np.float32) if a.dtype in FOREIGN_DTYPES else a for name, a in arrays.items()}
    try:
        with path.open("wb") as stream:
            np.savez(stream, allow_pickle=False, **portable)
    except OSError:
        path.unlink(missing_ok=True)  # or a full disk would leave half a file
        raise


def seal_of(archive: zipfile.ZipFile) -> bytes:
    """A right kernel may give the very bits that a dump has, so its arrays cannot tell whether it was written anew.

    The archive's comment can: NumPy drops it, and a tool that replaces one member changes that member's date.
    """
    members = [(member.filename, member.CRC, member.date_time) for member in archive.infolist()]
    return f"nnbench dump {zlib.crc32(repr(members).encode()):08x}".encode()


def write_dump(path: Path, arrays: Arrays) -> None:
    write_arrays(path, arrays)
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = seal_of(archive)


def is_untouched_dump(path: str) -> bool:
    with opened(path) as archive:
        return archive.comment == seal_of(archive)
