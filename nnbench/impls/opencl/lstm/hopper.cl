// The few instructions that the tensor kernels need of NVIDIA's Hopper, each with a plain OpenCL form.
// The plain forms say what the instructions do, and let any device run the kernels, slowly.

#include "operands.cl"

#define HOPPER (PTX == 90)
#define QUOTE_(text) #text
#define QUOTE(text) QUOTE_(text)
#define OPERAND_TYPES "." QUOTE(OPERAND) "." QUOTE(OPERAND)
// OpenCL's compiler cannot be told to target sm_90a. The host does that, and takes this comment sign away.
#define SM_90A "//sm_90a "
#define LOCAL_ADDRESS(pointer) ((uint)(size_t)(pointer))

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

// Adds 1, after everything that the group wrote before its last barrier.
INLINE void count_up(global uint *counter) {
#if HOPPER
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(counter) : "memory");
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

// ---- Copies to local memory in the background. The whole group calls these; an `arrival` tracks the copies.

// Copies that start later see what ordinary stores wrote before.
INLINE void order_copies(void) {
#if HOPPER
    asm volatile("fence.proxy.async;" : : : "memory");
#endif
}

INLINE void open_arrival(local ulong *arrival) {
#if HOPPER
    if (!get_local_id(0)) asm volatile("mbarrier.init.shared.b64 [%0], 1;" : : "r"(LOCAL_ADDRESS(arrival)) : "memory");
#endif
}

INLINE void expect_bytes(local ulong *arrival, int bytes) {
#if HOPPER
    if (!get_local_id(0))
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     : : "r"(LOCAL_ADDRESS(arrival)), "r"(bytes) : "memory");
#endif
}

INLINE void start_copy(local ushort *to, global const ushort *from, int bytes, local ulong *arrival) {
#if HOPPER
    if (!get_local_id(0))
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     : : "r"(LOCAL_ADDRESS(to)), "l"(from), "r"(bytes), "r"(LOCAL_ADDRESS(arrival)) : "memory");
#else
    for (int i = get_local_id(0); i < bytes / 2; i += get_local_size(0)) to[i] = from[i];
#endif
}

// Waits for the expected bytes. `round` counts the arrival's earlier uses.
INLINE void await_bytes(local ulong *arrival, uint round) {
#if HOPPER
    uint done;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                    : "=r"(done) : "r"(LOCAL_ADDRESS(arrival)), "r"(round % 2) : "memory");
    while (!done);
#else
    barrier(CLK_LOCAL_MEM_FENCE);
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

#ifdef COLUMNS
#define REGISTERS_32 \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15" \
    ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define REGISTERS_64 REGISTERS_32 \
    ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
    ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define REGISTERS_128 REGISTERS_64 \
    ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
    ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95" \
    ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
    ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)
#if COLUMNS == 64
#define TEAM_OPERANDS "{" REGISTERS_32 "}, %32, %33"
#define TEAM_SUMS SUMS_32(0)
#elif COLUMNS == 128
#define TEAM_OPERANDS "{" REGISTERS_64 "}, %64, %65"
#define TEAM_SUMS SUMS_64(0)
#else
#define TEAM_OPERANDS "{" REGISTERS_128 "}, %128, %129"
#define TEAM_SUMS SUMS_64(0), SUMS_64(64)
#endif

// Lines that are permuted within 128 bytes, with 1024 bytes to every eight rows.
INLINE ulong describe(local const ushort *lines, int quarter) {
    return 1ul << 62 | 64ul << 32 | 1ul << 16 | ((LOCAL_ADDRESS(lines) & 0x3ffff) >> 4) + 2 * quarter;
}

// A team of four warps starts to add a quarter of 64 lines at `a` times a quarter of COLUMNS lines at `b`.
// Each warp takes 16 rows, and has four sums for every eight columns.
INLINE void team_product(float *sums, local const ushort *a, int a_quarter, local const ushort *b, int b_quarter) {
#if HOPPER
    asm volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n" QUOTE(COLUMNS) "k16.f32" OPERAND_TYPES " " TEAM_OPERANDS
                 ", 1, 1, 1, 0, 0;" : TEAM_SUMS : "l"(describe(a, a_quarter)), "l"(describe(b, b_quarter)));
#else
    int item = get_local_id(0) % 128;
    _Pragma("nounroll") for (int i = 0; i < COLUMNS; i++) {
        int row = item / 32 * 16 + item % 32 / 4 + (i & 4) * 2, column = i / 8 * 8 + item % 4 * 2 + i / 2 % 2;
        float8 x = LOAD(OPERAND, 8, a + row * 64 + ((2 * a_quarter + i % 2) ^ row % 8) * 8);
        x *= LOAD(OPERAND, 8, b + column * 64 + ((2 * b_quarter + i % 2) ^ column % 8) * 8);
        sums[i / 2] += dot(x.lo + x.hi, (float4)1.0f);
    }
#endif
}

#if HOPPER
#define BEGIN_PRODUCTS() asm volatile(SM_90A "wgmma.fence.sync.aligned;" : : : "memory")
#define END_PRODUCTS() asm volatile(SM_90A "wgmma.commit_group.sync.aligned;" : : : "memory")
#define AWAIT_PRODUCTS(but_last) asm volatile(SM_90A "wgmma.wait_group.sync.aligned " #but_last ";" : : : "memory")
#else
#define BEGIN_PRODUCTS()
#define END_PRODUCTS()
#define AWAIT_PRODUCTS(but_last)
#endif

// Keeps the compiler from moving a use of the sums across this point.
INLINE void pin_sums(float *sums) {
#if HOPPER
    asm volatile("" : TEAM_SUMS : : "memory");
#endif
}
#endif
