import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def nnbench(*arguments, **options):
    """The command, as a user runs it."""
    command = [sys.executable, "-m", "nnbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def outside(name):
    """A folder of other people's test material, which is kept beside the checkout."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{name} is other people's work, and is not beside this checkout")
    return path
