// The pipeline of every GPU but Hopper: all work-items copy k-blocks into local memory, and all multiply.
//
// STAGES  k-blocks in local memory. With cp.async, all but one of them are on their way during a product.
//
// Standard OpenCL has one stage, and holds the next k-block in registers.

#define ITEMS TILE_ITEMS
// In vectors of 16 bytes. A stage holds the rows, and then the weights.
#define ROW_VECTORS (8 * TILE_ROWS)
#define WEIGHT_VECTORS (8 * COLUMNS)
#define STAGE_VECTORS (ROW_VECTORS + WEIGHT_VECTORS)
#define COPIES(vectors) (((vectors) + ITEMS - 1) / ITEMS)  // of a work-item
#define FOR_COPIES(vectors) \
    UNROLL for (uint copy = 0; copy < COPIES(vectors); copy++) \
        if ((copy + 1) * ITEMS <= (vectors) || copy * ITEMS + item < (vectors))

#if PTX && !FMA
typedef struct { local uint4 *stages; uint stage; } Pipeline;

#define OPEN_PIPELINE(name) \
    local uint4 name##_stages[STAGES * STAGE_VECTORS] __attribute__((aligned(128))); \
    Pipeline name = {name##_stages}

INLINE void start_copy(local uint4 *to, global const uint4 *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"((uint)(size_t)to), "l"(from) : "memory");
}

// Past the tile's end the group of copies is empty, which keeps the count of pending groups right.
INLINE void start_kblock(Pipeline *pipeline, Tile tile, int kblock, uint stage) {
    uint item = get_local_id(0);
    if (kblock < tile.kblocks) {
        global const uint4 *rows = (global const uint4 *)tile.rows + (kblock * ROW_VECTORS + item);
        global const uint4 *weights = (global const uint4 *)tile.weights + (kblock * WEIGHT_VECTORS + item);
        local uint4 *to = pipeline->stages + stage * STAGE_VECTORS + item;
        FOR_COPIES(ROW_VECTORS) start_copy(to + copy * ITEMS, rows + copy * ITEMS);
        FOR_COPIES(WEIGHT_VECTORS) start_copy(to + ROW_VECTORS + copy * ITEMS, weights + copy * ITEMS);
    }
    INSTRUCTION("cp.async.commit_group;");
}

// Waits until all but that many of the latest k-blocks have arrived, for the whole group.
#define WAIT_FOR_KBLOCKS(pending) \
    do { \
        asm volatile("cp.async.wait_group %0;" : : "n"(pending) : "memory"); \
        barrier(CLK_LOCAL_MEM_FENCE); \
    } while (0)

// Each MMA step's fragments are loaded during the step before, across the k-blocks too. So the tensor cores have work
// while the warps meet at the barrier.
INLINE void multiply_kblocks(Pipeline *pipeline, Tile tile, int first, int end, float *high, float *mixed) {
    Fragments fragments[2];
    if (!first) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int stage = 0; stage < STAGES; stage++) start_kblock(pipeline, tile, stage, stage);
        pipeline->stage = 0;
        WAIT_FOR_KBLOCKS(STAGES - 1);
    }
    local const uint4 *stage = pipeline->stages + pipeline->stage * STAGE_VECTORS;
    fragments[0] = load_fragments(stage, stage + ROW_VECTORS, 0);
    NO_UNROLL for (int kblock = first; kblock < end; kblock++) {
        UNROLL for (int step = 0; step < MMA_STEPS; step++) {
            int next = (step + 1) % MMA_STEPS;
            if (!next) {
                uint drained = pipeline->stage;
                pipeline->stage = drained == STAGES - 1 ? 0 : drained + 1;
                stage = pipeline->stages + pipeline->stage * STAGE_VECTORS;
                WAIT_FOR_KBLOCKS(STAGES - 2);
                start_kblock(pipeline, tile, kblock + STAGES, drained);
            }
            fragments[next % 2] = load_fragments(stage, stage + ROW_VECTORS, next);
            multiply_fragments(&fragments[step % 2], high, mixed);
        }
    }
}
#else
#if FMA
typedef Four Weights;  // widened on their way into local memory
#define AS_STAGED(weights) as_uint4(WIDEN_FOUR(weights))
#else
typedef uint4 Weights;
#define AS_STAGED(weights) (weights)
#endif

typedef struct { local uint4 *stage; } Pipeline;
typedef struct { uint4 rows[COPIES(ROW_VECTORS)]; Weights weights[COPIES(WEIGHT_VECTORS)]; } Prefetched;

#define OPEN_PIPELINE(name) \
    local uint4 name##_stage[STAGE_VECTORS]; \
    Pipeline name = {name##_stage}

INLINE void prefetch_kblock(Prefetched *prefetched, Tile tile, int kblock) {
    uint item = get_local_id(0);
    global const uint4 *rows = (global const uint4 *)tile.rows + (kblock * ROW_VECTORS + item);
    global const Weights *weights = (global const Weights *)tile.weights + (kblock * WEIGHT_VECTORS + item);
    FOR_COPIES(ROW_VECTORS) prefetched->rows[copy] = rows[copy * ITEMS];
    FOR_COPIES(WEIGHT_VECTORS) prefetched->weights[copy] = weights[copy * ITEMS];
}

INLINE void multiply_kblocks(Pipeline *pipeline, Tile tile, int first, int end, float *high, float *mixed) {
    uint item = get_local_id(0);
    local uint4 *rows = pipeline->stage;
    local uint4 *weights = rows + ROW_VECTORS;
    Prefetched prefetched;
    prefetch_kblock(&prefetched, tile, first);
    NO_UNROLL for (int kblock = first; kblock < end; kblock++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_COPIES(ROW_VECTORS) rows[copy * ITEMS + item] = prefetched.rows[copy];
        FOR_COPIES(WEIGHT_VECTORS) weights[copy * ITEMS + item] = AS_STAGED(prefetched.weights[copy]);
        barrier(CLK_LOCAL_MEM_FENCE);
        prefetch_kblock(&prefetched, tile, min(kblock + 1, end - 1));
        multiply_stage(rows, weights, high, mixed);
    }
}
#endif
