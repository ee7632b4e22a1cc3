// On Hopper, one more team has the copy engine fill a ring of lines in local memory, from where the tensor cores
// read them.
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
