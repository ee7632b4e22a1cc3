"""Kernels as plain functions, and the peers that share their clock, on an NVIDIA GPU. With -s it prints the times."""

import importlib.util
from functools import cache

import pytest
from helpers import ROOT

import nnbench
from nnbench.impls._arrays.cuda import require_gpu

EXAMPLES = ROOT / "examples"
TIMED = "--engine=gpu --mode=P --max-ms-per-prb=100"
ROWS = "--contract --axes=1 1001x300"
LARGE_CONCAT = "--fill=random --concat 1024x2048:1024x2048"

try:
    require_gpu(0)
except nnbench.Unavailable as absence:
    pytest.skip(str(absence), allow_module_level=True)


def needs(library):
    return pytest.mark.skipif(not importlib.util.find_spec(library), reason=f"{library} is not installed")


def passed(arguments, impl=()):
    """Runs in mode P, and prints each time."""
    records = nnbench.check(f"{TIMED} {arguments}", impl)
    for record in records:
        print(f"\n{record.impl} {record.problem}: {1e3 * (record.median_ms or 0):.2f} us {record.warnings}", end="")
    assert all(record.status == "PASSED" and record.engine == "gpu" and record.median_ms for record in records)
    return records


def is_timed_without_a_graph(record):
    return any("CUDA graph" in warning for warning in record.warnings)


@cache
def triton_row_sum():
    import triton
    import triton.language as tl

    @triton.jit
    def row_sum(x, y, n, BLOCK: tl.constexpr, OVERRUN: tl.constexpr):
        row = tl.program_id(0)
        column = tl.arange(0, BLOCK)
        tl.store(y + row, tl.sum(tl.load(x + row * n + column, mask=column < n, other=0.0), 0))
        if OVERRUN:
            tl.store(y + row + 1, 0.0, mask=row == tl.num_programs(0) - 1)

    return row_sum


@needs("triton")
def test_a_triton_kernel_is_timed_as_a_graph_and_its_overrun_is_caught():
    import torch
    import triton.testing

    row_sum = triton_row_sum()

    @nnbench.kernel(arrays="torch", supports={"rank": 2, "axes": 1, "stag": "abx"})
    def contract(problem, src, dst):
        row_sum[(src.shape[0],)](src, dst, src.shape[1], 512, problem.name == "overrun")

    (wrong,) = nnbench.run(f"{TIMED} {ROWS}_noverrun", contract)
    assert wrong.reason == "out-of-bounds write: elements 1..1 after dst were written"
    (right,) = passed(ROWS, contract)
    assert not is_timed_without_a_graph(right)

    src = torch.randn(1001, 300, device="cuda")
    dst = torch.empty(1001, device="cuda")
    replay_ms = triton.testing.do_bench_cudagraph(lambda: row_sum[(1001,)](src, dst, 300, 512, False))
    print(f"\nTriton's do_bench_cudagraph: {1e3 * replay_ms:.2f} us; ours is {right.median_ms / replay_ms:.3f} of it")


@needs("triton")
def test_the_triton_example_passes_and_its_cache_is_no_part_of_it():
    records = passed(f"{ROWS} --dt=f16 --stag=ba --spad=1x2 --dpad=1x1 37x700", EXAMPLES / "row_sum_triton.py")
    assert [name for name in records[-1].files if "/.triton/" in name] == []


@needs("torch")
def test_no_stream_and_no_wait_escapes_the_check_or_the_clock():
    """All should take about as long as the first, and the one that waits a little longer."""

    @nnbench.kernel(arrays="torch")
    def concat(problem, sources, dst):
        import torch

        if problem.name == "elsewhere":
            with torch.cuda.stream(torch.cuda.default_stream()):
                torch.cat(sources, 1, out=dst)
        elif problem.name == "half":
            width = sources[0].shape[1]
            dst[:, :width] = sources[0]
            with torch.cuda.stream(torch.cuda.default_stream()):
                dst[:, width:] = sources[1]
        else:
            torch.cat(sources, 1, out=dst)
            if problem.name == "waits":
                torch.cuda.current_stream().synchronize()

    names = ("plain", "elsewhere", "half", "waits", "again")  # a capture has to work after one that failed
    records = passed(" ".join(f"{LARGE_CONCAT}_n{name}" for name in names), concat)
    assert list(map(is_timed_without_a_graph, records)) == [False, True, True, True, False]


@needs("torch")
def test_returned_tensors_and_faults_on_any_stream_are_seen():
    @nnbench.kernel(arrays="torch", supports={"dt": "any"})
    def concat(problem, sources):
        import torch

        result = torch.cat(sources, 1)
        if problem.name == "late":
            side = torch.cuda.default_stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                torch.cuda._sleep(20_000_000)
                sources[0].zero_()
        return result

    plain, blocked = passed("--cold-cache=all --concat --dt=bf16 2x9x5x5:2x7x5x5 --stag=nChw8c 2x9x5x5:2x7x5x5", concat)
    assert not is_timed_without_a_graph(plain)
    assert "the layout of src0, src1, dst was converted untimed" in blocked.warnings
    assert nnbench.run("--engine=gpu --concat 8x3:8x4_nlate", concat)[0].kind == "input modified"


@needs("cupy")
def test_the_cupy_example_passes():
    records = passed(f"{LARGE_CONCAT} --dt=s8 --stag=nhwc 2x9x5x5:2x7x5x5", EXAMPLES / "concat_cupy.py")
    assert not any(map(is_timed_without_a_graph, records))


@needs("cupy")
def test_cupy_results_are_timed_and_its_overruns_are_caught():
    @nnbench.kernel(arrays="cupy")
    def contract(problem, src):
        import cupy

        if problem.name == "overrun":
            cupy.ndarray((1,), src.dtype, src.data + src.nbytes).fill(0)
        return src.sum(problem.axes)

    passed(ROWS, contract)
    (wrong,) = nnbench.run(f"{TIMED} {ROWS}_noverrun", contract)
    assert wrong.reason == "out-of-bounds write: elements 1..1 after src were written"


@needs("jax")
def test_the_jax_example_passes():
    passed("--lrn mb2ic19ih9 --dt=bf16 mb2ic96ih55", EXAMPLES / "lrn_jax.py")


@pytest.mark.parametrize(
    ("peer", "problems"),
    [
        ("torch", f"{LARGE_CONCAT} {ROWS} --alg=any 99x7 --lrn --dir=FWD_I,BWD_D mb2ic19ih9"),
        ("torch", "--lstm --dt=f32,f16 l1t20mb4sic256 --dt=f32 --with=bias+lens l2t6mb5sic8"),
        ("cudnn", "--fill=random --lrn --dir=FWD_I,BWD_D --tag=nchw,nChw8c mb2ic19ih9"),
        pytest.param("xla", f"{LARGE_CONCAT} {ROWS} --lrn --dir=BWD_D mb2ic96ih55", marks=needs("jax")),
        pytest.param("inductor", "--lrn --dir=BWD_D mb2ic96ih55", marks=needs("triton")),
    ],
)
def test_a_peer_is_right_after_it_is_timed(peer, problems):
    passed(f"--impl={peer} {problems}")
