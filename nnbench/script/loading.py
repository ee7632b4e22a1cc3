"""--load: a .npz file, or the index of an exported problem, stands where a descriptor would."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nnbench.drivers.base import Driver, Problem, require
from nnbench.drivers.options import Values
from nnbench.errors import Invalid, UsageError
from nnbench.tensors import exports, files
from nnbench.tensors.layout import show_dims
from nnbench.tensors.spec import Header, TensorSpec
from nnbench.tensors.types import FLOATS, TYPES

MAX_PROBLEM_TEXT = 1 << 25  # bits, as NumPy names its string types


def listing(specs: Iterable[tuple[str, TensorSpec]]) -> str:
    return ", ".join(f"{name} ({spec.type} {show_dims(spec.dims)})" for name, spec in specs)


def is_float(type: str) -> bool:
    return type in FLOATS or type.startswith("float")


@dataclass(frozen=True)
class LoadedFile:
    path: str
    headers: dict[str, Header]
    stored_words: list[str]  # a dump's problem

    @classmethod
    def open(cls, path: str) -> "LoadedFile":
        if exports.is_index(path):
            return LoadedExport.open_index(path)
        headers = files.read_headers(path)
        words = []
        if text := headers.pop(files.PROBLEM, None):
            try:
                if text.dims or not text.type.startswith("str") or int(text.type[3:] or 0) > MAX_PROBLEM_TEXT:
                    raise ValueError("it is not one short string")
                words = shlex.split(files.read_array(path, files.PROBLEM).item())
            except ValueError as error:
                raise UsageError(f"{path} has an array named problem that is no problem's text: {error}") from None
        return cls(path, {name: h for name, h in headers.items() if not name.startswith(files.EXPECTED)}, words)

    def problem(self, driver: Driver, values: Values) -> Problem:
        if self.stored_words:
            return driver.parse(values, self.stored_words[-1])
        return driver.infer(values, self.headers)

    def validate(self, problem: Problem, rounding: bool) -> None:
        """`rounding`: an option gave the type, so that the file's floats may be of another."""
        missing = [name for name in problem.inputs if name not in self.headers]
        extra = [name for name in self.headers if name not in problem.arrays and name not in problem.spare_arrays]
        faults = []
        if missing:
            faults.append(f"lacks {', '.join(missing)}")
        if extra:
            faults.append(f"has the extra {', '.join(extra)}")
        if faults:
            raise Invalid(f"the file {' and '.join(faults)}; {self.expectation(problem)}")
        for name, spec in problem.arrays.items():
            if header := self.headers.get(name):
                if header.dims != spec.dims:
                    held = show_dims(header.dims) or "of a scalar"
                    wanted = show_dims(spec.dims)
                    raise Invalid(f"{name} has the shape {held}, not {wanted}; {self.expectation(problem)}")
                may_round = (rounding and name not in problem.size_inputs) or spec.role == "output"
                self.validate_type(name, spec, may_round)
        problem.validate_values(partial(files.read_array, self.path))

    def validate_type(self, name: str, spec: TensorSpec, rounding: bool) -> None:
        held = self.headers[name].type
        if held == spec.type:
            return
        wrong = f"{name} has the data type {held}, expected {spec.type}"
        if is_float(held):
            require(rounding, wrong)
        else:
            require(spec.type not in FLOATS and (held in TYPES or held.startswith(("int", "uint"))), wrong)

    @staticmethod
    def expectation(problem: Problem) -> str:
        return f"expected {listing(problem.inputs.items())}, and may hold {listing(problem.outputs.items())}"


@dataclass(frozen=True)
class LoadedExport(LoadedFile):
    runs: list[exports.ExportedRun]

    @classmethod
    def open_index(cls, path: str) -> "LoadedExport":
        index = exports.read_index(path)
        try:
            words = shlex.split(index.problem)
        except ValueError:
            words = []
        if not words:
            raise UsageError(f"{path} has no problem's text")
        return cls(path, {}, words, index.runs)

    def validate(self, problem: Problem, rounding: bool) -> None:
        for run in self.runs:
            path = exports.file_of(self.path, run)
            require(Path(path).is_file(), f"{run.file} is missing from the export")
            try:
                LoadedFile.open(path).validate(problem, rounding)
            except Invalid as error:
                raise Invalid(f"{run.file}: {error}") from None
            is_unchanged = exports.inputs_digest(path, problem.inputs) == run.inputs_digest
            require(is_unchanged, f"the inputs in {run.file} are no longer those that were exported")
