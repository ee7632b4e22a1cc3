"""The files with which a plug-in travels to the workers of a cluster."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nnbench.errors import UsageError, refusing_os_errors
from nnbench.harness.isolated import files_at_load
from nnbench.plugins.companions import named_in_text, with_companions
from nnbench.settings import Impl, Settings

MOST_BYTES = 256 << 20


class File(NamedTuple):
    content: bytes
    mode: int


Files = dict[str, File]  # by relative path; the first is the plug-in, and the others go with it


def named_files(path: Path, folder: Path) -> Iterator[Path]:
    """Where the files would lie that `path` may need at run time."""
    yield from named_in_text(path, folder)
    if path.suffix.lower() != ".py":
        return
    yield from sorted(path.parent.glob("*.so*"))  # libraries and extension modules
    if path.parent == folder:
        yield from sorted(other for other in folder.iterdir() if other.stem == path.stem)
    else:  # a package's data
        yield from sorted(other for other in path.parent.rglob("*") if "__pycache__" not in other.parts)


def is_of_project(path: Path, folder: Path) -> bool:
    """Installed packages stay here, and so does what may be private: hidden files, and those far from the plug-in."""
    if not path.is_relative_to(folder.parent) or path.name == "RECORD" or not path.is_file():
        return False
    return not any(part.startswith(".") for part in path.relative_to(folder.parent).parts if part != folder.name)


def packed(impl: Impl, timeout: float = Settings.timeout) -> Files:
    if not impl.path:
        return {}
    with refusing_os_errors("read the files of", impl.source):
        paths = with_companions(Path(impl.path), named_files)
        paths += [path for path in files_at_load(impl, timeout) if is_of_project(path, impl.folder)]
        # It may also import a module by a name that it computes.
        paths += [path for path in sorted(impl.folder.glob("*.py")) if path.is_file() and path not in paths]
        if sum(path.stat().st_size for path in paths) > MOST_BYTES:
            limit = f"more than the limit of {MOST_BYTES >> 20} MiB"
            raise UsageError(
                f"the files of {impl.source} are {limit}; install the large ones on the cluster's machines"
            )
        root = os.path.commonpath([path.parent for path in paths])
        return {str(path.relative_to(root)): File(path.read_bytes(), path.stat().st_mode) for path in paths}


def unpacked(impl: Impl, files: Files, folder: Path) -> Impl:
    """The implementation, with its files written to `folder`."""
    if not files:
        return impl
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(file.content)
        (folder / name).chmod(file.mode)
    return impl._replace(path=str(folder / next(iter(files))))
