"""f8 and f64."""

import json

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT
from helpers import nnbench as command

from nnbench.drivers import primitive_for
from nnbench.drivers.concat.problem import Concat

CAST = """/* nnbench
concat:
  supports: {rank: 1, inputs: 1, sdt: any, ddt: any}
%s*/
%s concat(TENSORS) {
    for (long i = 0; i < DST_DIM0; i++) DST_STORE(i, SRC0_LOAD(i));
}
"""
TORCH_CAST = """
import nnbench

@nnbench.kernel(arrays="torch", supports={"sdt": "f32", "ddt": "f8_e4m3"})
def concat(problem, src0, dst):
    dst.copy_(src0.clamp(-448, 448))
"""


def records(folder, *arguments):
    command("--report=r.jsonl", *arguments, cwd=folder)
    return [record for record in map(json.loads, (folder / "r.jsonl").read_text().splitlines()) if record.get("impl")]


def expected(sdt, ddt, values):
    problem = Concat(sdt=sdt, ddt=ddt, axis=0, shapes=((len(values),),))
    return primitive_for(problem).expected(problem, {"src0": values}, loaded=True)["dst"]


@pytest.mark.parametrize(
    ("ddt", "given", "right"),
    [
        ("f8_e4m3", [17, 19, 464, 465, -np.inf, 2**-10, 3 * 2**-10], [16, 20, 448, np.nan, np.nan, 0, 2**-8]),
        ("f8_e5m2", [9, 11, 61439, 61440, -np.inf, 2**-17, 3 * 2**-17], [8, 12, 57344, np.inf, -np.inf, 0, 2**-15]),
    ],
)
def test_an_f8_takes_ties_to_even_and_overflows_as_in_onednn(ddt, given, right):
    result = expected("f32", ddt, np.array(given, np.float32))
    assert result.bound is None
    np.testing.assert_array_equal(result.value.astype(np.float64), right)


def test_f64_reaches_s32_without_passing_through_f32():
    result = expected("f64", "s32", np.array([2**24 + 1, 2.5 + 2**-40]))
    assert result.bound is None
    assert result.value.tolist() == [2**24 + 1, 3]


@pytest.mark.parametrize(
    ("name", "text"), [("cast.c", CAST % ("", "void")), ("cast.cl", CAST % ("  items: [1]\n", "kernel void"))]
)
def test_the_macros_of_source_files_convert_them(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    narrow = ["--concat", "--axis=0", "--ddt=f8_e4m3,f8_e5m2", "2000"]
    tests = records(tmp_path, f"--impl=./{name}", *narrow, "--sdt=f8_e4m3,f8_e5m2", "--ddt=f64", "2000")
    assert [test["status"] for test in tests] == ["PASSED"] * 4


def test_a_kernel_that_saturates_is_told_its_allowance(tmp_path):
    (tmp_path / "cast.py").write_text(TORCH_CAST)
    (test,) = records(tmp_path, "--impl=./cast.py", "--concat", "--axis=0", "--ddt=f8_e4m3", "2000")
    assert test["would_pass_with"] == ["saturate"]


def test_a_plug_in_that_does_not_name_them_is_not_offered_them(tmp_path):
    (tmp_path / "old.py").write_text("def concat(problem, tensors):\n    raise AssertionError\n")
    tests = records(tmp_path, "--impl=./old.py", "--concat", "--dt=f64,f8_e5m2", "2x3:2x4")
    assert [test["status"] for test in tests] == ["SKIPPED"] * 2


def test_a_dump_of_f8_holds_floats_and_loads_again(tmp_path):
    arguments = ["--impl=numpy", "--fill=random", "--dump=dumps", "--concat", "--dt=f8_e4m3", "2x3:2x4"]
    assert command(*arguments, cwd=tmp_path).returncode == 0
    dump = min((tmp_path / "dumps").iterdir())
    with np.load(dump) as arrays:
        assert np.array_equal(arrays["dst"], arrays["dst"].astype(ml_dtypes.float8_e4m3fn).astype(np.float32))
    assert command("--impl=numpy", f"--load={dump}").returncode == 0


def test_the_group_forms_move_f64_across_segments():
    problems = ["--concat", "--sdt=f64", "--ddt=u8", "40x301:40x77:40x1"]
    assert command(f"--impl={ROOT / 'tests' / 'opencl_groups.py'}", "--fail-on=skipped", *problems).returncode == 0
