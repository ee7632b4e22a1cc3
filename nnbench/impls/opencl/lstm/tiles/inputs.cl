// W x + b for all steps, as [direction][step][row][cell][gate] in the problem's type.

#define RUN (SIZE(T) == 4 ? 1 : 2)  // 16 bytes
#define PRODUCERS 4
#define FUSED 0
#define HELD_KBLOCKS 0
#define KEPT 0
#define ALL_KEPT 0
#include "../layer.cl"
#include "../instructions.cl"
#include "../preparing.cl"
#include "tiles.cl"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void multiply_inputs(const Layer p, global ushort *workspace, const OperandLayout x, global const ushort *w, float w_scale,
                     global const float4 *restrict gate_bias, global STORED(T) *restrict from_input, uint height) {
    OPEN_PIPELINE(pipeline);
    if (IS_PRODUCER(&pipeline)) start_producing(&pipeline, workspace + x.values);
    uint row_tiles = x.direction_rows / TILE_ROWS, column_tiles = p.pitch / (COLUMNS / 4), kblocks = x.width / KBLOCK;
    uint rows = p.steps * p.rows, tiles = row_tiles * column_tiles;
    for (uint index = get_group_id(0); index < p.directions * tiles; index += get_num_groups(0), pipeline.turns++) {
        // Groups go through strips of `height` tiles, column by column. Neighbours then share what they load.
        uint direction = index >= tiles, top = (index - direction * tiles) / (height * column_tiles) * height;
        uint within = index - direction * tiles - top * column_tiles, tall = min(height, row_tiles - top);
        uint row_tile = top + within % tall, column = within / tall;
        uint x_tile = direction * row_tiles + row_tile, w_tile = direction * column_tiles + column;
        Tile tile = x_tile_at(p, workspace, x, direction, 0, row_tile * TILE_ROWS);
        tile.weights = w + wide_product(w_tile, kblocks * WEIGHTS_SIZE);
        if (IS_PRODUCER(&pipeline)) produce_tile(&pipeline, tile, 1.0f);
        if (IS_PRODUCER(&pipeline) || !is_own_turn(&pipeline, kblocks)) continue;

        Sums sums = start_as(gate_bias + w_tile * (COLUMNS / 4));
        add_product(&pipeline, tile, &sums, w_scale, row_scales_of(workspace, x, x_tile * TILE_ROWS));
        FOR_RUNS {
            uint row = row_tile * TILE_ROWS + own_row(which), cell = column * (COLUMNS / 4) + own_run(0);
            uint time = row / p.rows, step = MAPPED ? time_of(p, direction, time, p.steps) : time;
            ulong place = wide_product(direction * rows + row + (step - time) * p.rows, p.pitch) + cell;
            global STORED(T) *to = from_input + 4 * place + 16 * RUN * run;
            float8 gates = (float8)(gates_of(&sums, which, run, 0), gates_of(&sums, which, run, RUN - 1));
#if SPLIT
            uint4 bits = as_uint4(gates.lo);
#else
            uint4 bits = as_uint4(NARROW(T, 8, gates));
#endif
            if (row < rows) store_relaxed_16_bytes(bits, to);
        }
    }
}
