// The product of a tile of rows with a tile of weights, both stored as k-blocks.
//
// TILE_ROWS, COLUMNS   the tile; column 4 * cell + gate
// OWN_ROWS, OWN_CELLS  a work-item's sums: all four gates of that many cells, in that many rows
// RUN                  of its cells lie side by side, since the weights' columns are packed so
// TMA                  Hopper's form, in which producer warps load and consumer warpgroups multiply
// MAPPED               x is read from src through the map of tensor_map.cl, and not prepared
//
// A warp has 8 lanes down and 4 across, as the tensor cores lay out their sums. Under FMA a warp is just 32
// work-items with neighbouring ids, and nothing depends on their running together.
//
// The mainloop comes from tma_pipeline.cl and wgmma.cl, or from pipeline.cl and mma.cl or fma.cl. They define:
//
// OPEN_PIPELINE     declares the local memory, and a Pipeline that tells a work-item's place in it
// multiply_kblocks  adds the product of some of a tile's k-blocks to the work-item's sums

#define WARPS_ACROSS (COLUMNS / 16 / OWN_CELLS)
#define TILE_ITEMS (32 * WARPS_ACROSS * TILE_ROWS / 8 / OWN_ROWS)  // that share one tile
#define RUNS (OWN_CELLS / RUN)
#define SUM_COUNT (4 * OWN_ROWS * OWN_CELLS)
// Of one k-block in global memory, in ushorts.
#define ROWS_SIZE (TILE_ROWS * 64)
#define WEIGHTS_SIZE (COLUMNS * (FMA ? 16 * SIZE(T) : 64))
#define FOR_OWN_ROWS UNROLL for (int which = 0; which < OWN_ROWS; which++)
#define FOR_RUNS FOR_OWN_ROWS UNROLL for (int run = 0; run < RUNS; run++)
#define FOR_RUN UNROLL for (int i = 0; i < RUN; i++)

typedef struct {
    global const ushort *rows, *weights;
    int kblocks;
    int first_kblock;  // among the weights that a group may keep
    bool mapped;  // `rows` is a tensor map, and the tile begins at the row, time and direction in `corner`
    int3 corner;
} Tile;

typedef struct { float values[SUM_COUNT]; } Sums;
typedef struct { float of[OWN_ROWS]; } RowScales;

INLINE uint warp_in_tile(void) { return (uint)get_local_id(0) % TILE_ITEMS / 32; }

// Under FMA the lanes go in squares of two by two. Each then shares both operands with a neighbour, which halves the
// time that NVIDIA's local memory takes for a load of 16 bytes.
INLINE uint lane_down(void) {
    uint lane = (uint)get_local_id(0) % 32;
    return FMA ? lane / 8 * 2 + lane / 2 % 2 : lane / 4;
}

INLINE uint lane_across(void) {
    uint lane = (uint)get_local_id(0) % 32;
    return FMA ? lane / 4 % 2 * 2 + lane % 2 : lane % 4;
}

INLINE uint warp_first_row(void) { return warp_in_tile() / WARPS_ACROSS * 8 * OWN_ROWS; }

INLINE uint warp_first_cell(void) { return warp_in_tile() % WARPS_ACROSS * 4 * OWN_CELLS; }

INLINE int own_row(int which) { return warp_first_row() + lane_down() + 8 * which; }

// The first cell of one of the work-item's runs.
INLINE int own_run(int run) { return warp_first_cell() + (run * 4 + lane_across()) * RUN; }

// Where a gate lies among the work-item's sums. An MMA gives two gates of one cell in two rows.
INLINE int sum_index(int which, int cell, int gate) {
    if (FMA) return (which * OWN_CELLS + cell) * 4 + gate;
    return (which / 2 * OWN_CELLS + cell) * 8 + gate / 2 * 4 + which % 2 * 2 + gate % 2;
}

INLINE float4 load_gates(const float *sums, int which, int cell) {
    return (float4)(sums[sum_index(which, cell, 0)], sums[sum_index(which, cell, 1)],
                    sums[sum_index(which, cell, 2)], sums[sum_index(which, cell, 3)]);
}

INLINE void store_gates(float4 gates, float *sums, int which, int cell) {
    sums[sum_index(which, cell, 0)] = gates.x;
    sums[sum_index(which, cell, 1)] = gates.y;
    sums[sum_index(which, cell, 2)] = gates.z;
    sums[sum_index(which, cell, 3)] = gates.w;
}

// Of cell `i` of the run, within FOR_RUNS.
#define GATES(sums, i) load_gates((sums).values, which, run * RUN + (i))
#define SET_GATES(sums, i, gates) store_gates(gates, (sums).values, which, run * RUN + (i))

#if TMA
#include "tma_pipeline.cl"
#include "wgmma.cl"
#if HELD_KBLOCKS
#include "stationary.cl"
#endif
#else
#if FMA
#include "fma.cl"
#else
#include "mma.cl"
#endif
#include "pipeline.cl"
#endif

// The tensor cores round towards zero, and along a row that bias would show in f32. So they sum only this many
// k-blocks at a time, and ordinary additions join those sums.
#define PROMOTION_INTERVAL 8

// Adds the tile's product to the sums. The scales are of the weights and of the work-item's rows.
INLINE void add_product(Pipeline *pipeline, Tile tile, Sums *sums, float scale, RowScales row_scales) {
#if SPLIT
#define FOR_SUMS UNROLL for (int i = 0; i < SUM_COUNT; i++)
#define UNSCALED(values) (values[i] * scale * row_scales.of[i / (8 * OWN_CELLS) * 2 + i / 2 % 2])
    float high[SUM_COUNT];
    float mixed[SUM_COUNT] = {0};
    NO_UNROLL for (int first = 0; first < tile.kblocks; first += PROMOTION_INTERVAL) {
        FOR_SUMS high[i] = 0.0f;
        multiply_kblocks(pipeline, tile, first, min(first + PROMOTION_INTERVAL, tile.kblocks), high, mixed);
        FOR_SUMS sums->values[i] += UNSCALED(high);
    }
    FOR_SUMS sums->values[i] = join_planes(sums->values[i], UNSCALED(mixed));
#elif TMA && HELD_KBLOCKS
    receive_sums(pipeline, sums->values);
#else
    multiply_kblocks(pipeline, tile, 0, tile.kblocks, sums->values, 0);
#endif
}

// A tile of x, without its weights. A map holds the rows by time, and a prepared x holds them by step.
INLINE Tile x_tile_at(const Layer p, global const ushort *workspace, const OperandLayout x, int direction, int step,
                      int row) {
    Tile tile = {workspace + x.values, .kblocks = x.width / KBLOCK, .mapped = MAPPED};
    if (MAPPED) tile.corner = (int3)(row, FUSED ? time_of(p, direction, step, p.steps) : 0, direction & p.feeds - 1);
    else tile.rows += wide_product(row_in(x, direction, step, row), x.width * VALUE_SIZE);
    return tile;
}

// `bias` holds a value for each column of the tile.
INLINE Sums start_as(global const float4 *bias) {
    Sums sums;
    FOR_RUNS FOR_RUN SET_GATES(sums, i, bias[own_run(run) + i]);
    return sums;
}

INLINE RowScales same_scales(float scale) {
    RowScales scales;
    FOR_OWN_ROWS scales.of[which] = scale;
    return scales;
}

// Of the work-item's rows in the tile that begins at `first_row` of an operand.
INLINE RowScales row_scales_of(global ushort *workspace, const OperandLayout layout, uint first_row) {
    RowScales scales = same_scales(1.0f);
    if (SPLIT) FOR_OWN_ROWS scales.of[which] = scale_of(workspace, layout, first_row)[own_row(which)];
    return scales;
}
