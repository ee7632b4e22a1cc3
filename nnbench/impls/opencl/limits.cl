// Kernels that do nothing but use one resource. An item moves VECTORS vectors, GROUP apart.

#if ON_CPU
typedef uint16 Chunk;
#else
typedef uint4 Chunk;
#endif
#define FIRST (get_group_id(0) * (GROUP * VECTORS) + get_local_id(0))

kernel void nothing(void) {}

// Fills memory with bits that no cache can compress.
kernel void scramble(global uint *words) {
    uint bits = get_global_id(0) * 2654435761u;
    words[get_global_id(0)] = (bits ^ bits >> 15) * 2246822519u;
}

kernel void read(const global Chunk *restrict src, global Chunk *restrict dst) {
    Chunk sum = 0;
    _Pragma("unroll 8") for (int j = 0; j < VECTORS; j++) sum += src[FIRST + j * GROUP];
    if (all(sum == 1)) *dst = sum;  // as good as never, but the compiler cannot know
}

kernel void copy(const global Chunk *restrict src, global Chunk *restrict dst) {
    _Pragma("unroll 8") for (int j = 0; j < VECTORS; j++) dst[FIRST + j * GROUP] = src[FIRST + j * GROUP];
}

// 2 * CHAINS * LANES operations in a round.
kernel void multiply_add(global float *out, float factor, int rounds) {
    VECTOR(float, LANES) sums[CHAINS];
    UNROLL for (int j = 0; j < CHAINS; j++) sums[j] = (float)(get_global_id(0) + j);
    _Pragma("unroll 16") for (int round = 0; round < rounds; round++)
        UNROLL for (int j = 0; j < CHAINS; j++) sums[j] = sums[j] * factor + 0.5f;
    UNROLL for (int j = 1; j < CHAINS; j++) sums[0] += sums[j];
    VSTORE(LANES, sums[0], out + get_global_id(0) * LANES);
}

#if PTX == 90
#include "lstm/hopper.cl"

// In a round, each team of 128 items adds a product of 64 x 64 and 64 x COLUMNS numbers of either sign.
kernel __attribute__((reqd_work_group_size(256, 1, 1))) void tensor_product(global float *out, int rounds) {
    local ushort lines[(64 + COLUMNS) * 64] __attribute__((aligned(1024)));
    for (int i = get_local_id(0); i < (64 + COLUMNS) * 64; i += 256) lines[i] = i * 2654435761u >> 16 & 0x83ff | 0x3800;
    order_copies();
    barrier(CLK_LOCAL_MEM_FENCE);
    float sums[COLUMNS / 2] = {0.0f}, total = 0.0f;
    for (int round = 0; round < rounds; round++) {
        BEGIN_PRODUCTS();
        UNROLL for (int quarter = 0; quarter < 4; quarter++) team_product(sums, lines, quarter, lines + 64 * 64, quarter);
        END_PRODUCTS();
        AWAIT_PRODUCTS(1);
    }
    AWAIT_PRODUCTS(0);
    pin_sums(sums);
    UNROLL for (int j = 0; j < COLUMNS / 2; j++) total += sums[j];
    out[get_global_id(0)] = total;
}
#endif
