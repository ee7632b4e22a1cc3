// On Hopper, one more warpgroup has TMA fill a pipeline of k-blocks in local memory, from where the tensor cores
// read them.
//
// PRODUCERS   warps of that warpgroup that share the stages: one alone could not give the orders fast enough
// STAGES    k-blocks in the pipeline; at least as many as PRODUCERS
// KEPT      k-blocks of weights that stay in local memory, where a group needs the same weights in every step
// ALL_KEPT  no others pass through the pipeline

#define STAGE_BYTES (2 * ROWS_SIZE + 2 * WEIGHTS_SIZE * !ALL_KEPT)
#define KEPT_AT (STAGES * STAGE_BYTES)
#define EXCHANGE_AT (KEPT_AT + 2 * KEPT * WEIGHTS_SIZE)  // for the weight-stationary warpgroups' sums
#define MBARRIERS_AT (EXCHANGE_AT + STATIONARY_WARPGROUPS * 4 * TILE_ROWS * COLUMNS)
// Signals, which are barriers in local memory: a stage is free; it is full, for each consumer.
#define FREE(stage) (pipeline->base + MBARRIERS_AT + 8 * (stage))
#define FULL(stage, consumer) FREE((1 + (consumer)) * STAGES + (stage))
#define PIPELINE_BYTES (MBARRIERS_AT + 8 * (1 + CONSUMERS) * STAGES)

typedef struct {
    uint warp, base, stage;
    uint phases;  // a bit for each stage, which flips whenever this work-item has taken it
    uint turns;  // so far
    int next_kblock;  // of a producer
} Pipeline;

#define OPEN_PIPELINE(name) \
    local uchar name##_bytes[PIPELINE_BYTES] __attribute__((aligned(1024))); \
    Pipeline name = {.warp = uniform((uint)get_local_id(0) / 32), .base = uniform((size_t)name##_bytes)}; \
    open_pipeline(&name)

// From lane 0. The compiler then knows it to be the same in the whole warp, and cannot work it out anew in a loop.
INLINE uint uniform(uint value) {
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value));
    return value;
}

INLINE void open_pipeline(Pipeline *pipeline) {
    uint signal = get_local_id(0), arrivals = signal < STAGES ? 4 * WARPGROUPS : 1;
    if (signal < (1 + CONSUMERS) * STAGES)
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" : : "r"(FREE(signal)), "r"(arrivals) : "memory");
    INSTRUCTION("fence.proxy.async.shared::cta;");
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void advance_stage(Pipeline *pipeline) { pipeline->stage = pipeline->stage == STAGES - 1 ? 0 : pipeline->stage + 1; }

// Waits for the pipeline's current stage.
INLINE void wait_for_stage(Pipeline *pipeline, uint signal) {
    uint done;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                    : "=r"(done) : "r"(signal), "r"(pipeline->phases >> pipeline->stage & 1) : "memory");
    while (!done);
    pipeline->phases ^= 1 << pipeline->stage;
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

// Places in the pipeline count 16 bytes, as the tensor cores do.
INLINE uint rows_at(uint stage) { return stage * (STAGE_BYTES / 16); }

INLINE uint kept_at(int kblock) { return KEPT_AT / 16 + kblock * (WEIGHTS_SIZE / 8); }

INLINE uint weights_at(uint stage, int kblock) { return is_kept(kblock) ? kept_at(kblock) : rows_at(stage) + ROWS_SIZE / 8; }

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

INLINE void start_producing(Pipeline *pipeline, global const void *map) {
    pipeline->phases = ~0u;  // all stages start free
    pipeline->stage = pipeline->next_kblock = pipeline->warp % 4;
    if (!MAPPED) return;
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" : : "l"(map) : "memory");
    INSTRUCTION("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;");  // the assembler omits this wait
}

INLINE void produce_kblock(Pipeline *pipeline, Tile tile, int kblock, float cached_share) {
    uint full = FULL(pipeline->stage, pipeline->turns % CONSUMERS), to = pipeline->base + 16 * rows_at(pipeline->stage);
    bool weights = !HELD_KBLOCKS && (pipeline->turns < CONSUMERS || !is_kept(tile.first_kblock + kblock));
    wait_for_stage(pipeline, FREE(pipeline->stage));
    if (!is_elected()) return;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 : : "r"(full), "r"(2 * (ROWS_SIZE + weights * WEIGHTS_SIZE)) : "memory");
    if (tile.mapped) start_mapped_copy(to, tile.rows, (int4)(kblock * KBLOCK, tile.corner), full);
    else start_copy(to, tile.rows + kblock * ROWS_SIZE, 2 * ROWS_SIZE, full, 1.0f);
    if (!weights) return;
    to = pipeline->base + 16 * weights_at(pipeline->stage, tile.first_kblock + kblock);
    start_copy(to, tile.weights + kblock * WEIGHTS_SIZE, 2 * WEIGHTS_SIZE, full, cached_share);
}

// The producers call this for every tile of the group, in order. Each goes straight to the next of its own stages.
INLINE void produce_tile(Pipeline *pipeline, Tile tile, float cached_share) {
    INSTRUCTION("fence.proxy.async.global;");  // the copies see whatever this work-item has seen
    _Pragma("nounroll") while (pipeline->next_kblock < tile.kblocks) {
        produce_kblock(pipeline, tile, pipeline->next_kblock, cached_share);
        uint next = pipeline->stage + PRODUCERS < STAGES ? pipeline->stage + PRODUCERS : STAGES + pipeline->warp % 4;
        pipeline->next_kblock += next - pipeline->stage;
        pipeline->stage = next < STAGES ? next : pipeline->warp % 4;
    }
    pipeline->next_kblock -= tile.kblocks;
}

INLINE void skip_kblocks(Pipeline *pipeline, int kblocks) { pipeline->stage = (pipeline->stage + kblocks) % STAGES; }
