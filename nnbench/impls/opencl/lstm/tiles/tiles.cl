// The product of a tile of rows with a tile of weights, both stored as k-blocks.
//
// WARPGROUPS     warpgroups of four warps in a consumer; each takes 64 rows of the consumer's tile
// CONSUMERS     consumers in a group; they take turns, so that one multiplies while another stores
// COLUMNS   columns of a tile; column 4 * cell + gate
// MAPPED    x is read from src through the map of tensor_map.cl, and not staged
//
// The weights' columns are packed so that a work-item's sums are runs of RUN whole cells.

#define WARPGROUP_ITEMS 128
#define CONSUMER_ITEMS (WARPGROUP_ITEMS * WARPGROUPS)
#define CONSUMER(pipeline) ((pipeline)->warp / (4 * WARPGROUPS))
#define IS_PRODUCER(pipeline) (CONSUMER(pipeline) == CONSUMERS)  // the warpgroup after the consumers
#define STATIONARY_WARPGROUPS (HOPPER && HELD_KBLOCKS ? 2 : 0)  // warpgroups after that one
#define ITEMS (CONSUMERS * CONSUMER_ITEMS + (HELD_KBLOCKS ? 3 : 1) * WARPGROUP_ITEMS)
#define TILE_ROWS (64 * WARPGROUPS)
#define RUNS (COLUMNS / 16 / RUN)
#define ROWS_SIZE (TILE_ROWS * 64)
#define WEIGHTS_SIZE (COLUMNS * 64)
#define FOR_RUNS UNROLL for (int which = 0; which < 2; which++) UNROLL for (int run = 0; run < RUNS; run++)
#define FOR_RUN UNROLL for (int i = 0; i < RUN; i++)

// The numbers of the barriers. There are two of the first kind and of the last.
enum { CONSUMER_DONE = 1, ROWS_READY = 3, WEIGHTS_TAKEN, EXCHANGE_FULL, EXCHANGE_FREE };

// `first_kblock` counts among the weights that a group may keep. If `mapped`, the `rows` are a tensor map, and the tile
// begins at the row, time and direction in `corner`.
typedef struct { global const ushort *rows, *weights; int kblocks, first_kblock; bool mapped; int3 corner; } Tile;
typedef struct { float values[COLUMNS / 2]; } Sums;

// wgmma takes a quarter of a k-block from each side. A split k-block has two quarters for each plane.
#define MULTIPLY_KBLOCK(high, mixed, a, b) \
    UNROLL for (int quarter = 0; quarter < 4 / PLANES; quarter++) { \
        if (SPLIT) wgmma(mixed, a, quarter, b, quarter + 2); \
        wgmma(high, a, quarter, b, quarter); \
        if (SPLIT) wgmma(mixed, a, quarter + 2, b, quarter); \
    }

#if HOPPER
#include "tma_pipeline.cl"
#include "wgmma.cl"
#else
typedef struct { uint warp, turns; } Pipeline;
#define OPEN_PIPELINE(name) Pipeline name = {get_local_id(0) / 32, 0}
INLINE void start_producing(Pipeline *pipeline, global const void *map) {}
INLINE void produce_tile(Pipeline *pipeline, Tile tile, float cached_share) {}
INLINE void skip_kblocks(Pipeline *pipeline, int kblocks) {}

// Each warp takes 16 rows, and its lanes have four sums for every eight columns.
static __attribute__((noinline)) void wgmma(float *sums, global const ushort *a, int a_quarter,
                                                   global const ushort *b, int b_quarter) {
    int item = get_local_id(0) % CONSUMER_ITEMS;
    for (int i = 0; i < COLUMNS; i++) {
        int row = item / 32 * 16 + item % 32 / 4 + (i & 4) * 2, column = i / 8 * 8 + item % 4 * 2 + i / 2 % 2;
        float8 x = LOAD(OPERAND, 8, a + row * 64 + ((2 * a_quarter + i % 2) ^ row % 8) * 8);
        x *= LOAD(OPERAND, 8, b + column * 64 + ((2 * b_quarter + i % 2) ^ column % 8) * 8);
        sums[i / 2] += dot(x.lo + x.hi, (float4)1.0f);
    }
}

INLINE void multiply_kblocks(Pipeline *pipeline, Tile tile, int first, int end, float *high, float *mixed) {
    for (int kblock = first; kblock < end; kblock++)
        MULTIPLY_KBLOCK(high, mixed, tile.rows + kblock * ROWS_SIZE, tile.weights + kblock * WEIGHTS_SIZE);
}
#endif

#if STATIONARY_WARPGROUPS
#include "stationary.cl"
#else
INLINE void yield_producer_registers(void) {}
INLINE void yield_consumer_registers(void) {}
INLINE void run_stationary(Pipeline *pipeline, int turns) {}
#endif

// The consumers call this for each turn of that many k-blocks.
INLINE bool is_own_turn(Pipeline *pipeline, int kblocks) {
    bool own = CONSUMERS == 1 || pipeline->turns % CONSUMERS == CONSUMER(pipeline);
    if (!own) skip_kblocks(pipeline, kblocks);
    return own;
}

// The tensor cores round towards zero, and along a row that bias would show in f32. So they sum only this many
// k-blocks at a time, and ordinary additions join those sums.
#define PROMOTION_INTERVAL 8

// Adds the tile's product to the sums. Only f32 has scales: of the weights, and of the work-item's two rows.
INLINE void add_product(Pipeline *pipeline, Tile tile, Sums *sums, float scale, float2 row_scales) {
#if SPLIT
#define FOR_SUMS UNROLL for (int i = 0; i < COLUMNS / 2; i++)
#define UNSCALED(values) (values[i] * scale * (i & 2 ? row_scales.y : row_scales.x))
    float high[COLUMNS / 2], mixed[COLUMNS / 2] = {0};
    _Pragma("nounroll") for (int first = 0; first < tile.kblocks; first += PROMOTION_INTERVAL) {
        FOR_SUMS high[i] = 0.0f;
        multiply_kblocks(pipeline, tile, first, min(first + PROMOTION_INTERVAL, tile.kblocks), high, mixed);
        FOR_SUMS sums->values[i] += UNSCALED(high);
    }
    FOR_SUMS sums->values[i] = join_planes(sums->values[i], UNSCALED(mixed));
#elif STATIONARY_WARPGROUPS
    receive_sums(pipeline, sums->values);
#else
    multiply_kblocks(pipeline, tile, 0, tile.kblocks, sums->values, 0);
#endif
}

// Without its weights. A map holds the rows by time; x holds them by step.
INLINE Tile x_tile_at(const Layer p, global const ushort *workspace, const OperandLayout x, int direction, int step, int row) {
    Tile tile = {workspace + x.values, .kblocks = x.width / KBLOCK, .mapped = MAPPED};
    if (MAPPED) tile.corner = (int3)(row, FUSED ? time_of(p, direction, step, p.steps) : 0, direction & p.feeds - 1);
    else tile.rows += wide_product(row_in(x, direction, step, row), x.width * PLANES);
    return tile;
}

// A work-item has two rows of a tile, and RUNS runs in each.
INLINE int own_row(int which) {
    uint item = (uint)get_local_id(0) % CONSUMER_ITEMS;
    return item / 32 * 16 + item % 32 / 4 + 8 * which;
}

INLINE int own_run(int run) { return (run * 4 + (uint)get_local_id(0) % 4) * RUN; }

INLINE float4 gates_of(const Sums *sums, int which, int run, int cell) {
    const float *at = sums->values + (run * RUN + cell) * 8 + 2 * which;
    return (float4)(at[0], at[1], at[4], at[5]);
}

INLINE void set_gates(Sums *sums, int which, int run, int cell, float4 gates) {
    float *at = sums->values + (run * RUN + cell) * 8 + 2 * which;
    at[0] = gates.x, at[1] = gates.y, at[4] = gates.z, at[5] = gates.w;
}

// `bias` holds a value for each column of the tile.
INLINE Sums start_as(global const float4 *bias) {
    Sums sums;
    FOR_RUNS FOR_RUN set_gates(&sums, which, run, i, bias[own_run(run) + i]);
    return sums;
}

// Of the work-item's rows in the tile that begins at `first_row` of an operand.
INLINE float2 row_scales_of(global ushort *workspace, const OperandLayout layout, uint first_row) {
    global const float *scales = scale_of(workspace, layout, first_row);
    return SPLIT ? (float2)(scales[own_row(0)], scales[own_row(1)]) : 1.0f;
}
