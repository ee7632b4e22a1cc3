"""Writes the inputs of every run of a problem's check, for hardware that nnbench cannot drive."""

from pathlib import Path

import msgspec
import numpy as np

from nnbench.drivers.base import Problem
from nnbench.errors import refusing_os_errors
from nnbench.harness.rounds import rounds
from nnbench.settings import Settings
from nnbench.tensors import files
from nnbench.tensors.exports import INDEX_SUFFIX, ExportedRun, Index, inputs_digest


def export_problem(folder: Path, stem: str, problem: Problem, load: str | None, settings: Settings) -> tuple[str, int]:
    """Returns the name of its index, and the count of its runs."""
    runs: list[ExportedRun] = []
    with refusing_os_errors("write to", folder), np.errstate(all="ignore"):
        for round in rounds(problem, load, settings):
            path = folder / f"{stem}-{len(runs):03}-{round.fill}.npz"
            files.write_arrays(path, {files.PROBLEM: np.array(str(problem)), **round.inputs})
            runs.append(ExportedRun(path.name, round.fill, inputs_digest(str(path), problem.inputs)))
            if round.fill == "loaded":  # every run has the same inputs
                break
        index = folder / f"{stem}{INDEX_SUFFIX}"
        index.write_bytes(msgspec.json.format(msgspec.json.encode(Index(1, str(problem), runs))) + b"\n")
    return index.name, len(runs)
