import os
from pathlib import Path

import pytest
from helpers import nnbench as command

import nnbench

HOSTS = {
    "generic": {"NUMBA_CPU_NAME": "generic"},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"},
}
# Large enough for threads, and for each way through the kernels.
PATHS = (
    "--concat --dt=f32,s8 --stag=ab 5000x3:5000x1 --stag=nChw8c:nhwc --dtag=nchw,nChw16c 3x25x30x31:3x45x30x31 "
    "--dtag=nhwc 3x25x30x31:3x45x30x31 "
    "--concat --ddt=f16,bf16 --stag=nchw --dtag=nhwc 2x19x30x31:2x8x30x31 "
    "--contract --alg=sum --dt=f16 --axes=0,1,0+1 70001x3 301x1027 "
    "--lrn --dir=BWD_D --tag=nchw,nhwc,nChw16c mb3ic19ih23 --dir=FWD_I,BWD_D --tag=nchw mb1ic27ih31ls4beta0.6"
)


@pytest.mark.parametrize("driver", ["lrn", "concat", "contract"])
def test_random_problems_pass(driver, tmp_path):
    result = command("fuzz", "--impl=numba", f"--{driver}", "--count=60", "--seed=5", cwd=tmp_path)
    assert result.stdout.splitlines()[-1].startswith("tests:60 passed:60"), result.stdout


def test_spliced_and_streamed_copies():
    result = command(
        f"--impl={Path(__file__).with_name('large_copies.py')}",
        "--fail-on=skipped,mistrusted",
        *"--concat --dt=f32,bf16,s8 --stag=nchw,nhwc,nChw8c:nhwc,nChw16c --dtag=nchw,nhwc,nChw16c".split(),  # noqa: SIM905
        *("2x19x8x16:2x45x8x16", "1x1x9x9:1x2x9x9", "3x7x11x13:3x130x11x13"),
        *(
            "--concat",
            "--ddt=s8,f16",
            "--dtag=nChw16c",
            "--stag=nhwc",
            "--attr-scales=msrc1:common:3",
            "2x5x9x9:2x14x9x9",
        ),
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("host", HOSTS)
def test_other_instruction_sets(host):
    from nnbench.impls.numba.simd.host import AVX2

    if host == "avx2" and not AVX2:
        pytest.skip("this processor has no AVX2")
    arguments = "--impl=numba", "--fail-on=skipped,mistrusted", "--batch=smoke", *PATHS.split()
    result = command(*arguments, env=os.environ | HOSTS[host])
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_any_number_of_threads(threads):
    result = command("--impl=numba", *PATHS.split(), env=os.environ | {"NNBENCH_THREADS": str(threads)})
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_first_example_passes_as_typed():
    assert {record.impl for record in nnbench.check("--lstm --dir=bi --dt=f16 --fail-on=skipped")} == {
        "numba",
        "opencl",
    }
