import os
import re

import numpy as np
import pytest
from helpers import ROOT, nnbench
from numba_routes import routes, words

from nnbench.impls.numba.simd.amx import has_amx
from nnbench.impls.numba.simd.dots import has_bf16_dot

# With several threads these share out cells, rows and directions, and take more than one chunk of steps.
SHARED = (
    "l1t1mb3sic300 l1t3mb1sic300 l1t4mb1sic600slc8 l1t40mb1sic130 l1t300mb1sic24 l1t5mb150sic33 "
    "--dir=bi,bisum --with=bias+lens+h0 l2t40mb9slc7sic40 "
    "--dir=rev --with=bias+c0+lens+peep+proj+projb,ln+proj l1t4mb2sic200slc5dhc330dic200"
)
WITHOUT_POOL = """
import threading
from unittest.mock import patch

from nnbench.impls.numba import open_device, threads
from nnbench.impls.numba.recurrent import lstm

with patch.object(threading.Thread, "start"), patch.object(threading.Thread, "native_id", -1):  # no thread has that
    threads.started_pool()
"""
# Three stripes for two threads, in chunks of five steps and bands of two, whatever this machine's caches would suggest.
STRIPED = """
from nnbench.impls.numba import open_device
from nnbench.impls.numba.recurrent.costs import phases_per_step
from nnbench.impls.numba.recurrent.decomposition import Decomposition
from nnbench.impls.numba.recurrent.layers import decomposed_call

def lstm(problem, tensors, device):
    stripes = 3 if phases_per_step(problem) == 1 else 1
    decomposition = Decomposition(microbatches=1, teams=1, team_size=2, chunk_steps=5, band_steps=2, stripes=stripes)
    return decomposed_call(problem, tensors, decomposition)

gru = elman = lstm
"""
IN_STRIPES = (
    "--lstm t2mb1sic70 t11mb1sic200slc9 t6mb2sic129 --dir=bi --with=bias+h0+lens+peep l2t12mb9sic150slc20 "
    "--elman t11mb1sic400slc9 "
    "--gru --dir=bi --with=bias+h0+lens+attention l2t12mb3sic150slc20"
)
IN_STAGES = "--gru --lbr=false t11mb2sic150 --lstm --with=bias+ln+proj t7mb1sic20dhc90dic20"
OTHER_CELLS = ("--gru --lbr=true,false", "--elman")


def passes(*arguments, **options):
    """Return the route that each problem took."""
    return routes("--lstm", *arguments, **options)


def in_types(types, problems):
    """Give each driver of the problems these types."""
    return re.sub("--(lstm|gru|elman)", rf"\g<0> --dt={types}", problems).split()


def with_infinities(path, rows):
    """An infinite input saturates its gates. A product in pieces must not turn it into NaN."""
    rng = np.random.default_rng(0)
    shapes = {"src": (1, rows, 9), "w0": (1, 4, 5, 9), "r0": (1, 4, 5, 5)}
    tensors = {name: rng.choice([-0.5, 0.25, 0.3, -0.7], shape).astype(np.float32) for name, shape in shapes.items()}
    tensors["src"][0, :2, 3] = np.inf, -np.inf
    np.savez(path, **tensors)
    return f"--load={path}"


@pytest.mark.parametrize(("driver", "count"), [("--lstm", 60), ("--gru", 30), ("--elman", 20)])
def test_random_problems_pass(tmp_path, driver, count):
    result = nnbench("fuzz", "--impl=numba", driver, f"--count={count}", "--seed=5", cwd=tmp_path)
    assert result.stdout.splitlines()[-1].startswith(f"tests:{count} passed:{count}"), result.stdout


def test_the_edges_of_tiles_and_vectors():
    rows = [f"t2mb{mb}sic19" for mb in (*range(1, 14), 16, 17, 32, 33, 128, 129)]
    widths = [f"t2mb2sic{cells}slc{cells + 1}" for cells in (1, 3, 4, 7, 8, 15, 16, 31, 32, 33, 64, 65)]
    passes("--fill=random", "--dt=f32,f16,bf16", *rows, *widths, "t0mb2sic3", "t2mb0sic3")


@pytest.mark.parametrize("cell", OTHER_CELLS)
def test_the_edges_of_blocks_with_fewer_gates(cell):
    rows = [f"t2mb{mb}sic40" for mb in (*range(1, 10), 17)]
    widths = [f"t2mb2sic{cells}" for cells in (1, 16, 17, 24, 25, 32, 33, 48, 49, 64, 65, 97)]
    routes(*cell.split(), "--fill=random", "--dt=f32,f16,bf16", *rows, *widths, "t0mb2sic3", "t1mb2sic70")


def test_bf16_takes_the_best_unit():
    (route,) = passes("--dt=bf16", "t2mb3sic19")
    assert route == ("amx" if has_amx() else "dot" if has_bf16_dot() else "fma")


@pytest.mark.parametrize("threads", ["1", "2", "7"])
def test_any_number_of_threads(threads):
    taken = words(passes(*SHARED.split(), NNBENCH_THREADS=threads))
    assert taken & {"teams", "barriers"} == (set() if threads == "1" else {"teams", "barriers"})


def test_stripes_and_bands(tmp_path):
    (plugin := tmp_path / "striped.py").write_text(STRIPED)
    taken = routes(*in_types("f32,bf16", IN_STRIPES), impl=plugin)
    assert any("stripes+bands+barriers" in route for route in taken)
    assert all("stripes" in route for route in taken)
    assert all("+bands+barriers" in route for route in routes(*IN_STAGES.split(), impl=plugin))


def test_threads_that_never_come_change_no_bit(tmp_path):
    plugin = tmp_path / "without_pool.py"
    plugin.write_text(WITHOUT_POOL)
    for folder, impl in ("with", "numba"), ("without", plugin):
        taken = passes(f"--dump={tmp_path / folder}", "--fill=random", *SHARED.split(), impl=impl, NNBENCH_THREADS="4")
        assert words(taken) >= {"teams", "barriers"}
    first, second = (sorted((tmp_path / folder).iterdir()) for folder in ("with", "without"))
    assert first
    for one, other in zip(first, second, strict=True):
        for name in "dst", "hn", "cn":
            assert np.load(one)[name].tobytes() == np.load(other)[name].tobytes()


def test_the_matrix_unit_in_emulation(tmp_path):
    sizes = "t3mb1sic40", "t1mb9sic33slc70", "t3mb16sic70", "t2mb33sic65slc31", "t2mb65sic35"
    ragged = "--with=lens+proj+h0", "--dir=bi", "t6mb81sic20dhc50dic20"
    impl, cache = ROOT / "tests" / "emulated_tiles.py", str(tmp_path / "cache")
    taken = passes("--dt=f32,f16,bf16", *sizes, *ragged, impl=impl, NNBENCH_CACHE=cache, NNBENCH_THREADS="1")
    f32, f16, bf16 = (["amx" in route for route in taken[first::3]] for first in range(3))
    assert f32 == [False, False, False, False, True, True]
    assert f16 == [False, True, True, True, True, True]
    assert bf16 == [True] * 6
    (striped := tmp_path / "striped.py").write_text(impl.read_text() + STRIPED)
    taken = routes("--fill=random", *in_types("f16,bf16", IN_STRIPES), impl=striped, NNBENCH_CACHE=cache)
    assert "amx+stripes+bands+barriers" in taken
    taken = routes(*in_types("bf16", "--gru --lbr=true,false t2mb35sic70"), impl=impl, NNBENCH_CACHE=cache)
    assert all("amx" in route for route in taken)
    infinite = with_infinities(tmp_path / "infinite.npz", rows=64)
    arguments = f"--dump={tmp_path / 'dumps'}", "--dt=f32,f16", infinite
    assert passes(*arguments, impl=impl, NNBENCH_CACHE=cache, NNBENCH_THREADS="1") == ["amx+fused"] * 2
    assert [np.isfinite(np.load(dump)["dst"]).all() for dump in (tmp_path / "dumps").iterdir()] == [True, True]


def test_a_second_process_compiles_nothing(tmp_path):
    """A failure to load would be silent: the files would only be written again, or removed."""

    def files_after_a_run():
        result = nnbench("--impl=numba", "--contract", "4x5", env=os.environ | {"NNBENCH_CACHE": str(tmp_path)})
        assert result.returncode == 0, result.stdout + result.stderr
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}

    first = files_after_a_run()
    assert first
    assert files_after_a_run() == first
