"""--dump: a file for each set of inputs of a check. No file that is in the folder is ever replaced."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nnbench.drivers.base import Problem
from nnbench.drivers.expected import Expected
from nnbench.paths import Added, add_file
from nnbench.tensors import files
from nnbench.tensors.arrays import Arrays


class Dumps:
    """Those of one test. If it fails, only the run that failed is kept."""

    def __init__(self, folder: str, index: int, problem: Problem, impl_name: str, seed: int) -> None:
        self.folder = folder
        self.problem = problem
        impl = re.sub("[^A-Za-z0-9]+", "_", Path(impl_name).stem)[:40]
        digest = hashlib.blake2b(os.fsencode(f"{problem} {impl_name} {seed}"), digest_size=4).hexdigest()
        self.stem = f"{index}-{problem.driver}-{impl}-{digest}"
        self.added: list[Added] = []

    def add(self, fill: str, inputs: Arrays, outputs: Arrays, expected: Mapping[str, Expected], failed: bool) -> None:
        """Call it after each run, up to the first that fails. Raises UsageError if the file cannot be written."""
        if fill == "loaded" and self.added and not failed:  # every run has the same inputs
            return
        references = {files.EXPECTED + name: result.value for name, result in expected.items()}
        arrays = {files.PROBLEM: np.array(str(self.problem)), **inputs, **outputs, **references}
        wanted = Path(self.folder, f"{self.stem}-{len(self.added):03}-{fill}.npz")
        added = add_file(wanted, lambda draft: files.write_dump(draft, arrays))
        if failed:
            self.remove_passed()
        self.added.append(added)

    def remove_passed(self) -> None:
        for path, is_new in self.added:
            if is_new:
                path.unlink(missing_ok=True)
        self.added = []

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(str(added.path) for added in self.added)
