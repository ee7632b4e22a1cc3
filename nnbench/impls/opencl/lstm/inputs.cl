// W x + b for all steps, as [direction][time][row][cell][gate] in the problem's type.

#define RUN (SIZE(T) == 4 ? 1 : 2)  // 16 bytes
#define KEPT 0
#include "layer.cl"
#include "tiles.cl"

typedef struct { int direction, row, column; } Corner;

// Groups that run together go through the smaller operand, which then stays in the cache.
INLINE Corner corner_of(uint index, uint row_tiles, uint column_tiles) {
    uint tiles = row_tiles * column_tiles, direction = index / tiles, within = index % tiles;
    if (row_tiles * TILE_ROWS < column_tiles * COLUMNS) return (Corner){direction, within % row_tiles, within / row_tiles};
    return (Corner){direction, within / column_tiles, within % column_tiles};
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void multiply_inputs(const Layer p, global const ushort *x, global const float *x_scales, int row_tiles, int lines,
                     global const ushort *w, float w_scale, int column_tiles, global const float4 *restrict bias,
                     global STORED(T) *restrict from_input) {
    OPEN_RING(ring);
    int rows = p.steps * p.rows, count = p.directions * row_tiles * column_tiles;
#define X_TILE(at) ((at.direction & p.feeds - 1) * row_tiles + at.row)
#define TILE_AT(at) (Tile){x + (long)X_TILE(at) * lines * ROWS_SIZE, \
                           w + (long)(at.direction * column_tiles + at.column) * lines * WEIGHTS_SIZE, lines}
    Corner next = corner_of(get_group_id(0), row_tiles, column_tiles);
    fetch_first_lines(ring, TILE_AT(next));
    for (int index = get_group_id(0); index < count;) {
        Corner at = next;
        Sums sums;
        multiply_tile(&ring, TILE_AT(at), &sums);
        index += get_num_groups(0);
        next = corner_of(index, row_tiles, column_tiles);
        if (index < count) fetch_first_lines(ring, TILE_AT(next));  // they arrive while this tile is stored

        float scales[2];
        UNROLL for (int which = 0; which < 2; which++)
            scales[which] = SPLIT ? x_scales[(long)X_TILE(at) * TILE_ROWS + own_row(which)] : 1.0f;
        UNROLL for (int run = 0; run < RUNS; run++) {
            int cell = at.column * (COLUMNS / 4) + own_run(run);
            global const float4 *b = bias + (at.direction * column_tiles + at.column) * (COLUMNS / 4) + own_run(run);
            float4 first_bias = b[0], last_bias = b[RUN - 1];
            UNROLL for (int which = 0; which < 2; which++) {
                int row = at.row * TILE_ROWS + own_row(which);
                global STORED(T) *to = from_input + (((long)at.direction * rows + row) * p.pitch + cell) * 4;
                float4 first = own_sums(&sums, which, run, 0), last = own_sums(&sums, which, run, RUN - 1);
                if (row >= rows || cell >= p.pitch) continue;
#if SPLIT
                STORE_16_BYTES(first * w_scale * scales[which] + first_bias, to);
#else
                STORE_16_BYTES(NARROW(T, 8, (float8)(first + first_bias, last + last_bias)), to);
#endif
            }
        }
    }
}
