// A group's product of a tile of rows with a tile of weights, both stored as lines.
//
// TEAMS     teams of four warps; each takes 64 rows
// COLUMNS   columns of a tile; column 4 * cell + gate
// STAGES    lines that local memory holds: the copy engine fills them while the tensor cores work
// KEPT      0, or the weights' lines, which then stay in local memory from tile to tile
//
// The weights' columns are packed so that a work-item's sums are runs of RUN whole cells.

#include "hopper.cl"

#define ITEMS (128 * TEAMS)
#define TILE_ROWS (64 * TEAMS)
#define RUNS (COLUMNS / 16 / RUN)
#define ROWS_SIZE (TILE_ROWS * 64)
#define WEIGHTS_SIZE (COLUMNS * 64)

typedef struct { float planes[PLANES][COLUMNS / 2]; } Sums;
typedef struct { global const ushort *rows, *weights; int lines; } Tile;  // no weights: they are kept
typedef struct { local ushort *rows, *weights; local ulong *arrivals; uint done; } Ring;

#define OPEN_RING(name) \
    local ushort name##_lines[STAGES * ROWS_SIZE + (KEPT ? KEPT : STAGES) * WEIGHTS_SIZE] __attribute__((aligned(1024))); \
    local ulong name##_arrivals[STAGES]; \
    Ring name = {name##_lines, name##_lines + STAGES * ROWS_SIZE, name##_arrivals, 0}; \
    for (int stage = 0; stage < STAGES; stage++) open_arrival(name.arrivals + stage); \
    order_copies(); \
    barrier(CLK_LOCAL_MEM_FENCE)

INLINE local ushort *weights_line(Ring ring, int line) {
    return ring.weights + (KEPT ? line : (ring.done + line) % STAGES) * WEIGHTS_SIZE;
}

INLINE void fetch_line(Ring ring, Tile tile, int line) {
    uint stage = (ring.done + line) % STAGES;
    local ulong *arrival = ring.arrivals + stage;
    bool weights = !KEPT || tile.weights;
    expect_bytes(arrival, 2 * (ROWS_SIZE + weights * WEIGHTS_SIZE));
    start_copy(ring.rows + stage * ROWS_SIZE, tile.rows + line * ROWS_SIZE, 2 * ROWS_SIZE, arrival);
    if (weights) start_copy(weights_line(ring, line), tile.weights + line * WEIGHTS_SIZE, 2 * WEIGHTS_SIZE, arrival);
}

INLINE void fetch_first_lines(Ring ring, Tile tile) {
    for (int line = 0; line < min(STAGES, tile.lines); line++) fetch_line(ring, tile, line);
}

// Follows fetch_first_lines.
INLINE void multiply_tile(Ring *ring, Tile tile, Sums *sums) {
    float *high = sums->planes[0], *mixed = sums->planes[PLANES - 1];
    UNROLL for (int i = 0; i < COLUMNS / 2; i++) high[i] = mixed[i] = 0.0f;
    UNROLL for (int plane = 0; plane < PLANES; plane++) pin_sums(sums->planes[plane]);
    _Pragma("nounroll") for (int line = 0; line < tile.lines; line++) {
        uint stage = (ring->done + line) % STAGES;
        local ushort *a = ring->rows + stage * ROWS_SIZE + (uint)get_local_id(0) / 128 * 64 * 64;
        local ushort *b = weights_line(*ring, line);
        await_bytes(ring->arrivals + stage, (ring->done + line) / STAGES);
        BEGIN_PRODUCTS();
        UNROLL for (int quarter = 0; quarter < 4 / PLANES; quarter++) {
            if (SPLIT) team_product(mixed, a, quarter, b, quarter + 2);
            team_product(high, a, quarter, b, quarter);
            if (SPLIT) team_product(mixed, a, quarter + 2, b, quarter);
        }
        END_PRODUCTS();
        AWAIT_PRODUCTS(1);
        barrier(CLK_LOCAL_MEM_FENCE);  // the line before is now free
        if (line && line - 1 + STAGES < tile.lines) fetch_line(*ring, tile, line - 1 + STAGES);
    }
    AWAIT_PRODUCTS(0);
    UNROLL for (int plane = 0; plane < PLANES; plane++) pin_sums(sums->planes[plane]);
    barrier(CLK_LOCAL_MEM_FENCE);
    ring->done = (ring->done + tile.lines) % (2 * STAGES);
}

// A work-item has two rows of a tile, and RUNS runs in each.
INLINE int own_row(int which) {
    uint item = get_local_id(0);
    return item / 32 * 16 + item % 32 / 4 + 8 * which;
}

INLINE int own_run(int run) { return (run * 4 + (uint)get_local_id(0) % 4) * RUN; }

INLINE float4 own_sums(const Sums *sums, int which, int run, int cell) {
    const float *high = sums->planes[0], *mixed = sums->planes[PLANES - 1];
    int i = (run * RUN + cell) * 8 + 2 * which;
    return (float4)(join_planes(high[i], mixed[i]), join_planes(high[i + 1], mixed[i + 1]),
                    join_planes(high[i + 4], mixed[i + 4]), join_planes(high[i + 5], mixed[i + 5]));
}
