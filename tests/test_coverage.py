"""The coverage of `ci` that docs/suites.md states."""

import math
from dataclasses import fields
from functools import cache
from itertools import pairwise

import pytest
from helpers import nnbench

from nnbench.script.expand import parse_jobs


@cache
def ci_problems():
    return [job.problem for job in parse_jobs(["--batch=ci"]) if job.problem]


def problems_of(driver):
    return [problem for problem in ci_problems() if problem.driver == driver]


def around(dims, first, last):
    """Name the extents before some axes, of them and after them."""
    return {"outer": math.prod(dims[:first]), "axis": dims[first], "inner": math.prod(dims[last + 1 :])}


def extents(problem):
    if problem.driver == "concat":
        return around(problem.shapes[0], problem.axis, problem.axis)
    if problem.driver == "contract":
        return around(problem.dims, problem.axes[0], problem.axes[-1]) if problem.axes else {}
    names = ("t", "mb", "slc", "sic", "dhc", "dic") if problem.driver == "lstm" else ("mb", "ic", "id", "ih", "iw")
    return {name: getattr(problem, name) or 0 for name in names}


@pytest.mark.parametrize("driver", ["lstm", "lrn", "concat", "contract"])
def test_each_extent_goes_past_2_to_the_10_and_2_to_the_16(driver):
    found = [extents(problem) for problem in problems_of(driver)]
    for name in set().union(*found):
        sizes = {each.get(name, 0) for each in found}
        assert any(2**10 < size < 2**16 for size in sizes), name
        assert max(sizes) > 2**16 or name == "t", name


def test_sums_go_past_2_to_the_20_along_rows_and_columns():
    long_sums = [p for p in problems_of("contract") if p.alg == "sum" and p.length > 2**20]
    assert {p.axes for p in long_sums} >= {(0,), (1,)}


@pytest.mark.parametrize(
    ("driver", "ranks"), [("concat", range(1, 7)), ("contract", range(1, 7)), ("lrn", range(2, 6))]
)
def test_every_rank(driver, ranks):
    assert {len(problem.dims) for problem in problems_of(driver)} >= set(ranks)


def test_three_layers_in_one_direction_and_in_both():
    stacks = {(p.dir, p.stack) for p in problems_of("lstm") if p.l >= 3}
    assert stacks >= {("fwd", "concat"), ("bi", "concat"), ("bi", "split")}


@pytest.mark.parametrize(
    ("driver", "width", "sizes"),
    [
        ("lstm", 16, lambda p: [p.mb]),
        ("lstm", 16, lambda p: [p.slc]),
        ("lstm", 16, lambda p: [p.dhc]),
        ("lrn", 16, lambda p: [p.ic]),
        ("lrn", 16, lambda p: [math.prod(p.dims[2:])]),
        ("concat", 64, lambda p: [shape[-1] for shape in p.shapes if p.axis == len(shape) - 1 and p.sdt == "s8"]),
        ("contract", 16, lambda p: [p.dims[-1]] if p.axes == (len(p.dims) - 1,) else []),
        ("contract", 16, lambda p: [p.dims[-1]] if p.axes == (0,) and len(p.dims) > 1 else []),
    ],
)
def test_every_remainder_of_a_vector(driver, width, sizes):
    remainders = {size % width for problem in problems_of(driver) for size in sizes(problem) if size >= width}
    assert remainders == set(range(width))


@pytest.mark.parametrize("driver", ["lstm", "lrn", "concat", "contract"])
def test_each_parameter_is_the_only_change_between_two_neighbours(driver):
    neighbours = [problem for problem in problems_of(driver) if problem.name == "neighbours"]
    # An implementation never sees a chain or chunks, and dst_dims only restates the shapes.
    parameters = {field.name for field in fields(neighbours[0])} - {"name", "chain", "chunks", "dst_dims"}
    changes = [{name for name in parameters if getattr(a, name) != getattr(b, name)} for a, b in pairwise(neighbours)]
    assert {name for change in changes if len(change) == 1 for name in change} == parameters


def test_neighbours_meet_in_one_process_whatever_the_jobs(tmp_path):
    plug_in = tmp_path / "one_plan.py"
    plug_in.write_text(
        "import numpy as np\n"
        "AXES = {}\n"
        "def contract(p, t):\n"
        "    axes = AXES.setdefault(p.dims, p.axes)\n"
        "    return lambda: t['dst'].write(t['src'].read().sum(axes, np.float64).reshape(p.dst_dims))\n"
    )
    words = ["--jobs=2", f"--impl={plug_in}", "--contract", "--axes=0,1"]
    assert nnbench(*words, "5x5_nneighbours").returncode == 1
    assert nnbench(*words, "5x5").returncode == 0
