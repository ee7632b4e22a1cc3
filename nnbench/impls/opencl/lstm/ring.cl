// Hopper's form of a tile's product. One more team has the copy engine fill a ring of lines in local memory, from
// where the tensor cores read them.
//
// FEEDERS   warps of that team that share the stages: one alone could not give the orders fast enough
// STAGES    lines in the ring; at least as many as FEEDERS
// KEPT      lines of weights that stay in local memory, where a group needs the same weights in every step
// ALL_KEPT  no others pass through the ring

#define STAGE_BYTES (2 * ROWS_SIZE + 2 * WEIGHTS_SIZE * !ALL_KEPT)
#define KEPT_AT (STAGES * STAGE_BYTES)
#define PASSAGE_AT (KEPT_AT + 2 * KEPT * WEIGHTS_SIZE)  // for the holders' sums
#define SIGNALS_AT (PASSAGE_AT + HOLDERS * 4 * TILE_ROWS * COLUMNS)
// Signals, which are barriers in local memory: a stage is free; it is full, for each crew.
#define FREE(stage) (ring->base + SIGNALS_AT + 8 * (stage))
#define FULL(stage, crew) FREE((1 + (crew)) * STAGES + (stage))
#define RING_BYTES (SIGNALS_AT + 8 * (1 + CREWS) * STAGES)

typedef struct {
    uint warp, base, stage;
    uint phases;  // a bit for each stage, which flips whenever this work-item has taken it
    uint turns;  // so far
    int next_line;  // of a feeder
} Ring;

#define OPEN_RING(name) \
    local uchar name##_bytes[RING_BYTES] __attribute__((aligned(1024))); \
    Ring name = {.warp = uniform((uint)get_local_id(0) / 32), .base = uniform((size_t)name##_bytes)}; \
    open_ring(&name)

// From lane 0. The compiler then knows it to be the same in the whole warp, and cannot work it out anew in a loop.
INLINE uint uniform(uint value) {
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value));
    return value;
}

INLINE void open_ring(Ring *ring) {
    uint signal = get_local_id(0), arrivals = signal < STAGES ? 4 * TEAMS : 1;
    if (signal < (1 + CREWS) * STAGES)
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" : : "r"(FREE(signal)), "r"(arrivals) : "memory");
    INSTRUCTION("fence.proxy.async.shared::cta;");
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void move_on(Ring *ring) { ring->stage = ring->stage == STAGES - 1 ? 0 : ring->stage + 1; }

// Waits for the ring's current stage.
INLINE void take_stage(Ring *ring, uint signal) {
    uint done;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                    : "=r"(done) : "r"(signal), "r"(ring->phases >> ring->stage & 1) : "memory");
    while (!done);
    ring->phases ^= 1 << ring->stage;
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

INLINE bool is_kept(int line) { return ALL_KEPT || line < KEPT; }

// Places in the ring count 16 bytes, as the tensor cores do.
INLINE uint rows_at(uint stage) { return stage * (STAGE_BYTES / 16); }

INLINE uint kept_at(int line) { return KEPT_AT / 16 + line * (WEIGHTS_SIZE / 8); }

INLINE uint weights_at(uint stage, int line) { return is_kept(line) ? kept_at(line) : rows_at(stage) + ROWS_SIZE / 8; }

// Copies without a policy are quicker where several groups make the same one.
INLINE void start_copy(uint to, global const ushort *from, uint bytes, uint signal, float cached_share) {
#define COPY "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    if (cached_share < 1.0f)
        asm volatile(COPY ".L2::cache_hint [%0], [%1], %2, [%3], %4;"
                     : : "r"(to), "l"(from), "r"(bytes), "r"(signal), "l"(policy_to_keep(cached_share)) : "memory");
    else asm volatile(COPY " [%0], [%1], %2, [%3];" : : "r"(to), "l"(from), "r"(bytes), "r"(signal) : "memory");
}

INLINE void start_mapped_copy(uint to, global const void *map, int4 at, uint signal) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2,%3,%4,%5}], [%6];"
                 : : "r"(to), "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(signal) : "memory");
}

INLINE void start_feeding(Ring *ring, global const void *map) {
    ring->phases = ~0u;  // all stages start free
    ring->stage = ring->next_line = ring->warp % 4;
    if (!MAPPED) return;
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" : : "l"(map) : "memory");
    INSTRUCTION("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;");  // the assembler omits this wait
}

INLINE void feed_line(Ring *ring, Tile tile, int line, float cached_share) {
    uint full = FULL(ring->stage, ring->turns % CREWS), to = ring->base + 16 * rows_at(ring->stage);
    bool weights = !HELD_LINES && (ring->turns < CREWS || !is_kept(tile.first_line + line));
    take_stage(ring, FREE(ring->stage));
    if (!is_elected()) return;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 : : "r"(full), "r"(2 * (ROWS_SIZE + weights * WEIGHTS_SIZE)) : "memory");
    if (tile.mapped) start_mapped_copy(to, tile.rows, (int4)(line * LINE, tile.corner), full);
    else start_copy(to, tile.rows + line * ROWS_SIZE, 2 * ROWS_SIZE, full, 1.0f);
    if (!weights) return;
    to = ring->base + 16 * weights_at(ring->stage, tile.first_line + line);
    start_copy(to, tile.weights + line * WEIGHTS_SIZE, 2 * WEIGHTS_SIZE, full, cached_share);
}

// The feeders call this for every tile of the group, in order. Each goes straight to the next of its own stages.
INLINE void feed_tile(Ring *ring, Tile tile, float cached_share) {
    INSTRUCTION("fence.proxy.async.global;");  // the copies see whatever this work-item has seen
    _Pragma("nounroll") while (ring->next_line < tile.lines) {
        feed_line(ring, tile, ring->next_line, cached_share);
        uint next = ring->stage + FEEDERS < STAGES ? ring->stage + FEEDERS : STAGES + ring->warp % 4;
        ring->next_line += next - ring->stage;
        ring->stage = next < STAGES ? next : ring->warp % 4;
    }
    ring->next_line -= tile.lines;
}

INLINE void pass_over(Ring *ring, int lines) { ring->stage = (ring->stage + lines) % STAGES; }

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
INLINE ulong describe(uint place, int quarter) { return upsample(1u << 30 | 64, place + 2 * quarter); }

INLINE void team_product(float *sums, uint a, int a_quarter, uint b, int b_quarter) {
    asm volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n" QUOTE(COLUMNS) "k16.f32" OPERAND_TYPES " " TEAM_OPERANDS
                 ", 1, 1, 1, 0, 0;" : TEAM_SUMS : "l"(describe(a, a_quarter)), "l"(describe(b, b_quarter)));
}

// The products run in the background, so the compiler must not move a use of the sums across this point.
INLINE void pin(float *sums) { asm volatile("" : TEAM_SUMS : : "memory"); }

// The ring's start, as a description holds it.
INLINE uint origin_of(const Ring *ring) { return uniform((ring->base >> 4 & 0x3fff) | 1 << 16); }

INLINE void multiply_lines(Ring *ring, Tile tile, int first, int end, float *high, float *mixed) {
    uint origin = origin_of(ring), own_origin = origin + ring->warp / 4 % TEAMS * 64 * 8, previous;
    pin(high);
    if (SPLIT) pin(mixed);
    _Pragma("nounroll") for (int line = first; line < end; line++, move_on(ring)) {
        uint stage = ring->stage;
        take_stage(ring, FULL(stage, CREW(ring)));
        INSTRUCTION(SM_90A "wgmma.fence.sync.aligned;");
        MULTIPLY_LINE(high, mixed, own_origin + rows_at(stage), origin + weights_at(stage, tile.first_line + line));
        INSTRUCTION(SM_90A "wgmma.commit_group.sync.aligned;");
        INSTRUCTION(SM_90A "wgmma.wait_group.sync.aligned 1;");
        if (line > first) free_stage(ring, previous);
        previous = stage;
    }
    INSTRUCTION(SM_90A "wgmma.wait_group.sync.aligned 0;");
    free_stage(ring, previous);
    pin(high);
    if (SPLIT) pin(mixed);
}
