// W x + b for all steps, as [direction][time][row][cell][gate] in the problem's type.

#define RUN (SIZE(T) == 4 ? 1 : 2)  // 16 bytes
#define KEPT 0
#define ALL_KEPT 0
#include "layer.cl"
#include "hopper.cl"
#include "tiles.cl"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void multiply_inputs(const Layer p, global const ushort *x, global const float *x_scales, uint row_tiles, int lines,
                     global const ushort *w, float w_scale, uint column_tiles, global const float4 *restrict bias,
                     global STORED(T) *restrict from_input) {
    OPEN_RING(ring);
    uint rows = p.steps * p.rows, tiles = row_tiles * column_tiles;
    // Groups that run together go through the smaller operand, which then stays in the cache.
    bool down = row_tiles * TILE_ROWS < column_tiles * COLUMNS;
    for (uint index = get_group_id(0); index < p.directions * tiles; index += get_num_groups(0)) {
        uint direction = index >= tiles, within = index - direction * tiles, side = down ? row_tiles : column_tiles;
        uint row_tile = down ? within % side : within / side, column = down ? within / side : within % side;
        uint x_tile = (direction & p.feeds - 1) * row_tiles + row_tile, w_tile = direction * column_tiles + column;
        Tile tile = {x + times(x_tile, lines * ROWS_SIZE), w + times(w_tile, lines * WEIGHTS_SIZE), lines};
        if (FEEDS(&ring)) feed_tile(&ring, tile);
        if (FEEDS(&ring) || !is_own_turn(&ring, tile)) continue;

        global const float4 *own_bias = bias + w_tile * (COLUMNS / 4) + own_run(0);
        float scales[2];
        UNROLL for (int which = 0; which < 2; which++)
            scales[which] = SPLIT ? x_scales[x_tile * TILE_ROWS + own_row(which)] : 1.0f;
        Sums sums = {0};
        // Where nothing is scaled, the sums can start as the bias.
        UNROLL for (int i = 0; i < COLUMNS / 2 * !SPLIT; i++) {
            int run = i / 8 / RUN, cell = i / 8 % RUN, gate = i / 4 % 2 * 2 + i % 2;
            sums.planes[0][i] = ((global const float *)(own_bias + 4 * RUN * run + cell))[gate];
        }
        multiply_tile(&ring, tile, &sums);

        UNROLL for (int which = 0; which < 2; which++) {
            uint row = row_tile * TILE_ROWS + own_row(which), cell = column * (COLUMNS / 4) + own_run(0);
            if (row >= rows) continue;
            uint4 results[RUNS];
            UNROLL for (int run = 0; run < RUNS; run++) {
                float4 first = own_sums(&sums, which, run, 0);
#if SPLIT
                results[run] = as_uint4(first * w_scale * scales[which] + own_bias[4 * run]);
#else
                results[run] = as_uint4(NARROW(T, 8, (float8)(first, own_sums(&sums, which, run, 1))));
#endif
            }
            global STORED(T) *to = from_input + (times(direction * rows + row, p.pitch) + cell) * 4;
            UNROLL for (int run = 0; run < RUNS; run++) store_16_bytes(results[run], to + 16 * RUN * run);
        }
    }
}
