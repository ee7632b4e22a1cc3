"""Where nnbench's own files are, and the user's."""

import os
from pathlib import Path

from nnbench.errors import complaining

PACKAGE = Path(__file__).parent
# A wheel holds batches/ and inputs/ inside the package; a checkout, beside it.
SHIPPED = PACKAGE if (PACKAGE / "batches").is_dir() else PACKAGE.parent


def user_path(text: str) -> Path:
    """A shell leaves the ~ of --option=~/file as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises where there is no such user)


def check_writable(path: Path) -> None:
    """Raises UsageError. Nothing is touched."""
    with complaining("write", path):
        if path.is_dir():
            raise OSError("it is a folder")
        if not path.parent.is_dir():
            raise OSError(f"there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise OSError("permission denied")


def cache_folder() -> Path:
    """The user's folder for compiled kernels and measured limits. Deleting it loses only time."""
    import platformdirs

    return Path(os.environ.get("NNBENCH_CACHE") or platformdirs.user_cache_dir("nnbench"))
