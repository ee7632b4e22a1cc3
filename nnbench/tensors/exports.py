"""The index of one problem in a folder that `nnbench export` has written. It lists a .npz file for each run."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from nnbench.errors import UsageError, refusing_os_errors
from nnbench.tensors.files import read_array

INDEX_SUFFIX = ".json"


class ExportedRun(msgspec.Struct):
    file: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+\.npz\Z")]  # beside the index
    fill: Annotated[str, msgspec.Meta(pattern=r"^[\w-]+\Z")]
    inputs_digest: str  # a fill's bounds hold only for its own data


class Index(msgspec.Struct):
    schema: Literal[1]
    problem: str
    runs: Annotated[list[ExportedRun], msgspec.Meta(min_length=1)]


def is_index(path: str) -> bool:
    return path.lower().endswith(INDEX_SUFFIX)


def read_index(path: str) -> Index:
    with refusing_os_errors("read", path):
        content = Path(path).read_bytes()
    try:
        return msgspec.json.decode(content, type=Index)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {path} as the index of an export: {error}") from None


def file_of(index_path: str, run: ExportedRun) -> str:
    return str(Path(index_path).with_name(run.file))


def files_of(load: str) -> list[str]:
    """All that --load reads for this path."""
    runs = read_index(load).runs if is_index(load) else []
    return [load, *(file_of(load, run) for run in runs)]


def inputs_digest(path: str, names: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for name in sorted(names):
        digest.update(read_array(path, name).tobytes())
    return digest.hexdigest()
