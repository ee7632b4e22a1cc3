/* nnbench
contract:
  supports: {alg: sum, rank: 2, axes: 1, keepdims: true, padded: false, dt: [f32, f16, bf16]}
  items: [SRC_DIM0 * 32]
  group: [128]
*/
// One warp adds up each row.
__global__ void contract(TENSORS) {
    long row = (blockIdx.x * (long)blockDim.x + threadIdx.x) / 32;
    int lane = threadIdx.x % 32;
    if (row >= SRC_DIM0) return;
    float sum = 0;
    for (long column = lane; column < SRC_DIM1; column += 32) sum += SRC_LOAD(SRC_AT(row, column));
    for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
    if (lane == 0) DST_STORE(DST_AT(row, 0), sum);
}
