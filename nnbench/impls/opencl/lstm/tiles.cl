// The product of a tile of rows with a tile of weights, both stored as lines.
//
// TEAMS     teams of four warps in a crew; each takes 64 rows of the crew's tile
// CREWS     crews in a group; they take turns, so that one multiplies while another stores
// COLUMNS   columns of a tile; column 4 * cell + gate
// MAPPED    x is read from src through the map of source_map.cl, and not staged
//
// The weights' columns are packed so that a work-item's sums are runs of RUN whole cells.

#define TEAM_ITEMS 128
#define CREW_ITEMS (TEAM_ITEMS * TEAMS)
#define CREW(ring) ((ring)->warp / (4 * TEAMS))
#define FEEDS(ring) (CREW(ring) == CREWS)  // the team after the crews
#define HOLDERS (HOPPER && HELD_LINES ? 2 : 0)  // teams after that one
#define ITEMS (CREWS * CREW_ITEMS + (HELD_LINES ? 3 : 1) * TEAM_ITEMS)
#define TILE_ROWS (64 * TEAMS)
#define RUNS (COLUMNS / 16 / RUN)
#define ROWS_SIZE (TILE_ROWS * 64)
#define WEIGHTS_SIZE (COLUMNS * 64)
#define FOR_RUNS UNROLL for (int which = 0; which < 2; which++) UNROLL for (int run = 0; run < RUNS; run++)
#define FOR_RUN UNROLL for (int i = 0; i < RUN; i++)

// The numbers of the barriers. There are two of the first kind and of the last.
enum { CREW_DONE = 1, ROWS_READY = 3, WEIGHTS_TAKEN, PASSAGE_FULL, PASSAGE_FREE };

// `first_line` counts among the weights that a group may keep. If `mapped`, the `rows` are a tensor map, and the tile
// begins at the row, time and direction in `corner`.
typedef struct { global const ushort *rows, *weights; int lines, first_line; bool mapped; int3 corner; } Tile;
typedef struct { float values[COLUMNS / 2]; } Sums;

// team_product takes a quarter of a line from each side. A split line has two quarters for each plane.
#define MULTIPLY_LINE(high, mixed, a, b) \
    UNROLL for (int quarter = 0; quarter < 4 / PLANES; quarter++) { \
        if (SPLIT) team_product(mixed, a, quarter, b, quarter + 2); \
        team_product(high, a, quarter, b, quarter); \
        if (SPLIT) team_product(mixed, a, quarter + 2, b, quarter); \
    }

#if HOPPER
#include "ring.cl"
#include "products.cl"
#else
typedef struct { uint warp, turns; } Ring;
#define OPEN_RING(name) Ring name = {get_local_id(0) / 32, 0}
INLINE void start_feeding(Ring *ring, global const void *map) {}
INLINE void feed_tile(Ring *ring, Tile tile, float cached_share) {}
INLINE void pass_over(Ring *ring, int lines) {}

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

INLINE void multiply_lines(Ring *ring, Tile tile, int first, int end, float *high, float *mixed) {
    for (int line = first; line < end; line++)
        MULTIPLY_LINE(high, mixed, tile.rows + line * ROWS_SIZE, tile.weights + line * WEIGHTS_SIZE);
}
#endif

#if HOLDERS
#include "holders.cl"
#else
INLINE void yield_feeders_registers(void) {}
INLINE void yield_crews_registers(void) {}
INLINE void hold_and_multiply(Ring *ring, int turns) {}
#endif

// The crews call this for each turn of that many lines.
INLINE bool is_own_turn(Ring *ring, int lines) {
    bool own = CREWS == 1 || ring->turns % CREWS == CREW(ring);
    if (!own) pass_over(ring, lines);
    return own;
}

// The tensor cores round towards zero, and along a row that bias would show in f32. So they sum only this many
// lines at a time, and ordinary additions join those sums.
#define STRETCH 8

// Adds the tile's product to the sums. Only f32 has scales: of the weights, and of the work-item's two rows.
INLINE void add_product(Ring *ring, Tile tile, Sums *sums, float scale, float2 row_scales) {
#if SPLIT
#define FOR_SUMS UNROLL for (int i = 0; i < COLUMNS / 2; i++)
#define UNSCALED(values) (values[i] * scale * (i & 2 ? row_scales.y : row_scales.x))
    float high[COLUMNS / 2], mixed[COLUMNS / 2] = {0};
    _Pragma("nounroll") for (int first = 0; first < tile.lines; first += STRETCH) {
        FOR_SUMS high[i] = 0.0f;
        multiply_lines(ring, tile, first, min(first + STRETCH, tile.lines), high, mixed);
        FOR_SUMS sums->values[i] += UNSCALED(high);
    }
    FOR_SUMS sums->values[i] = join_planes(sums->values[i], UNSCALED(mixed));
#elif HOLDERS
    collect(ring, sums->values);
#else
    multiply_lines(ring, tile, 0, tile.lines, sums->values, 0);
#endif
}

// Without its weights. A map holds the rows by time; x holds them by step.
INLINE Tile x_tile_at(const Layer p, global const ushort *workspace, const Form x, int direction, int step, int row) {
    Tile tile = {workspace + x.values, .lines = x.width / LINE, .mapped = MAPPED};
    if (MAPPED) tile.corner = (int3)(row, FUSED ? time_of(p, direction, step, p.steps) : 0, direction & p.feeds - 1);
    else tile.rows += times(row_in(x, direction, step, row), x.width * PLANES);
    return tile;
}

// A work-item has two rows of a tile, and RUNS runs in each.
INLINE int own_row(int which) {
    uint item = (uint)get_local_id(0) % CREW_ITEMS;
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
INLINE float2 row_scales_of(global ushort *workspace, const Form form, uint first_row) {
    global const float *scales = scale_of(workspace, form, first_row);
    return SPLIT ? (float2)(scales[own_row(0)], scales[own_row(1)]) : 1.0f;
}
