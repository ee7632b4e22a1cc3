// The few instructions that the tensor kernels need of NVIDIA's Hopper, each with a plain OpenCL form.
// The plain forms say what the instructions do, and let any device run the kernels, slowly.

#include "operands.cl"

#define HOPPER (PTX == 90)
#define QUOTE_(text) #text
#define QUOTE(text) QUOTE_(text)
#define OPERAND_TYPES "." QUOTE(OPERAND) "." QUOTE(OPERAND)
// OpenCL's compiler cannot be told to target sm_90a. The host does that, and takes this comment sign away.
#define SM_90A "//sm_90a "
#define INSTRUCTION(text) asm volatile(text : : : "memory")

// The compiler must compute this value here, and can neither move that out of a branch nor repeat it in a loop.
INLINE uint opaque(uint value) {
#if HOPPER
    asm volatile("" : "+r"(value));
#endif
    return value;
}

// Barriers for some of a group's warps. Off Hopper, nothing passes between them within a launch.
INLINE void named_barrier(uint number, uint items) {
#if HOPPER
    asm volatile("bar.sync %0, %1;" : : "r"(number), "r"(items) : "memory");
#endif
}

// Counts among the items, but does not wait for the others.
INLINE void named_arrive(uint number, uint items) {
#if HOPPER
    asm volatile("bar.arrive %0, %1;" : : "r"(number), "r"(items) : "memory");
#endif
}

// ---- Between groups

// Memory that another group writes during this launch.
INLINE uint4 load_relaxed(global const uint4 *at) {
#if HOPPER
    uint a, b, c, d;
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(at));
    return (uint4)(a, b, c, d);
#else
    return *(volatile global const uint4 *)at;
#endif
}

INLINE void store_relaxed(global ushort *at, ushort value) {
#if HOPPER
    asm volatile("st.relaxed.gpu.global.u16 [%0], %1;" : : "l"(at), "h"(value));
#else
    *(volatile global ushort *)at = value;
#endif
}

INLINE void store_relaxed_16_bytes(uint4 v, global void *at) {
#if HOPPER
    asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1,%2,%3,%4};"
                 : : "l"(at), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
#else
    *(global uint4 *)at = v;
#endif
}

// The greater low half, and the greater high half.
INLINE uint max_halves(uint a, uint b) {
#if HOPPER
    asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    return as_uint(max(as_ushort2(a), as_ushort2(b)));
#endif
}

// Until the whole group is here, and that many cycles more.
INLINE void pause(uint cycles) {
#if HOPPER
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!cycles) return;
    uint start, now;
    asm volatile("mov.u32 %0, %%clock;" : "=r"(start));
    do asm volatile("mov.u32 %0, %%clock;" : "=r"(now));
    while (now - start < cycles);
#endif
}

INLINE void prefetch_to_cache(global const void *at) {
#if HOPPER
    asm volatile("prefetch.global.L2 [%0];" : : "l"(at));
#endif
}

// After everything that this work-item wrote, or has met the writers of.
INLINE void add_release(global uint *counter) {
#if HOPPER
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(counter) : "memory");
#else
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    atomic_inc(counter);
#endif
}

INLINE uint load_acquire(global uint *counter) {
#if HOPPER
    uint count;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
    return count;
#else
    return atomic_or(counter, 0);
#endif
}

// ---- Products

// For weights that every step reads again. The cache would keep none of them if it tried to keep too many.
INLINE ulong policy_to_keep(float share) {
    ulong policy = 0;
#if HOPPER
    asm("createpolicy.fractional.L2::evict_normal.L2::evict_first.b64 %0, %1;" : "=l"(policy) : "f"(share));
#endif
    return policy;
}

// sums += a (16 x 16) times b (16 x 8). Lane 4g + q of a warp holds columns 2q and 2q + 1 of the result's rows g and
// g + 8. It gives four values each of a's rows g (x, z) and g + 8 (y, w), and the matching four of b's column g.
#if HOPPER
INLINE void mma(float *sums, uint4 a, uint2 b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32" OPERAND_TYPES
                 ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}
#else
// Here the parts lie side by side in memory: a's for the whole group, b's for the warp with every other one skipped.
static __attribute__((noinline)) void mma(float *sums, global const uint4 *a, local const uint2 *b) {
    int item = get_local_id(0);
    for (int q = 0; q < 4; q++)
        for (int i = 0; i < 4; i++) {
            uint2 row = i < 2 ? a[item / 4 * 4 + q].xz : a[item / 4 * 4 + q].yw;
            uint2 column = b[2 * ((item % 4 * 2 + i % 2) * 4 + q)];
            sums[i] += dot(WIDEN(OPERAND, 4, as_ushort4(row)), WIDEN(OPERAND, 4, as_ushort4(column)));
        }
}
#endif
