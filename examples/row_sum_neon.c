#include <arm_neon.h>

/* nnbench
contract:
  supports: {alg: sum, rank: 2, axes: 1, keepdims: true, padded: false, dt: f32, stag: abx}
*/
// CC=aarch64-linux-gnu-gcc nnbench --impl=row_sum_neon.c --launcher='qemu-aarch64 {}' --contract --axes=1 8x1001
void contract(TENSORS) {
    for (long row = 0; row < SRC_DIM0; row++) {
        const float *terms = src + SRC_AT(row, 0);
        float32x4_t lanes = vdupq_n_f32(0);
        long column = 0;
        for (; column + 4 <= SRC_DIM1; column += 4) lanes = vaddq_f32(lanes, vld1q_f32(terms + column));
        float sum = vaddvq_f32(lanes);
        for (; column < SRC_DIM1; column++) sum += terms[column];
        dst[DST_AT(row, 0)] = sum;
    }
}
