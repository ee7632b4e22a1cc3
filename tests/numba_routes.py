"""Runs problems on the Numba kernels, and tells which routes they took."""

import json
import os
import re
import tempfile
from pathlib import Path

from helpers import nnbench


def routes(*arguments, impl="numba", **variables):
    """Assert that every problem passes, and return each record's `kernel`."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.jsonl")
        options = f"--impl={impl}", "--fail-on=skipped", f"--report={report}"
        result = nnbench(*options, *arguments, env=os.environ | variables)
        assert result.returncode == 0, result.stdout + result.stderr
        return [json.loads(line).get("kernel", "") for line in report.read_text().splitlines()]


def words(names):
    """Return all the kernels and features that occur in these routes."""
    return set(re.findall(r"\w+", " ".join(names)))
