"""Where nnbench keeps its own files."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parent
# A wheel holds batches/ and inputs/ inside the package; a checkout, beside it.
SHIPPED = PACKAGE if (PACKAGE / "batches").is_dir() else PACKAGE.parent


def cache_folder() -> Path:
    """The user's folder for compiled kernels and measured limits. Deleting it loses only time."""
    import platformdirs

    return Path(os.environ.get("NNBENCH_CACHE") or platformdirs.user_cache_dir("nnbench"))
