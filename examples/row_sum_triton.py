"""The sum of each row in Triton. Run it with --engine=gpu."""

import triton
import triton.language as tl

import nnbench


@triton.jit
def row_sum(src, dst, columns, row_stride, column_stride, dst_stride, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    total = tl.zeros([BLOCK], tl.float32)
    start = 0
    while start < columns:
        column = start + tl.arange(0, BLOCK)
        total += tl.load(src + row * row_stride + column * column_stride, column < columns, 0).to(tl.float32)
        start += BLOCK
    tl.store(dst + row * dst_stride, tl.sum(total))


@nnbench.kernel(arrays="torch", supports={"alg": "sum", "rank": 2, "axes": 1, "dt": ["f32", "f16"]})
def contract(problem, src, dst):
    row_sum[(src.shape[0],)](src, dst, src.shape[1], *src.stride(), dst.stride(0), BLOCK=512)
