"""The shipped batches and inputs, and benchdnn's own batch files."""

import re
import runpy
from collections import Counter

import numpy as np
import pytest
from helpers import ROOT, nnbench, outside

from nnbench.drivers import all_drivers
from nnbench.drivers.options import declared_options
from nnbench.script.expand import parse_jobs

DRIVERS = ("lstm", "lrn", "concat", "contract")
CELLS = ("gru", "elman")


def batch(name):
    return parse_jobs([f"--batch={name}"])


def source_problems(name):
    """Those that run, without nnbench's own additions."""
    return [job.problem for job in batch(name) if job.problem and not job.problem.name.startswith("extra:")]


def rejections(name):
    return [job.settled[0] for job in batch(name) if job.settled]


@pytest.mark.parametrize("path", sorted((ROOT / "batches").iterdir()), ids=lambda path: path.name)
def test_a_shipped_batch_holds_only_valid_problems_and_right_rejections(path):
    jobs = batch(path.name)
    assert jobs
    assert [job for job in jobs if job.settled and job.settled[0] != "PASSED"] == []
    assert len(parse_jobs(["--match=nothing", f"--batch={path.name}"])) == 0


@pytest.mark.parametrize("engine", ["cpu", "gpu"])
def test_the_random_problems_for_timing_are_valid(engine):
    script = runpy.run_path(str(ROOT / "benchmarks/random_problems.py"))
    jobs = parse_jobs(" ".join(script["problems"](seed=1, engine=engine, count=100)).split())
    assert Counter(job.problem.driver for job in jobs if not job.settled) == dict.fromkeys(DRIVERS, 25)


@pytest.mark.parametrize("driver", DRIVERS + CELLS)
def test_every_shape_of_a_model_is_valid_and_named(driver):
    names = [path.name for path in (ROOT / "inputs" / driver).iterdir() if path.is_file()]
    jobs = parse_jobs([f"--{driver}", *(f"--batch={name}" for name in names)])
    assert jobs
    assert all(job.problem and job.problem.name for job in jobs)


def test_cldnn_has_every_case():
    lstms = source_problems("cldnn-lstm")
    assert Counter(problem.dt for problem in lstms) == {"f32": 50, "f16": 50}  # 4 of the source's 54 are twins
    assert len({problem.name for problem in lstms}) == 50
    assert sorted(p.alg for p in source_problems("cldnn-contract")) == ["all", "any", "max", "max", "prod", "sum"]
    assert rejections("cldnn") == ["PASSED"] * 4


def test_acl_has_every_case():
    assert len({problem for problem in source_problems("acl") if problem.name}) == 48
    assert rejections("acl") == ["PASSED"] * 8


def test_the_files_of_acl_are_those_that_its_script_writes(tmp_path):
    folder = ROOT / "inputs/lstm/acl"
    (tmp_path / "make.py").write_text((folder / "make.py").read_text())
    runpy.run_path(tmp_path / "make.py", run_name="__main__")
    for path in folder.glob("*.npz"):
        with np.load(path) as shipped, np.load(tmp_path / path.name) as made:
            assert {n: (a.shape, a.dtype) for n, a in shipped.items()} == {
                n: (a.shape, a.dtype) for n, a in made.items()
            }


def test_mkldnn_has_every_case():
    assert len(source_problems("mkldnn-concat")) == 51
    assert rejections("mkldnn") == ["PASSED"] * 9
    lrns = source_problems("mkldnn-lrn")
    assert Counter(problem.alg for problem in lrns if not problem.backward) == {"across": 88, "within": 8}
    assert {p.name for p in lrns if p.dir == "FWD_D"} == {p.name for p in lrns if p.backward}


def test_ci_includes_the_suites():
    included = {job.words for job in batch("ci")}
    assert all(job.words in included for name in ("cldnn", "acl", "mkldnn", "bugs") for job in batch(name))


def test_ci_uses_every_option_and_each_of_its_named_values():
    problems = [job.problem for job in batch("ci") if job.problem]
    for kind in {type(problem) for problem in problems}:
        for option in declared_options(kind):
            used = {getattr(problem, option.key) for problem in problems if type(problem) is kind}
            assert len(used) > 1 or len(option.kind.samples) == 1, option.flag
            if re.fullmatch(r"\w+(\|\w+)+", option.kind.synopsis) and option.key != "cdt":
                assert used >= set(map(option.kind.parse, option.kind.synopsis.split("|"))), option.flag


@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_the_speed_batches_are_the_agreed_problems(name):
    assert batch(f"perf-{name}") == batch(outside("suites") / name)


@pytest.mark.parametrize(
    ("driver", "file", "count", "lacking"),
    [
        ("lrn", "lrn/test_lrn_ci", 432, set()),
        ("concat", "concat/test_concat_ci", 2880, set()),
        ("reduction", "reduction/test_reduction_ci", 9120, set()),
        ("rnn", "rnn/test_lstm_ci", 3666, {"invalid case"}),
        ("rnn", "rnn/test_gru_ci", 1092, {"invalid case"}),
        ("rnn", "rnn/test_augru_ci", 240, {"invalid case"}),
        ("rnn", "rnn/test_rnn_ci", 11784, {"invalid case"}),
    ],
)
def test_benchdnns_batches_expand_as_in_benchdnn(driver, file, count, lacking):
    jobs = parse_jobs([f"--{driver}", f"--batch={outside('benchdnn-inputs') / file}"])
    assert len(jobs) == count
    settled = {(job.settled[0], job.settled[1].partition(":")[0]) for job in jobs if job.settled}
    assert settled == {("SKIPPED", reason) for reason in lacking}


@pytest.mark.parametrize("impl", ["numba", "opencl"])
def test_an_lstm_hands_its_state_to_a_concat(impl, tmp_path):
    """clDNN's test of an LSTM's users: the last hidden state is joined with the first."""

    def dumped(folder, *words):
        run = nnbench(f"--impl={impl}", f"--dump={tmp_path / folder}", *words)
        assert run.returncode == 0, run.stdout + run.stderr
        path = min((tmp_path / folder).iterdir())
        with np.load(path) as arrays:
            return dict(arrays)

    lstm = dumped("lstm", "--lstm", "--like=cldnn", "--tag=bfyx", "--out=hn", "t2mb3slc2sic4")
    as_bfyx = {name: lstm[name].transpose(2, 0, 1, 3) for name in ("hn", "h0", "expected_hn")}
    np.savez(tmp_path / "states.npz", src0=as_bfyx["hn"], src1=as_bfyx["h0"])
    joined = dumped("concat", "--concat", "--stag=bfyx", f"--load={tmp_path / 'states.npz'}")["dst"]
    np.testing.assert_allclose(joined[:, :1], as_bfyx["expected_hn"], atol=1e-5)
    np.testing.assert_array_equal(joined[:, 1:], as_bfyx["h0"])


@pytest.mark.parametrize("driver", DRIVERS + CELLS)
def test_every_option_is_on_its_drivers_page(driver):
    page = (ROOT / "docs" / f"{driver}.md").read_text()
    grammars = [grammar for grammar in all_drivers().values() if driver in (grammar.name, grammar.primitive)]
    flags = {option.flag for grammar in grammars for option in grammar.options}
    assert flags - set(re.findall("--[a-z-]+", page)) == set()


@pytest.mark.parametrize("driver", DRIVERS + CELLS)
def test_the_examples_on_a_drivers_page_are_valid(driver):
    examples = re.findall("^nnbench (.*)", (ROOT / "docs" / f"{driver}.md").read_text(), re.MULTILINE)
    assert examples
    for example in examples:
        assert all(job.problem for job in parse_jobs(example.split())), example
