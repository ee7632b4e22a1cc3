"""--dump: a file for each set of inputs of a check. No file that is in the folder is ever replaced."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected
from nnbench.paths import add_file
from nnbench.tensors import files
from nnbench.tensors.arrays import Arrays


class Dumps:
    """Those of one test."""

    def __init__(self, folder: str, index: int, problem: Problem, impl_name: str, seed: int) -> None:
        self.folder = folder
        self.problem = problem
        impl = re.sub("[^A-Za-z0-9]+", "_", Path(impl_name).stem)[:40]
        digest = hashlib.blake2b(os.fsencode(f"{problem} {impl_name} {seed}"), digest_size=4).hexdigest()
        self.stem = f"{index}-{problem.driver}-{impl}-{digest}"
        self.paths: list[str] = []
        self.failed: str | None = None

    def add(self, fill: str, inputs: Arrays, outputs: Arrays, expected: Mapping[str, Expected], failed: bool) -> None:
        """Call it after each run of the check. Raises UsageError if the file cannot be written."""
        if fill == "loaded" and self.paths and not failed:  # every run has the same inputs
            return
        references = {files.EXPECTED + name: result.value for name, result in expected.items()}
        arrays = {files.PROBLEM: np.array(str(self.problem)), **inputs, **outputs, **references}
        wanted = Path(self.folder, f"{self.stem}-{len(self.paths):03}-{fill}.npz")
        path = add_file(wanted, lambda draft: files.write_dump(draft, arrays))
        self.paths.append(str(path))
        if failed and not self.failed:
            self.failed = str(path)

    def fields(self) -> dict[str, Any]:
        """Of the test's record."""
        return {"dump": self.failed or next(iter(self.paths), None), "dumps": tuple(self.paths)}
