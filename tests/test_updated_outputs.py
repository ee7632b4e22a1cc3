"""An output that holds data before the call, as under the post-op sum and --grads=add."""

import json

import numpy as np
import pytest
from helpers import nnbench

AXPY = """
from dataclasses import dataclass
from nnbench.primitive import Primitive, ShapedProblem, tensor

@dataclass(frozen=True, kw_only=True)
class Axpy(ShapedProblem):
    driver = "axpy"

    def describe_tensors(self):
        return {"src": tensor("f32", self.dims), "dst": tensor("f32", self.dims, "output", updated=True)}

PRIMITIVE = Primitive(problem=Axpy, formula=lambda problem, inputs: {"dst": inputs["old_dst"] + 2 * inputs["src"]})
"""
HEAD = "import nnbench\n@nnbench.kernel\n"
KERNELS = {
    "in_place.py": HEAD + "def axpy(problem, src, dst):\n    dst += 2 * src",
    "returns.py": HEAD + "def axpy(problem, src, old_dst):\n    return old_dst + 2 * src",
    "loop.c": "/* nnbench\naxpy:\n  supports: {rank: 1}\n*/\nvoid axpy(TENSORS) {\n"
    "    for (long i = 0; i < SRC_DIM0; i++) dst[i] += 2 * src[i];\n}",
    "overwrites.py": HEAD + "def axpy(problem, src, dst):\n    dst[...] = 2 * src",
    "remembers.py": "def axpy(problem, tensors):\n    src, dst = tensors['src'].data, tensors['dst'].data\n"
    "    first = []\n    def run():\n        first.append(dst.copy())\n        dst[...] = first[0] + 2 * src\n"
    "    return run",
}


@pytest.fixture
def run(tmp_path):
    for name, text in (KERNELS | {"axpy.py": AXPY}).items():
        (tmp_path / name).write_text(text + "\n")
    return lambda *arguments: nnbench("--primitive=axpy.py", *arguments, cwd=tmp_path)


def test_every_call_starts_from_the_old_contents_though_timed_calls_pile_up(run, tmp_path):
    impls = ",".join(f"./{name}" for name in KERNELS)
    run(f"--impl={impls}", "--mode=P", "--max-ms-per-prb=10", "--report=r.jsonl", "--axpy", "1000")
    records = [json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines()]
    tests = [record for record in records if record.get("impl")]
    assert [test["status"] for test in tests] == ["PASSED"] * 3 + ["FAILED"] * 2
    assert all(test["median_ms"] for test in tests[:3])


def test_a_dump_has_the_old_contents_beside_the_result(run, tmp_path):
    assert run("--impl=./in_place.py", "--fill=random", "--dump=dumps", "--axpy", "9").returncode == 0
    dump = min((tmp_path / "dumps").iterdir())
    with np.load(dump) as arrays:
        assert np.array_equal(arrays["dst"], arrays["old_dst"] + 2 * arrays["src"])
    assert run("--impl=./returns.py", f"--load={dump}").returncode == 0
