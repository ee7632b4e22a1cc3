// Hopper's pipeline. Producer warps have TMA copy k-blocks into local memory, and consumer warpgroups multiply them.
// An mbarrier tells when a stage is full, and another when it is free again.
//
// WARPGROUPS    warpgroups in a consumer; each takes 64 rows of the tile
// CONSUMERS     consumers in a group; they take the tiles in turns, so that one multiplies during another's epilogue
// PRODUCERS     warps that share the stages, since one alone could not issue the copies fast enough
// STAGES        k-blocks in the pipeline; at least as many as PRODUCERS
// KEPT          k-blocks of weights that stay in local memory, where a group needs the same weights in every step
// ALL_KEPT      no other weights pass through the pipeline
// HELD_KBLOCKS  if not 0, the weight-stationary warpgroups of stationary.cl multiply in the consumer's place
//
// The consumers come first in the group, then the producers' warpgroup, then the weight-stationary ones.

#define WARPGROUP_ITEMS 128
#define STATIONARY_WARPGROUPS (HELD_KBLOCKS ? 2 : 0)
#define ITEMS (CONSUMERS * TILE_ITEMS + (1 + STATIONARY_WARPGROUPS) * WARPGROUP_ITEMS)
#define CONSUMER(pipeline) ((pipeline)->warp / (4 * WARPGROUPS))
#define IS_PRODUCER(pipeline) (CONSUMER(pipeline) == CONSUMERS)

// The layout of local memory, in bytes.
#define STAGE_BYTES (2 * ROWS_SIZE + (ALL_KEPT ? 0 : 2 * WEIGHTS_SIZE))
#define KEPT_AT (STAGES * STAGE_BYTES)
#define EXCHANGE_AT (KEPT_AT + 2 * KEPT * WEIGHTS_SIZE)  // for the weight-stationary warpgroups' sums
#define MBARRIERS_AT (EXCHANGE_AT + STATIONARY_WARPGROUPS * 4 * TILE_ROWS * COLUMNS)
#define FREE(stage) (pipeline->base + MBARRIERS_AT + 8 * (stage))
#define FULL(stage, consumer) FREE((1 + (consumer)) * STAGES + (stage))
#define PIPELINE_BYTES (MBARRIERS_AT + 8 * (1 + CONSUMERS) * STAGES)

// The numbers of the named barriers. There are two of the first kind and of the last.
enum { CONSUMER_DONE = 1, ROWS_READY = 3, WEIGHTS_TAKEN, EXCHANGE_FULL, EXCHANGE_FREE };

typedef struct {
    uint warp, base, stage;
    uint parities;  // a bit for each stage, which flips whenever this work-item has waited for it
    uint turns;  // the tiles that the group has taken so far
    int next_kblock;  // of a producer
} Pipeline;

#define OPEN_PIPELINE(name) \
    local uchar name##_bytes[PIPELINE_BYTES] __attribute__((aligned(1024))); \
    Pipeline name = {.warp = uniform((uint)get_local_id(0) / 32), .base = uniform((size_t)name##_bytes)}; \
    open_pipeline(&name)

// Lane 0's value. The compiler then knows it to be the same in the whole warp, and cannot work it out anew in a loop.
INLINE uint uniform(uint value) {
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value));
    return value;
}

// A barrier for that many of a group's work-items.
INLINE void named_barrier(uint number, uint items) {
    asm volatile("bar.sync %0, %1;" : : "r"(number), "r"(items) : "memory");
}

// Counts among those work-items, but does not wait for the others.
INLINE void named_arrive(uint number, uint items) {
    asm volatile("bar.arrive %0, %1;" : : "r"(number), "r"(items) : "memory");
}

INLINE void open_pipeline(Pipeline *pipeline) {
    uint mbarrier = get_local_id(0);
    uint arrivals = mbarrier < STAGES ? 4 * WARPGROUPS : 1;
    if (mbarrier < (1 + CONSUMERS) * STAGES)
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" : : "r"(FREE(mbarrier)), "r"(arrivals) : "memory");
    INSTRUCTION("fence.proxy.async.shared::cta;");
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void advance_stage(Pipeline *pipeline) {
    pipeline->stage = pipeline->stage == STAGES - 1 ? 0 : pipeline->stage + 1;
}

// Waits on one of the current stage's mbarriers.
INLINE void wait_for_stage(Pipeline *pipeline, uint mbarrier) {
    uint done;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                    : "=r"(done) : "r"(mbarrier), "r"(pipeline->parities >> pipeline->stage & 1) : "memory");
    while (!done);
    pipeline->parities ^= 1 << pipeline->stage;
}

// True in one lane of the warp.
INLINE bool is_elected(void) {
    uint elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

INLINE void release_stage(const Pipeline *pipeline, uint stage) {
    if (is_elected()) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" : : "r"(FREE(stage)) : "memory");
}

INLINE bool is_kept(int kblock) { return ALL_KEPT || kblock < KEPT; }

// These places count 16 bytes, as wgmma's descriptors do.
INLINE uint rows_at(uint stage) { return stage * (STAGE_BYTES / 16); }

INLINE uint kept_at(int kblock) { return KEPT_AT / 16 + kblock * (WEIGHTS_SIZE / 8); }

INLINE uint weights_at(uint stage, int kblock) {
    return is_kept(kblock) ? kept_at(kblock) : rows_at(stage) + ROWS_SIZE / 8;
}

// Copies without a policy are quicker where several groups make the same one.
INLINE void start_copy(uint to, global const ushort *from, uint bytes, uint mbarrier, float cached_share) {
#define COPY "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    if (cached_share < 1.0f)
        asm volatile(COPY ".L2::cache_hint [%0], [%1], %2, [%3], %4;"
                     : : "r"(to), "l"(from), "r"(bytes), "r"(mbarrier), "l"(policy_to_keep(cached_share)) : "memory");
    else asm volatile(COPY " [%0], [%1], %2, [%3];" : : "r"(to), "l"(from), "r"(bytes), "r"(mbarrier) : "memory");
}

INLINE void start_mapped_copy(uint to, global const void *map, int4 at, uint mbarrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2,%3,%4,%5}], [%6];"
                 : : "r"(to), "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(mbarrier) : "memory");
}

INLINE void start_producing(Pipeline *pipeline, global const void *map) {
    pipeline->parities = ~0u;  // all stages start free
    pipeline->stage = pipeline->warp % 4;
    pipeline->next_kblock = pipeline->stage;
    if (!MAPPED) return;
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" : : "l"(map) : "memory");
    INSTRUCTION("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;");  // the assembler omits this wait
}

INLINE void produce_kblock(Pipeline *pipeline, Tile tile, int kblock, float cached_share) {
    uint full = FULL(pipeline->stage, pipeline->turns % CONSUMERS);
    uint to = pipeline->base + 16 * rows_at(pipeline->stage);
    // Kept weights are copied in each consumer's first turn only.
    bool copies_weights = !HELD_KBLOCKS && (pipeline->turns < CONSUMERS || !is_kept(tile.first_kblock + kblock));
    wait_for_stage(pipeline, FREE(pipeline->stage));
    if (!is_elected()) return;
    uint bytes = 2 * (ROWS_SIZE + (copies_weights ? WEIGHTS_SIZE : 0));
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" : : "r"(full), "r"(bytes) : "memory");
    if (tile.mapped) start_mapped_copy(to, tile.rows, (int4)(kblock * KBLOCK, tile.corner), full);
    else start_copy(to, tile.rows + kblock * ROWS_SIZE, 2 * ROWS_SIZE, full, 1.0f);
    if (!copies_weights) return;
    to = pipeline->base + 16 * weights_at(pipeline->stage, tile.first_kblock + kblock);
    start_copy(to, tile.weights + kblock * WEIGHTS_SIZE, 2 * WEIGHTS_SIZE, full, cached_share);
}

// The producers call this for every tile of the group, in order. Each goes straight to the next of its own stages.
INLINE void produce_tile(Pipeline *pipeline, Tile tile, float cached_share) {
    INSTRUCTION("fence.proxy.async.global;");  // the copies see whatever this work-item has seen
    NO_UNROLL while (pipeline->next_kblock < tile.kblocks) {
        produce_kblock(pipeline, tile, pipeline->next_kblock, cached_share);
        uint next = pipeline->stage + PRODUCERS < STAGES ? pipeline->stage + PRODUCERS : STAGES + pipeline->warp % 4;
        pipeline->next_kblock += next - pipeline->stage;
        pipeline->stage = next < STAGES ? next : pipeline->warp % 4;
    }
    pipeline->next_kblock -= tile.kblocks;
}

// The consumers call this for every tile of the group. Whoever does not take it skips its stages.
INLINE bool is_own_turn(Pipeline *pipeline, int kblocks) {
    bool own = CONSUMERS == 1 || pipeline->turns % CONSUMERS == CONSUMER(pipeline);
    if (!own) pipeline->stage = (pipeline->stage + kblocks) % STAGES;
    return own;
}
