"""--load, --dump and --impl=file."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

import nnbench
from nnbench.report.dumps import bring_home

PLUG_IN = ROOT / "examples/lrn_numpy.py"
SRC = np.linspace(-200, 300, 48, dtype=np.float32).reshape(2, 6, 4)


def loaded(tmp_path, options, impl=PLUG_IN, **arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    (record,) = nnbench.run([*options.split(), f"--load={tmp_path / 'a.npz'}"], impl)
    return record


def test_a_dump_replays_and_its_outputs_can_be_judged(tmp_path):
    (first,) = nnbench.run([f"--dump={tmp_path}", "--lrn", "--dt=bf16", "--tag=nChw8c", "ic11ih3ls3nmine"], PLUG_IN)
    arrays = dict(np.load(first.dump))
    assert arrays.keys() == {"problem", "src", "dst", "expected_dst"}
    assert (arrays["src"].dtype, arrays["src"].shape) == (np.float32, (2, 11, 3, 3))
    np.savez(first.dump, **arrays)
    again = nnbench.check([f"--load={first.dump}"], [PLUG_IN, "file"])
    assert [record.problem for record in again] == [first.problem] * 2
    arrays["dst"][1, 10, 2, 2] *= 1.02
    assert "1 of 198 elements of dst" in loaded(tmp_path, "", "file", **arrays).reason


def test_sizes_and_type_come_from_the_file_and_an_option_rounds(tmp_path):
    assert loaded(tmp_path, "--lrn --ls=3", src=SRC.astype(np.float16)).problem == "--lrn --dt=f16 mb2ic6iw4ls3"
    for type in "bf16", "f32":
        assert nnbench.check(loaded(tmp_path, f"--lrn --dt={type}", src=SRC.astype(float)).repro)


@pytest.mark.parametrize(
    ("options", "arrays", "cause"),
    [
        ("--lrn", {"x": SRC}, "expected an array named src"),
        ("--lrn --dir=BWD_D", {"src": SRC}, "lacks diff_dst; expected src (f32 2x6x4), diff_dst"),
        ("--lrn", {"src": SRC, "bias": SRC}, "has the extra bias; expected src"),
        ("--lrn", {"src": SRC, "dst": SRC[0]}, "dst has the shape 6x4, not 2x6x4"),
        ("--lrn --dt=f32", {"src": SRC.astype(np.int32)}, "data type s32"),
        ("--lrn", {"src": SRC.astype(float)}, "--dt=f32 rounds it"),
        (
            "--lstm",
            {"src": SRC, "w0": np.ones((1, 4, 1, 4), "f"), "r0": np.ones((1, 4, 1, 1), "f"), "lens": np.arange(6)},
            "0..2",
        ),
    ],
)
def test_wrong_arrays_are_named(tmp_path, options, arrays, cause):
    record = loaded(tmp_path, options, **arrays)
    assert record.status == "INVALID_ARGUMENTS"
    assert cause in record.reason


def test_pickles_and_lying_headers_are_refused(tmp_path):
    with pytest.raises(nnbench.UsageError, match="pickled"):
        loaded(tmp_path, "--lrn", src=np.array([{}]))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("src.npy", header.getvalue())
    with pytest.raises(nnbench.UsageError, match="does not fit its shape"):
        nnbench.run(["--lrn", f"--load={tmp_path / 'huge.npz'}"], PLUG_IN)


def test_a_damaged_file_gives_a_message_or_the_clean_result(tmp_path):
    np.savez_compressed(tmp_path / "clean.npz", src=SRC)
    clean, rng, refused = (tmp_path / "clean.npz").read_bytes(), np.random.default_rng(0), 0
    for place in rng.permutation(len(clean))[:150]:
        (tmp_path / "a.npz").write_bytes(clean[:place] + bytes([clean[place] ^ 0x55]) + clean[place + 1 :])
        try:
            (record,) = nnbench.run(["--lrn", f"--load={tmp_path / 'a.npz'}"], PLUG_IN)
            assert record.status in ("PASSED", "INVALID_ARGUMENTS"), record.reason
        except nnbench.UsageError:
            refused += 1
    assert refused > 50


def test_a_repro_keeps_the_options_that_differ_from_the_file(tmp_path):
    first = loaded(tmp_path, f"--dump={tmp_path} --lrn --ls=4 --even=low", src=SRC)
    (second,) = nnbench.run(["--lrn", "--ls=2", "--even=high", f"--load={first.dump}"], PLUG_IN)
    assert second.problem == "--lrn mb2ic6iw4ls2"
    assert [nnbench.run(record.repro)[0].problem for record in (first, second)] == [first.problem, second.problem]


@pytest.mark.parametrize(("dst", "status"), [([127, 7], "PASSED"), ([200, 7], "FAILED"), ([127, 7.3], "FAILED")])
def test_a_files_integer_results_are_judged_as_they_are(tmp_path, dst, status):
    arrays = {"src": np.array([[100, 100], [3, 4]], np.int8), "dst": np.array(dst)[:, None]}
    assert loaded(tmp_path, "--contract --axes=1", "file", **arrays).status == status


def test_a_file_that_lacks_an_output_fails(tmp_path):
    (first,) = nnbench.run([f"--dump={tmp_path}", "--lstm", "t2sic4"], "torch")
    arrays = {name: values for name, values in np.load(first.dump).items() if name not in ("dst", "cn")}
    record = loaded(tmp_path, "", "file", **arrays)
    assert (record.status, record.reason[:33]) == ("FAILED", "no output: the file lacks dst, cn")
    assert loaded(tmp_path, "--lstm --out=hn", "file", **arrays).status == "PASSED"


def test_a_dump_that_no_device_touched_fails(tmp_path):
    (first,) = nnbench.run([f"--dump={tmp_path}", "--concat", "2x3:2x5"], "numpy")
    (record,) = nnbench.run([f"--load={first.dump}"], "file")
    assert (record.status, record.reason[:10]) == ("FAILED", "no output:")
    assert loaded(tmp_path, "", "file", **np.load(first.dump)).status == "PASSED"


@pytest.mark.parametrize(("skipped", "fails"), [([], False), (range(15, 300, 16), True)], ids=["right", "wrong"])
def test_the_round_trip_has_every_run_of_the_check(skipped, fails, tmp_path):
    for fill in "random", "sharp", "extreme", "special":
        nnbench.run(f"--impl=numpy --fill={fill} --dump={tmp_path}/{fill} --contract --alg=max --axes=1 4x300")
    statuses = set()
    for path in tmp_path.glob("*/*.npz"):
        arrays = dict(np.load(path))
        arrays["dst"] = np.delete(arrays["src"], list(skipped), 1).max(1, keepdims=True)
        statuses.add(loaded(tmp_path, "", "file", **arrays).status)
    assert "PASSED" in statuses
    assert ("FAILED" in statuses) == fails


def test_dumps_from_another_machine_replace_no_file(tmp_path):
    (record,) = nnbench.run([f"--dump={tmp_path}/far", "--concat", "2x3:2x5"], "numpy")
    contents = {path: Path(path).read_bytes() for path in record.dumps}
    taken = tmp_path / Path(record.dump).name
    taken.write_text("a device's outputs")
    home = bring_home(record, contents, str(tmp_path))
    assert [Path(path).read_bytes() for path in home.dumps] == list(contents.values())
    assert (home.dump, taken.read_text()) == (home.dumps[0], "a device's outputs")
