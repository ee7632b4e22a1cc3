"""The files with which a plug-in travels to the workers of a cluster."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from nnbench.errors import UsageError, complaining
from nnbench.plugins.companions import named_sources, syntax_nodes, with_companions
from nnbench.settings import Impl

MOST_BYTES = 256 << 20
Files = dict[str, bytes]  # by relative path; the first is the plug-in, and the others go with it


def named_files(path: Path, folder: Path) -> Iterator[Path]:
    """Where the files would lie that `path` may need at run time."""
    yield from named_sources(path, folder)
    if path.suffix.lower() != ".py":
        return
    yield from sorted(path.parent.glob("*.so*"))  # libraries and extension modules
    if path.parent == folder:
        yield from sorted(other for other in folder.iterdir() if other.stem == path.stem)
    else:  # a package's data
        yield from sorted(other for other in path.parent.rglob("*") if "__pycache__" not in other.parts)
    for node in syntax_nodes(path):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and text.isprintable() and not Path(text).is_absolute():
            yield path.parent / text


def packed(impl: Impl) -> Files:
    if not impl.path:
        return {}
    with complaining("read the files of", impl.source):
        paths = with_companions(Path(impl.path), named_files)
        # It may also import a module by a name that it computes.
        paths += [path for path in sorted(impl.folder.glob("*.py")) if path.is_file() and path not in paths]
        if sum(path.stat().st_size for path in paths) > MOST_BYTES:
            limit = f"more than the limit of {MOST_BYTES >> 20} MiB"
            raise UsageError(
                f"the files of {impl.source} are {limit}; install the large ones on the cluster's machines"
            )
        root = os.path.commonpath([path.parent for path in paths])
        return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def unpacked(impl: Impl, files: Files, folder: Path) -> Impl:
    """The implementation, with its files written to `folder`."""
    if not files:
        return impl
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return impl._replace(path=str(folder / next(iter(files))))
