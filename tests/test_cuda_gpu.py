"""--impl=./mine.cu on an NVIDIA GPU."""

import statistics

import pytest
from helpers import ROOT

import nnbench as api
from nnbench.errors import Unavailable
from nnbench.impls._arrays.cuda import require_gpu

cupy = pytest.importorskip("cupy", reason="it needs the extra cuda")
try:
    require_gpu(0)
except Unavailable as reason:
    pytest.skip(str(reason), allow_module_level=True)

ROW_SUM = ROOT / "examples/row_sum.cu"
LAST_LINE = "if (lane == 0) DST_STORE(DST_AT(row, 0), sum);"
TWO_LAUNCHES = """
#include <cuda_fp16.h>
/* nnbench
contract:
  supports: {alg: sum, rank: 2, axes: 1, dt: f32}
  scratch: {sums: SRC_DIM0 * 4}
  launches:
    - {kernel: add, items: [SRC_DIM0], group: [1], shared: 100000, args: [src, sums]}
    - {kernel: store, items: [SRC_DIM0], args: [sums, dst]}
*/
extern "C" __global__ void add(const float *src, float *sums) {
    extern __shared__ float staged[];
    for (int n = 0; n < SRC_DIM1; n++) staged[24999 - n] = src[SRC_AT(blockIdx.x, n)];
    float sum = 0;
    for (int n = 0; n < SRC_DIM1; n++) sum += staged[24999 - n];
    sums[blockIdx.x] = sum;
}
__global__ void store(const float *__restrict__ sums, float *dst) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    dst[DST_AT(row, 0)] = sums[row];
}
"""


def written(tmp_path, text):
    path = tmp_path / "mine.cu"
    path.write_text(text)
    return path


def row_sum_with(tmp_path, statement):
    assert LAST_LINE in ROW_SUM.read_text()
    return written(tmp_path, ROW_SUM.read_text().replace(LAST_LINE, f"{LAST_LINE} {statement}"))


def replay_microseconds(rows, columns, calls=100):
    """The example's time in a CUDA graph, taken with CuPy alone."""
    macros = f"""
#define TENSORS const float *src, float *dst
#define SRC_DIM0 {rows}
#define SRC_DIM1 {columns}
#define SRC_AT(row, column) ((row) * {columns} + (column))
#define DST_AT(row, column) (row)
#define SRC_LOAD(at) src[at]
#define DST_STORE(at, value) dst[at] = value
"""
    kernel = cupy.RawKernel(macros + ROW_SUM.read_text().replace("__global__", 'extern "C" __global__'), "contract")
    kernel.compile()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arguments = cupy.zeros((rows, columns), "float32"), cupy.zeros(rows, "float32")
        stream.begin_capture()
        for _ in range(calls):
            kernel((rows // 4,), (128,), arguments)
        graph = stream.end_capture()
        times = []
        for _ in range(30):
            graph.launch(stream)  # it keeps the GPU busy while the next is queued
            start = stream.record()
            graph.launch(stream)
            end = stream.record()
            end.synchronize()
            times.append(1e3 * cupy.cuda.get_elapsed_time(start, end) / calls)
    return statistics.median(times)


def test_a_write_one_element_past_dst_fails(tmp_path):
    (record,) = api.run("--contract --axes=1 256x1024", row_sum_with(tmp_path, "if (row == 0) dst[SRC_DIM0] = sum;"))
    assert record.reason == "out-of-bounds write: elements 1..1 after dst were written"


def test_the_example_passes_in_each_type_and_layout():
    records = api.check("--contract --axes=1 --dt=f32,f16,bf16 37x301 --dt= --stag=ba --dpad=1x1 5x70 0x3", ROW_SUM)
    assert [(record.status, record.engine) for record in records] == 5 * [("PASSED", "gpu")]


def test_the_example_is_timed(capsys):
    shapes = (256, 1024), (4096, 1024)
    records = api.check(["--mode=P", "--contract", "--axes=1", *(f"{m}x{n}" for m, n in shapes)], ROW_SUM)
    for record, shape in zip(records, shapes, strict=True):
        ours = 1e3 * record.median_ms
        replay = replay_microseconds(*shape)
        with capsys.disabled():
            print(f"\nrow_sum.cu {shape}: {ours:.2f} us, graph replay {replay:.2f} us, ratio {ours / replay:.3f}")
            print(f"  the test took {record.elapsed_ms:.0f} ms; warnings: {record.warnings}")


def test_launches_share_scratch_whose_guards_are_checked(tmp_path):
    (record,) = api.check("--contract --axes=1 300x37", written(tmp_path, TWO_LAUNCHES))
    assert record.status == "PASSED"
    (record,) = api.run("--contract --axes=1 300x37", written(tmp_path, TWO_LAUNCHES.replace("DIM0 * 4", "DIM0 * 3")))
    assert record.reason == "out-of-bounds write: bytes after sums were written"


def test_a_fault_on_the_device_costs_one_test(tmp_path):
    kernel = row_sum_with(tmp_path, "if (SRC_DIM1 == 37) dst[1L << 40] = sum;")
    faulted, passed = api.run("--contract --axes=1 5x37 5x38", kernel)
    assert (faulted.status, passed.status) == ("FAILED", "PASSED")
    assert "CUDA" in faulted.reason.upper()
