// Hopper's form of a tile's product. One more warp, the feeder, has the copy engine fill a ring of lines in
// local memory, from where the tensor cores read them.
//
// STAGES    lines in the ring
// KEPT      lines of weights that stay in local memory, where all tiles of a group have the same weights
// ALL_KEPT  there are no others

// OpenCL's compiler cannot be told to target sm_90a. The host does that, and takes this comment sign away.
#define SM_90A "//sm_90a "
#define INSTRUCTION(text) asm volatile(text : : : "memory")
#define STAGE_BYTES (2 * ROWS_SIZE + 2 * WEIGHTS_SIZE * !ALL_KEPT)
#define KEPT_AT (STAGES * STAGE_BYTES)
// Signals, which are barriers in local memory: a stage is free; it is full, for each crew.
#define FREE(stage) (ring->base + KEPT_AT + 2 * KEPT * WEIGHTS_SIZE + 8 * (stage))
#define FULL(stage, crew) FREE((1 + (crew)) * STAGES + (stage))
#define RING_BYTES (KEPT_AT + 2 * KEPT * WEIGHTS_SIZE + 8 * (1 + CREWS) * STAGES)

typedef struct {
    uint team, base, stage;
    uint phases;  // a bit for each stage, which flips whenever this work-item has waited for it
    uint tiles;  // so far
} Ring;

#define OPEN_RING(name) \
    local uchar name##_bytes[RING_BYTES] __attribute__((aligned(1024))); \
    Ring name = {.base = (size_t)name##_bytes}; \
    open_ring(&name)

INLINE void open_ring(Ring *ring) {
    // From lane 0, so that the compiler knows it, and all that follows from it, to be the same in the whole warp.
    asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(ring->team) : "r"((uint)get_local_id(0) / 128));
    ring->phases = FEEDS(ring) ? ~0u : 0;  // all stages start free
    uint signal = get_local_id(0), arrivals = signal < STAGES ? 4 * TEAMS : 1;
    if (signal < (1 + CREWS) * STAGES)
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" : : "r"(FREE(signal)), "r"(arrivals) : "memory");
    INSTRUCTION("fence.proxy.async.shared::cta;");
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Waits for the ring's current stage, and moves on.
INLINE void take_stage(Ring *ring, uint signal) {
    uint done;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                    : "=r"(done) : "r"(signal), "r"(ring->phases >> ring->stage & 1) : "memory");
    while (!done);
    ring->phases ^= 1 << ring->stage;
    ring->stage = ring->stage == STAGES - 1 ? 0 : ring->stage + 1;
}

// True in one lane of the warp.
INLINE bool is_elected(void) {
    uint elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

INLINE void free_stage(const Ring *ring, uint stage) {
    if (is_elected()) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" : : "r"(FREE(stage)) : "memory");
}

INLINE uint weights_at(const Ring *ring, uint stage, int line) {
    bool kept = ALL_KEPT || line < KEPT;
    return ring->base + (kept ? KEPT_AT + 2 * line * WEIGHTS_SIZE : stage * STAGE_BYTES + 2 * ROWS_SIZE);
}

INLINE void start_copy(uint to, global const ushort *from, uint bytes, uint signal) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 : : "r"(to), "l"(from), "r"(bytes), "r"(signal) : "memory");
}

// The feeder calls this for every tile of the group, in order.
INLINE void feed_tile(Ring *ring, Tile tile) {
    INSTRUCTION("fence.proxy.async.global;");  // the copies see whatever this work-item has seen
    _Pragma("nounroll") for (int line = 0; line < tile.lines; line++) {
        uint stage = ring->stage, full = FULL(stage, ring->tiles % CREWS);
        bool weights = ring->tiles < CREWS || (!ALL_KEPT && line >= KEPT);
        take_stage(ring, FREE(stage));
        if (!is_elected()) continue;
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     : : "r"(full), "r"(2 * (ROWS_SIZE + weights * WEIGHTS_SIZE)) : "memory");
        start_copy(ring->base + stage * STAGE_BYTES, tile.rows + line * ROWS_SIZE, 2 * ROWS_SIZE, full);
        if (weights)
            start_copy(weights_at(ring, stage, line), tile.weights + line * WEIGHTS_SIZE, 2 * WEIGHTS_SIZE, full);
    }
    ring->tiles++;
}

// The others call this for every tile of the group, and multiply_tile if it says so.
INLINE bool is_own_turn(Ring *ring, Tile tile) {
    bool own = CREWS == 1 || ring->tiles++ % CREWS == CREW(ring);
    if (!own) ring->stage = (ring->stage + tile.lines) % STAGES;
    return own;
}

#define REGISTERS_32 \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15" \
    ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define REGISTERS_64 REGISTERS_32 \
    ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
    ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)
#if COLUMNS == 64
#define TEAM_OPERANDS "{" REGISTERS_32 "}, %32, %33"
#define TEAM_SUMS SUMS_32(0)
#else
#define TEAM_OPERANDS "{" REGISTERS_64 "}, %64, %65"
#define TEAM_SUMS SUMS_64(0)
#endif

// Lines that are permuted within 128 bytes, with 1024 bytes to every eight rows.
INLINE ulong describe(uint address, int quarter) {
    return upsample(1u << 30 | 64, (address >> 4 & 0x3fff) + (1 << 16) + 2 * quarter);
}

INLINE void team_product(float *sums, uint a, int a_quarter, uint b, int b_quarter) {
    asm volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n" QUOTE(COLUMNS) "k16.f32" OPERAND_TYPES " " TEAM_OPERANDS
                 ", 1, 1, 1, 0, 0;" : TEAM_SUMS : "l"(describe(a, a_quarter)), "l"(describe(b, b_quarter)));
}

// The products run in the background, so the compiler must not move a use of the sums across this point.
INLINE void pin(Sums *all) {
    UNROLL for (int plane = 0; plane < PLANES; plane++) {
        float *sums = all->planes[plane];
        asm volatile("" : TEAM_SUMS : : "memory");
    }
}

INLINE void multiply_lines(Ring *ring, int first, int end, Sums *sums) {
    uint previous;
    pin(sums);
    _Pragma("nounroll") for (int line = first; line < end; line++) {
        uint stage = ring->stage, rows = ring->base + stage * STAGE_BYTES + ring->team % TEAMS * 64 * 128;
        take_stage(ring, FULL(stage, CREW(ring)));
        INSTRUCTION(SM_90A "wgmma.fence.sync.aligned;");
        MULTIPLY_LINE(sums, rows, weights_at(ring, stage, line));
        INSTRUCTION(SM_90A "wgmma.commit_group.sync.aligned;");
        INSTRUCTION(SM_90A "wgmma.wait_group.sync.aligned 1;");
        if (line > first) free_stage(ring, previous);
        previous = stage;
    }
    INSTRUCTION(SM_90A "wgmma.wait_group.sync.aligned 0;");
    free_stage(ring, previous);
    pin(sums);
}

// The tensor cores round towards zero, and along a row that bias would show in f32. So they sum only this many
// lines at a time, and ordinary additions join those sums.
#define STRETCH 8

INLINE void multiply_tile(Ring *ring, Tile tile, Sums *sums) {
#if SPLIT
    float totals[COLUMNS / 2] = {0};
    _Pragma("nounroll") for (int first = 0; first < tile.lines; first += STRETCH) {
        UNROLL for (int i = 0; i < COLUMNS / 2; i++) sums->planes[0][i] = 0.0f;
        multiply_lines(ring, first, min(first + STRETCH, tile.lines), sums);
        UNROLL for (int i = 0; i < COLUMNS / 2; i++) sums->planes[0][i] = totals[i] += sums->planes[0][i];
    }
#else
    multiply_lines(ring, 0, tile.lines, sums);
#endif
}
