import json
import os
import subprocess
import sys

import pytest
from helpers import ROOT
from helpers import nnbench as command
from numba_routes import routes, words

import nnbench

HOSTS = {
    "generic": {"NUMBA_CPU_NAME": "generic"},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"},
}
# Large enough for threads, and for each way through the kernels.
PATHS = (
    "--concat --dt=f32,s8 --stag=ab 5000x3:5000x1 --stag=nChw8c:nhwc --dtag=nchw,nChw16c 3x25x30x31:3x45x30x31 "
    "--dtag=nhwc 3x25x30x31:3x45x30x31 --concat 7x30011:7x5:7x20000 "
    "--concat --ddt=f16,bf16 --stag=nchw --dtag=nhwc 2x19x30x31:2x8x30x31 "
    "--contract --alg=sum --dt=f16 --axes=0,1,0+1 70001x3 301x1027 --axes=1 9001x3x5 "
    "--lrn --dir=BWD_D --tag=nchw,nhwc,nChw16c mb3ic19ih23 --dir=FWD_I,BWD_D --tag=nchw mb1ic27ih31ls4beta0.6 "
    "--dir=FWD_I --alg=within mb1ic9ih31ls4"
)
WORDS_OF_PATHS = {
    *("interleave", "row_by_row", "shuffle", "reorder", "transpose", "convert"),
    *("rows", "short_rows", "columns", "panels", "packed"),
    *("slices", "stream", "tiles", "any_window", "any_beta"),
}
STRICT = "--fail-on=skipped,mistrusted"
# On two threads, with the caches of known_host.py.
ROUTES = {
    "--concat --stag=ab 5000x3:5000x1": "interleave",
    "--concat --dt=s8 --stag=nChw16c 3x19x30x31:3x13x30x31": "shuffle",
    "--concat --dt=u8 --stag=nhwc --dtag=nchw --axis=3 2x3x2x2100:2x3x2x1777": "shuffle+by_source",
    "--concat --ddt=f16 --stag=nchw --dtag=nhwc --axis=3 2x3x2x1000:2x3x2x777": "shuffle+convert+by_source",
    "--concat --ddt=s8 --stag=bca --dtag=acb --axis=0 19x6x1323:23x6x1323": "reorder+transpose+convert",  # no pixels
    "--concat --stag=nchw 2x19x7x5:2x13x7x5": "row_by_row",
    "--concat --ddt=bf16 --stag=ab 5x200:5x1:5x300": "row_by_row+convert",
    "--concat --stag=nhwc 2x19x7x5:2x13x7x5": "reorder",
    "--concat --stag=nChw16c --dtag=nhwc 2x275x9x11:2x48x9x11": "reorder",  # in panels, with pixels left over
    "--concat --stag=nhwc --dtag=nChw16c 2x304x9x11:2x35x9x11": "reorder",
    "--concat --stag=nchw --dtag=nhwc 2x19x7x5:2x13x7x5": "reorder+transpose",
    "--concat --ddt=f16 --stag=nchw --dtag=nChw16c 2x19x7x5:2x8x7x5": "reorder > reorder+transpose+convert",
    "--contract --axes=1 37x300": "rows",
    "--contract --axes=1 37x30": "short_rows",
    "--contract --axes=1 37x3": "short_rows+packed",
    "--contract --axes=1 37x4": "short_rows+packed",
    "--contract --stag=nChw16c --dtag=nchw --axes=1 2x37x5x7": "short_rows",
    "--contract --axes=1 37x6x19": "panels",
    "--contract --axes=0 37x300": "columns",
    "--contract --axes=0 1001x3": "columns+packed",
    "--contract --axes=0+1 300x300": "rows+split > rows",
    "--contract --axes=0 40001x3": "columns+packed+split > columns",
    "--contract --axes=0+2 9x50x3": "columns > short_rows+packed",
    "--contract --stag=nhwc --dtag=nchw --axes=0 3x19x7x5": "columns > reorder+transpose",
    "--lrn --tag=nhwc mb2ic19ih7": "stream",
    "--lrn --tag=nchw mb2ic27ih13": "slices",
    "--lrn --tag=nchw mb1ic27ih31ls4beta0.6": "slices+any_beta",
    "--lrn --tag=nhwc --alg=within mb2ic32ih7": "tiles",
    "--lrn --tag=aBx3b mb2ic19ih3k0": "tiles+half_vectors > reorder",
    "--lrn --tag=nchw mb1ic40ih3ls37": "tiles+any_window",
    "--lstm t3mb2sic8": "fma",
    "--lstm t1mb2sic8": "fma+fused",
    "--lstm --with=bias+lens t3mb2sic8": "sort > fma",
    "--lstm --dir=bi t9mb16sic64": "fma+fused+teams",
    "--lstm t3mb16sic700slc8": "fma+barriers",
    "--lstm t40mb1sic256slc8": "fma+stripes+bands+barriers",
    "--lstm t3mb0sic8": "empty",
}


def variables_for(host):
    from nnbench.impls.numba.simd.host import AVX2

    if host == "avx2" and not AVX2:
        pytest.skip("this processor has no AVX2")
    return HOSTS.get(host, {})


@pytest.mark.parametrize("driver", ["lrn", "concat", "contract"])
def test_random_problems_pass(driver, tmp_path):
    result = command("fuzz", "--impl=numba", f"--{driver}", "--count=30", "--seed=5", cwd=tmp_path)
    assert result.stdout.splitlines()[-1].startswith("tests:30 passed:30"), result.stdout


def test_each_route_is_taken_and_passes():
    arguments = [word for problem in ROUTES for word in ("--reset", *problem.split())]
    taken = routes(*arguments, impl=ROOT / "tests" / "known_host.py", NNBENCH_THREADS="2")
    assert dict(zip(ROUTES, taken, strict=True)) == ROUTES


@pytest.mark.parametrize("threads", [1, 7])
def test_lrn_pipelines_at_the_ends_of_their_segments(threads):
    """Channels and pixels are fewer than a strip, no multiple of it, or so many that tables skip some."""
    from nnbench.impls.numba.simd.host import AVX2, AVX512

    problems = (
        "--lrn --dir=BWD_D --dt=bf16 --tag=nchw,nhwc,nChw8c mb1ic3ih61ls4 mb3ic75ih9iw15ls4 mb1ic256ih7iw19ls4 "
        "--dir=FWD_I --dt=f32 --tag=nchw,nhwc,nChw16c mb2ic101ih13ls19beta0.5 mb1ic128ih12ls19beta0.5 "
        "--alg=within --dt=f32,bf16 --tag=nhwc,nChw16c mb2ic19ih33iw9ls4"
    )
    taken = words(routes(*problems.split(), NNBENCH_THREADS=str(threads)))
    assert taken >= {"slices", "stream", *(("blocks", "whole_strips") if AVX512 else ())}
    assert ("planes" in taken) == AVX2


def test_reductions_that_keep_a_narrow_type():
    problems = (
        "--contract --dt=f16 --alg=max --axes=0,1 301x1027 --dt=bf16 --alg=min --axes=1 301x7 37x6x19 "
        "--dt=u8 --alg=min --axes=0,1 301x1027 --dt=bf16 --alg=all --axes=1 301x29 --dt=s8 --alg=any --axes=0 301x29 "
        "--dt=u8 --alg=min --axes=1 37x64 37x65 37x184 37x3x45 5x3x429 --axes=0+2 9x14x145 5x3x31"
    )
    assert words(routes(*problems.split())) >= {"rows", "short_rows", "columns", "panels"}


@pytest.mark.parametrize("host", ["native", "avx2"])
def test_shuffles_and_nontemporal_stores(host):
    problems = (
        "--concat --dt=f32,s8 --stag=nchw,nhwc,nChw8c:nhwc,nChw16c --dtag=nchw,nhwc,nChw16c "
        "2x19x8x16:2x45x8x16 1x1x9x9:1x2x9x9 3x7x11x13:3x130x11x13 "
        "--concat --ddt=f16 --dtag=nChw16c --stag=nhwc --attr-scales=msrc1:common:3 2x5x9x9:2x14x9x9 "
        "--concat --ddt=f16 9x5000:9x3:9x77 "
        "--concat --stag=nhwc --dtag=nchw --axis=3 2x3x2x1000:2x3x2x777 "
        "--lrn --tag=nchw,nhwc mb2ic19ih12"
    )
    taken = routes(STRICT, *problems.split(), impl=ROOT / "tests" / "large_copies.py", **variables_for(host))
    assert set(taken) >= {
        "row_by_row+nontemporal",
        "row_by_row+convert+nontemporal",
        "shuffle+nontemporal",
        "shuffle+convert+nontemporal",
        "shuffle+nontemporal+by_source",
        "slices+nontemporal",
        "stream+nontemporal",
        "reorder+transpose+nontemporal",
    }


def test_whole_vectors_are_not_read_beyond_the_source():
    problems = (
        "--contract --axes=1 37x3 32x29 9x1031 5x6x19 --axes=0 9x1031 1001x3 "
        "--dt=u8 --alg=min --axes=1 32x65 --axes=0+2 3x16x65 "
        "--lrn --tag=nchw,nhwc,nChw16c mb2ic19ih11 --alg=within --tag=nhwc mb1ic19ih9"
    )
    taken = words(routes(*problems.split(), impl=ROOT / "tests" / "large_copies.py"))
    assert taken >= {"rows", "short_rows", "columns", "panels", "packed", "slices", "stream"}


@pytest.mark.parametrize("host", HOSTS)
def test_other_instruction_sets(host):
    taken = routes(STRICT, "--batch=smoke", *PATHS.split(), **variables_for(host))
    assert words(taken) >= WORDS_OF_PATHS | {"fma"}


@pytest.mark.parametrize("threads", [1, 2, 7, 64])
def test_any_number_of_threads(threads):
    taken = words(routes(*PATHS.split(), NNBENCH_THREADS=str(threads)))
    assert taken >= WORDS_OF_PATHS
    assert ("split" in taken) == (threads > 1)


def test_the_model_of_the_division_finds_work_for_many_threads():
    problems = "--concat 9x70000:9x50000 --lstm t2mb64sic512"
    command = [sys.executable, ROOT / "benchmarks/division.py", "--here", *problems.split()]
    printed = subprocess.check_output(command, env=os.environ | {"NNBENCH_THREADS": "16"})
    assert [threads for threads, _ in json.loads(printed)] == [16, 16]


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="it needs Linux and two cores")
def test_a_worker_is_kept_off_the_callers_processor():
    code = (
        "import os, threading, nnbench.impls.numba.limits as limits\n"
        "limits.probe_seconds('fma', 1, tasks=2)\n"
        "print(*(len(os.sched_getaffinity(thread.native_id)) for thread in threading.enumerate()))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"NNBENCH_THREADS": "2"})
    cores = len(os.sched_getaffinity(0))
    assert list(map(int, printed.split())) == [cores, cores - 1]


def test_the_first_example_passes_as_typed():
    assert {record.impl for record in nnbench.check("--lstm --dir=bi --dt=f16 --fail-on=skipped")} == {
        "numba",
        "opencl",
    }
