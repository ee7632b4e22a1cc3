// The product of a tile of rows with a tile of weights, both stored as lines.
//
// TEAMS     teams of four warps in a crew; each takes 64 rows of the crew's tile
// CREWS     crews in a group; they take its tiles in turns, so that one multiplies while another stores
// COLUMNS   columns of a tile; column 4 * cell + gate
//
// The weights' columns are packed so that a work-item's sums are runs of RUN whole cells.

#define CREW_ITEMS (128 * TEAMS)
#define CREW(ring) ((ring)->team / TEAMS)
#define FEEDS(ring) (CREW(ring) == CREWS)
#define ITEMS (CREWS * CREW_ITEMS + 32)
#define TILE_ROWS (64 * TEAMS)
#define RUNS (COLUMNS / 16 / RUN)
#define ROWS_SIZE (TILE_ROWS * 64)
#define WEIGHTS_SIZE (COLUMNS * 64)

typedef struct { float planes[PLANES][COLUMNS / 2]; } Sums;  // of the high planes, and of the mixed ones
typedef struct { global const ushort *rows, *weights; int lines; } Tile;

// team_product takes a quarter of a line from each side. A split line has two quarters for each plane.
#define MULTIPLY_LINE(sums, a, b) \
    UNROLL for (int quarter = 0; quarter < 4 / PLANES; quarter++) { \
        if (SPLIT) team_product(sums->planes[SPLIT], a, quarter, b, quarter + 2); \
        team_product(sums->planes[0], a, quarter, b, quarter); \
        if (SPLIT) team_product(sums->planes[SPLIT], a, quarter + 2, b, quarter); \
    }

#if HOPPER
#include "ring.cl"
#else
typedef struct { uint team, tiles; } Ring;
#define OPEN_RING(name) Ring name = {get_local_id(0) / 128, 0}
INLINE void feed_tile(Ring *ring, Tile tile) {}
INLINE bool is_own_turn(Ring *ring, Tile tile) { return ring->tiles++ % CREWS == CREW(ring); }

// Each warp takes 16 rows, and its lanes have four sums for every eight columns.
static __attribute__((noinline)) void team_product(float *sums, global const ushort *a, int a_quarter,
                                                   global const ushort *b, int b_quarter) {
    int item = get_local_id(0) % CREW_ITEMS;
    for (int i = 0; i < COLUMNS; i++) {
        int row = item / 32 * 16 + item % 32 / 4 + (i & 4) * 2, column = i / 8 * 8 + item % 4 * 2 + i / 2 % 2;
        float8 x = LOAD(OPERAND, 8, a + row * 64 + ((2 * a_quarter + i % 2) ^ row % 8) * 8);
        x *= LOAD(OPERAND, 8, b + column * 64 + ((2 * b_quarter + i % 2) ^ column % 8) * 8);
        sums[i / 2] += dot(x.lo + x.hi, (float4)1.0f);
    }
}

INLINE void multiply_tile(Ring *ring, Tile tile, Sums *sums) {
    for (int line = 0; line < tile.lines; line++)
        MULTIPLY_LINE(sums, tile.rows + line * ROWS_SIZE, tile.weights + line * WEIGHTS_SIZE);
}
#endif

// A work-item has two rows of a tile, and RUNS runs in each.
INLINE int own_row(int which) {
    uint item = (uint)get_local_id(0) % CREW_ITEMS;
    return item / 32 * 16 + item % 32 / 4 + 8 * which;
}

INLINE int own_run(int run) { return (run * 4 + (uint)get_local_id(0) % 4) * RUN; }

INLINE float4 own_sums(const Sums *sums, int which, int run, int cell) {
    const float *high = sums->planes[0], *mixed = sums->planes[SPLIT];
    int i = (run * RUN + cell) * 8 + 2 * which;
    return (float4)(join_planes(high[i], mixed[i]), join_planes(high[i + 1], mixed[i + 1]),
                    join_planes(high[i + 4], mixed[i + 4]), join_planes(high[i + 5], mixed[i + 5]));
}
