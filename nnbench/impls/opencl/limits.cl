// Each of these kernels saturates one resource of the device. An item moves VECTORS vectors, which lie GROUP apart.

#if ON_CPU
typedef uint16 Chunk;
#else
typedef uint4 Chunk;
#endif
#define FIRST (get_group_id(0) * (GROUP * VECTORS) + get_local_id(0) + await_earlier_launch())

#define NONE 0
#define EVICT_FIRST 1
#define EVICT_LAST 2
#define EVICT_STORES_FIRST 3

INLINE Chunk load(const global Chunk *p) {
#if PTX && HINT == EVICT_FIRST
    uint a, b, c, d;
    asm("ld.global.cs.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(p));
    return (Chunk)(a, b, c, d);
#elif PTX && HINT == EVICT_LAST
    uint a, b, c, d;
    asm("{ .reg .b64 policy; createpolicy.fractional.L2::evict_last.b64 policy, 1.0;"
        "ld.global.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], policy; }"
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(p));
    return (Chunk)(a, b, c, d);
#else
    return *p;
#endif
}

INLINE void store(Chunk v, global Chunk *p) {
#if PTX && (HINT == EVICT_FIRST || HINT == EVICT_STORES_FIRST)
    asm volatile("st.global.cs.v4.u32 [%4], {%0,%1,%2,%3};" : : "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(p));
#else
    *p = v;
#endif
}

kernel void nothing(void) {
    await_earlier_launch();
    let_next_launch_start();
}

// Fills memory with a multiplicative hash, which no cache can compress.
kernel void scramble(global uint *words) {
    uint bits = get_global_id(0) * 2654435761u;
    words[get_global_id(0)] = (bits ^ bits >> 15) * 2246822519u;
}

kernel void read(const global Chunk *restrict src, global Chunk *restrict dst) {
    const size_t first = FIRST;
    Chunk sum = 0;
    _Pragma("unroll 8") for (int j = 0; j < VECTORS; j++)
        sum += load(src + first + j * GROUP);
    let_next_launch_start();
    if (all(sum == 1)) *dst = sum;  // as good as never, but the compiler cannot know
}

kernel void copy(const global Chunk *restrict src, global Chunk *restrict dst) {
    const size_t first = FIRST;
    _Pragma("unroll 8") for (int j = 0; j < VECTORS; j++)
        store(load(src + first + j * GROUP), dst + first + j * GROUP);
}

// A round is 2 * CHAINS * LANES operations.
kernel void multiply_add(global float *out, float factor, int rounds) {
    VECTOR(float, LANES) sums[CHAINS];
    UNROLL for (int j = 0; j < CHAINS; j++)
        sums[j] = (float)(get_global_id(0) + j);
    _Pragma("unroll 16") for (int round = 0; round < rounds; round++)
        UNROLL for (int j = 0; j < CHAINS; j++)
            sums[j] = sums[j] * factor + 0.5f;
    UNROLL for (int j = 1; j < CHAINS; j++)
        sums[0] += sums[j];
    VSTORE(LANES, sums[0], out + get_global_id(0) * LANES);
}

#if PTX == 90
#define ONLY_90A "\n//sm_90a "  // a comment until the host retargets the program
#define PRODUCT \
    ONLY_90A "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" \
    "d0,d1,d2,d3,d4,d5,d6,d7,d8,d9,d10,d11,d12,d13,d14,d15,d16,d17,d18,d19,d20,d21,d22,d23,d24,d25,d26,d27,d28," \
    "d29,d30,d31,d32,d33,d34,d35,d36,d37,d38,d39,d40,d41,d42,d43,d44,d45,d46,d47,d48,d49,d50,d51,d52,d53,d54," \
    "d55,d56,d57,d58,d59,d60,d61,d62,d63}, %1, %1, begun, 1, 1, 0, 0;\n"

// In a round, each warpgroup issues four wgmma of 64 x 16 by 16 x 128.
kernel __attribute__((reqd_work_group_size(256, 1, 1))) void tensor_product(global float *out, int rounds) {
    local ushort numbers[128 * 64] __attribute__((aligned(1024)));
    // The numbers are f16 with a random sign and mantissa, from 0.5 to 1 in size. Zeros would draw less power.
    for (int i = get_local_id(0); i < 128 * 64; i += 256)
        numbers[i] = i * 2654435761u >> 16 & 0x83ff | 0x3800;
    asm volatile("fence.proxy.async;" : : : "memory");
    barrier(CLK_LOCAL_MEM_FENCE);
    // The matrix descriptor: 128-byte swizzle, the two strides in units of 16 bytes, and the address likewise.
    ulong descriptor = 1ul << 62 | 64ul << 32 | 1ul << 16 | ((uint)(size_t)numbers & 0x3ffff) >> 4;
    float first;
    asm volatile("{ .reg .f32 d<64>; .reg .s32 round; .reg .pred begun, more; mov.s32 round, 0;"
                 "AGAIN: setp.ne.s32 begun, round, 0;" ONLY_90A "wgmma.fence.sync.aligned;"
                 PRODUCT PRODUCT PRODUCT PRODUCT ONLY_90A "wgmma.commit_group.sync.aligned;"
                 ONLY_90A "wgmma.wait_group.sync.aligned 0;\n"
                 "add.s32 round, round, 1; setp.lt.s32 more, round, %2; @more bra.uni AGAIN; mov.f32 %0, d0; }"
                 : "=f"(first) : "l"(descriptor), "r"(rounds) : "memory");
    out[get_global_id(0)] = first;
}
#endif
