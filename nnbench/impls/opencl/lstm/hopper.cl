// The few instructions that the tensor kernels need of NVIDIA's Hopper, each with a plain OpenCL form.
// The plain forms say what the instructions do, and let any device run the kernels, slowly.

#include "operands.cl"

#define HOPPER (PTX == 90)
#define QUOTE_(text) #text
#define QUOTE(text) QUOTE_(text)
#define OPERAND_TYPES "." QUOTE(OPERAND) "." QUOTE(OPERAND)

// ---- Between groups

// Memory that another group writes during this launch.
INLINE uint4 load_fresh(global const uint4 *at) {
#if HOPPER
    uint a, b, c, d;
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(at));
    return (uint4)(a, b, c, d);
#else
    return *(volatile global const uint4 *)at;
#endif
}

INLINE void store_fresh(global ushort *at, ushort value) {
#if HOPPER
    asm volatile("st.relaxed.gpu.global.u16 [%0], %1;" : : "l"(at), "h"(value));
#else
    *(volatile global ushort *)at = value;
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

INLINE void prefetch_to_cache(global const void *at) {
#if HOPPER
    asm volatile("prefetch.global.L2 [%0];" : : "l"(at));
#endif
}

// Adds `items`, once that many work-items have come here, and after everything that they wrote.
// They are the group's `crew`th set of that many.
INLINE void count_in(global uint *counter, int crew, int items) {
#if HOPPER
    asm volatile("bar.sync %0, %1;" : : "r"(crew + 1), "r"(items) : "memory");
    if (get_local_id(0) == crew * items)
        asm volatile("red.release.gpu.global.add.u32 [%0], %1;" : : "l"(counter), "r"(items) : "memory");
#else
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    atomic_inc(counter);
#endif
}

INLINE uint read_count(global uint *counter) {
#if HOPPER
    uint count;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
    return count;
#else
    return atomic_or(counter, 0);
#endif
}

// ---- Products. Lane 4g + q of a warp holds the columns 2q and 2q + 1 of the rows g and g + 8 of a 16 x 8 result.

INLINE float dot_pairs(uint a, uint b) {
    return dot(WIDEN(OPERAND, 2, as_ushort2(a)), WIDEN(OPERAND, 2, as_ushort2(b)));
}

INLINE void rejoin_warp(void) {
#if HOPPER
    asm volatile("bar.warp.sync -1;");
#endif
}

// sums += a (16 x 16) times b (16 x 8). Lane 4g + q gives four values each of a's rows g (x, z) and g + 8 (y, w),
// and the matching four of b's column g. The plain form passes them through `lanes`, one for each work-item.
INLINE void warp_product(float *sums, uint4 a, uint2 b, local uint8 *lanes) {
#if HOPPER
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32" OPERAND_TYPES
                 ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
    int item = get_local_id(0);
    lanes[item] = (uint8)(a, b, b);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int q = 0; q < 4; q++)
        for (int column = 0; column < 2; column++) {
            uint4 rows = lanes[item / 4 * 4 + q].lo, other = lanes[item / 32 * 32 + (item % 4 * 2 + column) * 4 + q].hi;
            sums[column] += dot_pairs(rows.x, other.x) + dot_pairs(rows.z, other.y);
            sums[2 + column] += dot_pairs(rows.y, other.x) + dot_pairs(rows.w, other.y);
        }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

