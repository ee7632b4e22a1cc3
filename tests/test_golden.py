"""Vectors from ONNX, ONNX Runtime, TFLite, PyTorch, oneDNN and clDNN."""

import importlib
import json
from typing import NamedTuple

import numpy as np
import pytest
from helpers import nnbench, outside

from nnbench.script.expand import parse_jobs


class Case(NamedTuple):
    file: str
    words: list[str]
    expected: list[str]
    tolerance: dict


def spell(key, value):
    text = "+".join(map(str, value)) or "none" if isinstance(value, list) else value
    return f"--{'act' if key == 'activations' else key.replace('_', '-')}={text}"


@pytest.fixture(scope="module")
def cases():
    folder, cases = outside("golden"), []
    for entry in json.loads((folder / "index.json").read_text()):
        file, driver, expected = entry["file"], entry["driver"], entry["expected"]
        options = [spell(key, value) for key, value in entry["params"].items() if key != "ln_eps"]
        runs = {
            "lstm": [([f"--out={'+'.join(expected)}"], expected)],
            "lrn": [([f"--dir={'FWD_D' if name == 'dst' else 'BWD_D'}"], [name]) for name in expected],
        }
        for more, names in runs.get(driver, [([], expected)]):
            words = [f"--{driver}", *options, *more, f"--load={folder / file}"]
            cases.append(Case(file, words, names, entry["tolerance"]))
    assert len({case.file for case in cases}) == 163
    return cases


def not_passed(cases, impl):
    """The result lines of those that did not pass, by file. Zeros are right where every length is 0."""
    run = nnbench(f"--impl={impl}", *(word for case in cases for word in case.words))
    lines = [line.partition(":")[2] for line in run.stdout.splitlines() if "__REPRO" in line]
    assert len(lines) == len(cases), run.stderr
    return {
        case.file: line
        for case, line in zip(cases, lines, strict=True)
        if not line.startswith(("PASSED", "MISTRUSTED") if "length_all_zeros" in case.file else "PASSED")
    }


def test_the_references_reproduce_every_vector(cases):
    for case in cases:
        [job] = parse_jobs(case.words)
        reference = getattr(importlib.import_module(f"nnbench.ref.{job.driver}"), job.driver)
        with np.load(job.load) as arrays, np.errstate(all="ignore"):
            results = reference(job.problem, {name: arrays[name] for name in job.problem.inputs})
            for name in case.expected:
                got, want = results[name], arrays[name]
                if want.dtype == bool:  # the reference leaves saturation to the destination's type
                    got = got > 0
                assert got.shape == want.shape, case.file
                rtol, atol = case.tolerance["rtol"], case.tolerance["atol"]
                np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=f"{case.file}: {name}")


@pytest.mark.parametrize("impl", ["numba", "opencl"])
def test_the_kernels_pass_on_every_vector(cases, impl):
    assert not_passed(cases, impl) == {}


def test_the_vectors_own_results_pass_unless_they_are_inexact(cases):
    few_digits = {"ort_lstm_batch_reallocation_2.npz", "tflite_lstm_no_cifg_peephole_projection_layer_norm.npz"}
    one_wrong_value = {"ort_lstm_shorter_seq_in_middle.npz", "ort_lstm_zero_seq_in_middle.npz"}
    lines = not_passed(cases, "file")
    assert set(lines) <= few_digits | one_wrong_value
    assert all(lines[file].startswith("FAILED (mismatch: ") and "; 1 of" in lines[file] for file in one_wrong_value)
