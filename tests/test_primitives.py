"""Primitives from outside: the two examples, and all that a file or an entry point gets for free."""

import json
import os
import shlex
import subprocess
import sys

import framework_norms
import numpy as np
import pytest
import wrong_norms
from helpers import ROOT
from helpers import nnbench as command

import nnbench
from nnbench.drivers import use_primitive_files

SOFTMAX = ROOT / "examples" / "softmax.py"
LAYER_NORM = ROOT / "examples" / "layer_norm.py"
RIGHT = ROOT / "examples" / "norms_numpy.py"
DRIVERS = {
    "softmax": [f"--primitive={SOFTMAX}", "--softmax"],
    "layer_norm": [f"--primitive={LAYER_NORM}", "--layer-norm"],
}
WRONG_FROM_COLUMN_16 = """
import numpy as np

def softmax(problem, tensors):
    @np.errstate(all="ignore")
    def run():
        x = np.moveaxis(tensors["src"].read().astype(np.float64), problem.axis, -1)
        weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        y = weights / weights[..., :16].sum(-1, keepdims=True)
        tensors["dst"].write(np.moveaxis(y, -1, problem.axis))
    return run
"""


@pytest.fixture(autouse=True)
def without_earlier_files():
    yield
    use_primitive_files(())


@pytest.fixture
def wrong(tmp_path):
    path = tmp_path / "wrong.py"
    path.write_text(WRONG_FROM_COLUMN_16)
    return f"--impl={path}"


def edited(tmp_path, old, new):
    text = SOFTMAX.read_text()
    assert old in text
    path = tmp_path / "edited.py"
    path.write_text(text.replace(old, new))
    return f"--primitive={path}"


def statuses(records):
    return [record.status for record in records]


@pytest.mark.parametrize("path", [SOFTMAX, LAYER_NORM])
def test_an_example_is_short(path):
    assert len(path.read_text().splitlines()) <= 100


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_frameworks_pass(framework):
    pytest.importorskip(framework)
    computes = {name: getattr(framework_norms, f"{framework}_{name}") for name in DRIVERS}
    plug_in = framework_norms.plug_in(lambda problem, *x: computes[problem.driver](problem, *x))
    words = [word for driver in DRIVERS.values() for word in (*driver, "--dt=f32,bf16", "8x1000", "2x3x5")]
    assert statuses(nnbench.run(words, plug_in)) == ["PASSED"] * 8


@pytest.mark.parametrize(
    ("name", "mistakes"), [("softmax", wrong_norms.SOFTMAXES), ("layer_norm", wrong_norms.LAYER_NORMS)]
)
def test_each_mistake_fails_and_the_same_code_without_it_passes(name, mistakes):
    kernels = mistakes | {"right": getattr(wrong_norms, name)()}

    def compute(problem, *inputs):
        parameters = [problem.eps] if name == "layer_norm" else []
        with np.errstate(all="ignore"):
            return kernels[problem.name](*(x.astype(np.float32) for x in inputs), *parameters)

    words = [*DRIVERS[name], "--dt=f32,bf16", *(f"8x1000_n{kernel}" for kernel in kernels)]
    records = nnbench.run(words, framework_norms.plug_in(compute))
    assert len(mistakes) >= 10 and len(records) == 2 * len(kernels)
    for record in records:
        assert record.status == "PASSED" if record.name == "right" else record.kind == "mismatch", record.problem


def test_a_primitive_is_timed_and_reported_and_its_repro_line_runs(tmp_path):
    report = tmp_path / "run.jsonl"
    words = ["--mode=P", "--max-ms-per-prb=5", f"--impl={RIGHT}", f"--report={report}", *DRIVERS["layer_norm"], "4x33"]
    assert command(*words).returncode == 0
    (record,) = map(json.loads, report.read_text().splitlines())
    assert record["driver"] == "layer_norm" and record["median_ms"] > 0
    assert "passed:1" in command("--max-ms-per-prb=5", *shlex.split(record["repro"])).stdout


def test_a_failure_is_shrunk_diagnosed_and_dumped(tmp_path, wrong):
    result = command(wrong, "--shrink", f"--dump={tmp_path}", *DRIVERS["softmax"], "--dt=f16", "3x5x31")
    assert 'matches the fault "a sum drops its last partial vector"' in result.stdout
    assert f"shrunk to: nnbench {' '.join([DRIVERS['softmax'][0], wrong])} --softmax 17\n" in result.stdout
    (dump,) = tmp_path.glob("*.npz")
    assert "passed:1" in command(DRIVERS["softmax"][0], f"--impl={RIGHT}", f"--load={dump}").stdout
    assert "needs --primitive" in command(f"--load={dump}").stderr


def test_fuzz_passes_a_right_kernel_and_saves_the_failures_of_a_wrong_one(tmp_path, wrong):
    fuzz = ["fuzz", "--count=25", "--elements=2000", "--shrink=1", f"--output={tmp_path / 'found'}"]
    assert command(*fuzz, f"--impl={RIGHT}", *DRIVERS["softmax"], *DRIVERS["layer_norm"]).returncode == 0
    assert command(*fuzz, wrong, *DRIVERS["softmax"]).returncode == 1
    again = command(wrong, DRIVERS["softmax"][0], f"--batch={tmp_path / 'found'}")
    assert again.returncode == 1 and "passed:0" in again.stdout


def test_the_audit_catches_the_generic_faults():
    words = [word for driver in DRIVERS.values() for word in (*driver, "--dt=f32,bf16", "3x19", "4x1100")]
    result = command("audit", *words)
    assert result.returncode == 0 and "missed:0" in result.stdout and "false_alarms:0" in result.stdout
    for fault in "max and min start from 0", "sums are kept in f16", "one element is written after the output":
        assert any(fault in line and "caught" in line for line in result.stdout.splitlines())


def test_an_edited_file_counts_in_the_next_run_and_in_the_digest(tmp_path):
    def run(old, new):
        (record,) = nnbench.run([edited(tmp_path, old, new), "--softmax", "3x19"], RIGHT)
        return record

    first = run("", "")
    second = run("weights / total", "2 * weights / total")
    assert statuses([first, second]) == ["PASSED", "FAILED"] and first.data_digest != second.data_digest
    with pytest.raises(nnbench.UsageError, match="--softmax"):
        nnbench.run("--softmax 3x19", RIGHT)


def test_an_opencl_file_can_offer_a_primitive(tmp_path):
    kernel = tmp_path / "softmax.cl"
    kernel.write_text(
        """/* nnbench
softmax: {items: [SRC_DIM0]}
*/
kernel void softmax(TENSORS) {
    long row = get_global_id(0);
    float top = -INFINITY, total = 0;
    for (long i = 0; i < SRC_DIM1; i++) top = fmax(top, SRC_LOAD(SRC_AT(row, i)));
    for (long i = 0; i < SRC_DIM1; i++) total += exp(SRC_LOAD(SRC_AT(row, i)) - top);
    for (long i = 0; i < SRC_DIM1; i++) DST_STORE(DST_AT(row, i), exp(SRC_LOAD(SRC_AT(row, i)) - top) / total);
}
"""
    )
    assert statuses(nnbench.run([*DRIVERS["softmax"], "3x19"], kernel)) == ["PASSED"]


def test_a_primitive_travels_to_a_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    primitive = edited(tmp_path, "", "")
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster:
        result = command(f"--cluster={cluster.scheduler_address}", "-v", primitive, f"--impl={RIGHT}", "--softmax")
    assert "passed:2" in result.stdout and f"__REPRO: {primitive}" in result.stdout, result.stderr


def test_an_entry_point_adds_a_driver_that_loads_only_when_it_is_named(tmp_path):
    (tmp_path / "my_norms.py").write_text(LAYER_NORM.read_text())
    metadata = tmp_path / "my_norms-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-norms\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[nnbench.primitives]\nlayer-norm = my_norms:PRIMITIVE\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    assert "passed:1" in command(f"--impl={RIGHT}", "--layer-norm", "3x19", env=environment).stdout
    helping = [sys.executable, "-X", "importtime", "-m", "nnbench", "--help"]
    result = subprocess.run(helping, env=environment, capture_output=True, text=True)
    assert "--layer-norm" in result.stdout and "numpy" not in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import numpy as np", "import nonesuch", "line 8: ModuleNotFoundError"),
        ("def softmax(", "def softmax((", "SyntaxError"),
        ("PRIMITIVE =", "primitive =", "expected PRIMITIVE"),
        ("@dataclass(frozen=True, kw_only=True)", "", "needs @dataclass"),
        ("def describe_tensors", "def describe", "lacks describe_tensors"),
        ('driver = "softmax"', 'driver = "Soft Max"', "needs a name in lower case"),
        ('driver = "softmax"', 'driver = "lrn"', "there is a driver --lrn already"),
        ("    tag: str", "    seed: str", "--seed is one of nnbench's own"),
    ],
)
def test_a_bad_file_is_bad_usage(tmp_path, old, new, message):
    with pytest.raises(nnbench.UsageError, match=message):
        nnbench.run([edited(tmp_path, old, new), "--mode=L", "--softmax", "3x19"])


def test_a_broken_formula_is_not_blamed_on_the_kernel(tmp_path):
    with pytest.raises(nnbench.UsageError, match=r"edited.py:38: a formula cannot use np.sort.* for --softmax 3x19"):
        nnbench.run([edited(tmp_path, "np.exp(", "np.sort("), "--softmax", "3x19"], RIGHT)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rank = len(self.dims)", "rank = self.dims[2]", r"py:24: IndexError.*describe_tensors for --softmax 3x4"),
        ('"output", ', "", 'no tensor the role "output"'),
        ("tensor(self.dt, self.dims, tag=self.tag)", "self.dims", "must return a dict such as"),
        ("-1, INTEGER,", "-1, int, 'The axis.')  #", "axis needs a kind"),
        ('driver = "softmax"', 'driver = "softmax"; rows: int', "rows needs a value"),
        ('driver = "softmax"', 'driver = "softmax"; default_shapes = "3x4"', "has to be a tuple"),
        ('inputs["src"]', 'inputs["x"]', r"KeyError\('x'\), in the formula"),
    ],
)
def test_a_mistake_in_the_class_is_bad_usage(tmp_path, old, new, message):
    with pytest.raises(nnbench.UsageError, match=message):
        nnbench.run(f"{edited(tmp_path, old, new)} --softmax 3x4", RIGHT)


ATTENTION = """
from dataclasses import dataclass
import numpy as np
from nnbench.primitive import Primitive, ShapedProblem, tensor

@dataclass(frozen=True, kw_only=True)
class Attention(ShapedProblem):
    driver = "attention"

    def describe_tensors(self):
        return {name: tensor("f32", self.dims) for name in "qkv"} | {"dst": tensor("f32", self.dims, "output")}

def attention(problem, inputs):
    scores = inputs["q"] @ inputs["k"].T / np.sqrt(problem.dims[1])
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return {"dst": weights / weights.sum(1, keepdims=True) @ inputs["v"]}

PRIMITIVE = Primitive(problem=Attention, formula=attention)
"""


@pytest.mark.parametrize(("shifts", "status"), [(True, "PASSED"), (False, "FAILED")])
def test_short_products_do_not_excuse_an_attention_without_the_shift(tmp_path, shifts, status):
    @nnbench.kernel(allow="products:tf32")
    @np.errstate(all="ignore")
    def attention(problem, q, k, v):
        scores = q @ k.T * problem.dims[1] ** -0.5
        weights = np.exp(scores - scores.max(1, keepdims=True) if shifts else scores)
        return weights @ v / weights.sum(1, keepdims=True)

    (tmp_path / "attention.py").write_text(ATTENTION)
    records = nnbench.run(f"--primitive={tmp_path / 'attention.py'} --attention 9x8 12x64", attention)
    assert [record.status for record in records] == [status] * 2


def test_a_batch_file_cannot_add_a_primitive(tmp_path):
    (tmp_path / "batch").write_text(f"--primitive={SOFTMAX} --softmax 3x19")
    with pytest.raises(nnbench.UsageError, match="belongs on the command line"):
        nnbench.run([f"--batch={tmp_path / 'batch'}"])


def test_a_file_can_bring_its_own_data_and_faults(tmp_path):
    own = """
from nnbench.primitive import FAULTS, Fault

def generate(problem, fill, seeds):
    yield {"src": seeds.fresh(fill).uniform(5, 9, problem.dims).astype(np.float32)}

def base_two(problem, inputs):
    weights = np.exp2(inputs["src"] - inputs["src"].max(problem.axis, keepdims=True))
    return {"dst": weights / weights.sum(problem.axis, keepdims=True)}

PRIMITIVE = Primitive(generate=generate, faults=[*FAULTS, Fault("ATTR", "the base is 2", base_two)], """
    result = command("audit", edited(tmp_path, "PRIMITIVE = Primitive(", own), "--softmax", "3x19")
    assert any("the base is 2" in line and "caught" in line for line in result.stdout.splitlines())
    # Such data cannot show what the default data does.
    assert "missed: softmax f32: max and min start from 0" in result.stdout


def test_a_decorated_function_can_offer_a_primitive():
    @nnbench.kernel(supports={"affine": False})
    def layer_norm(problem, src):
        with np.errstate(all="ignore"):
            return (src - src.mean(-1, keepdims=True)) / np.sqrt(src.var(-1, keepdims=True) + problem.eps)

    records = nnbench.run([*DRIVERS["layer_norm"], "--affine=false,true", "3x19"], layer_norm)
    assert statuses(records) == ["PASSED", "SKIPPED"]


def test_load_finds_the_shape_of_a_primitive_without_src(tmp_path):
    text = (ROOT / "examples/softmax.py").read_text().replace('"src"', '"logits"')
    (tmp_path / "renamed.py").write_text(text)
    np.savez(tmp_path / "x.npz", logits=np.ones((3, 7), np.float16))
    (record,) = nnbench.run(f"--primitive={tmp_path / 'renamed.py'} --mode=L --softmax --load={tmp_path / 'x.npz'}")
    assert record.problem == "--softmax --dt=f16 3x7"
