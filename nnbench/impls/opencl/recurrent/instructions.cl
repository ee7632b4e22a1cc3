// The instructions that the kernels need of NVIDIA's GPUs from Ampere on, each with a form in standard OpenCL.

#include "operands.cl"

#define QUOTE_(text) #text
#define QUOTE(text) QUOTE_(text)
#define OPERAND_TYPES "." QUOTE(OPERAND) "." QUOTE(OPERAND)
#define NO_UNROLL _Pragma("nounroll")
// OpenCL's compiler cannot be told to target sm_90a. The host does that, and takes this comment sign away.
#define SM_90A "//sm_90a "
#define INSTRUCTION(text) asm volatile(text : : : "memory")

// The compiler must compute this value here, and can neither move that out of a branch nor repeat it in a loop.
INLINE uint opaque(uint value) {
#if PTX
    asm volatile("" : "+r"(value));
#endif
    return value;
}

INLINE global void *opaque_pointer(global void *pointer) {
#if PTX
    asm volatile("" : "+l"(pointer));
#endif
    return pointer;
}

// ---- Memory that another group reads or writes during this launch

INLINE uint4 load_relaxed(global const uint4 *at) {
#if PTX
    uint a, b, c, d;
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(at));
    return (uint4)(a, b, c, d);
#else
    return *(volatile global const uint4 *)at;
#endif
}

INLINE void store_relaxed_2_bytes(ushort value, global ushort *at) {
#if PTX
    asm volatile("st.relaxed.gpu.global.u16 [%0], %1;" : : "l"(at), "h"(value));
#else
    *(volatile global ushort *)at = value;
#endif
}

INLINE void store_relaxed_8_bytes(uint2 v, global void *at) {
#if PTX
    asm volatile("st.relaxed.gpu.global.v2.u32 [%0], {%1,%2};" : : "l"(at), "r"(v.x), "r"(v.y));
#else
    *(volatile global uint2 *)at = v;
#endif
}

INLINE void store_relaxed_16_bytes(uint4 v, global void *at) {
#if PTX
    asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1,%2,%3,%4};"
                 : : "l"(at), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
#else
    *(volatile global uint4 *)at = v;
#endif
}

// Stores a value of an operand, whose planes lie `plane_stride` apart.
INLINE void store_operand(float value, global ushort *at, long plane_stride) {
#if FMA
    *(volatile global uint *)at = min(as_uint(value), UNWRITTEN_WORD - 1);
#else
    UNROLL for (int plane = 0; plane < PLANES; plane++)
        store_relaxed_2_bytes(min(PLANE_OF(1, plane, value), (ushort)(UNWRITTEN_HALF - 1)), at + plane * plane_stride);
#endif
}

// The same for four neighbouring values.
INLINE void store_four_operands(float4 values, global ushort *at, long plane_stride) {
#if FMA
    store_relaxed_16_bytes(min(as_uint4(values), (uint4)(UNWRITTEN_WORD - 1)), at);
#else
    UNROLL for (int plane = 0; plane < PLANES; plane++) {
        ushort4 bits = min(PLANE_OF(4, plane, values), (ushort4)(UNWRITTEN_HALF - 1));
        store_relaxed_8_bytes(as_uint2(bits), at + plane * plane_stride);
    }
#endif
}

// Only NVIDIA's GPUs have a clock here, so only they pause.
INLINE uint cycle_count(void) {
    uint now = 0;
#if PTX
    asm volatile("mov.u32 %0, %%clock;" : "=r"(now));
#endif
    return now;
}

INLINE void pause_from(uint start, uint cycles) {
    while (PTX && cycles && cycle_count() - start < cycles) {}
}

// Waits until the whole group is here, and that many cycles more.
INLINE void pause(uint cycles) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (cycles) pause_from(cycle_count(), cycles);
}

INLINE void prefetch_to_cache(global const void *at) {
#if PTX
    asm volatile("prefetch.global.L2 [%0];" : : "l"(at));
#endif
}

// Standard OpenCL 1.2 cannot order other memory by a counter, so these have no other form.
#if PTX
// Adds one, after everything that this work-item wrote, or that others wrote before a barrier with it.
INLINE void add_release(global uint *counter) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(counter) : "memory");
}

INLINE uint load_acquire(global uint *counter) {
    uint count;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
    return count;
}
#endif

// ---- Products

// For weights that every step reads again. The cache would keep none of them if it tried to keep too many.
INLINE ulong policy_to_keep(float share) {
    ulong policy = 0;
#if PTX
    asm("createpolicy.fractional.L2::evict_normal.L2::evict_first.b64 %0, %1;" : "=l"(policy) : "f"(share));
#endif
    return policy;
}

// sums += a (16 x 16) times b (16 x 8). Lane 4g + q of a warp holds columns 2q and 2q + 1 of the result's rows g and
// g + 8. It gives four values each of a's rows g (x, z) and g + 8 (y, w), and the matching four of b's column g.
#if PTX
INLINE void mma(float *sums, uint4 a, uint2 b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32" OPERAND_TYPES
                 ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}
#elif !FMA
// The emulation is for tests. Here the lanes' parts lie side by side in memory: a's for the whole group, and b's for
// the warp, with every other one skipped.
OUT_OF_LINE void mma(float *sums, global const uint4 *a, local const uint2 *b) {
    int item = get_local_id(0);
    for (int q = 0; q < 4; q++)
        for (int i = 0; i < 4; i++) {
            uint2 row = i < 2 ? a[item / 4 * 4 + q].xz : a[item / 4 * 4 + q].yw;
            uint2 column = b[2 * ((item % 4 * 2 + i % 2) * 4 + q)];
            sums[i] += dot(WIDEN(OPERAND, 4, as_ushort4(row)), WIDEN(OPERAND, 4, as_ushort4(column)));
        }
}
#endif
