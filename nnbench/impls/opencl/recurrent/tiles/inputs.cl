// W x + b for all steps, as [direction][step][row][cell][gate] in the problem's type. It is one large product, so it
// runs near the peak rate, and takes half of the work out of the recurrence.
//
// RESULT  another type for the sums. The backward pass has its large products made here too, in f32.

#ifndef RESULT
#define RESULT T
#endif
#define RUN (SIZE(RESULT) == 4 ? 1 : 2)  // 16 bytes
#define PRODUCERS 4
#define FUSED 0
#define HELD_KBLOCKS 0
#define KEPT 0
#define ALL_KEPT 0
#include "../layer.cl"
#include "../instructions.cl"
#include "../preparing.cl"
#include "tiles.cl"

typedef struct { uint direction, row_tile, column_tile; } Position;

// Groups go through strips of `height` tiles, column by column. Neighbours then share what they load.
INLINE Position position_of(uint index, uint row_tiles, uint column_tiles, uint height) {
    Position position;
    position.direction = index >= row_tiles * column_tiles;
    index -= position.direction * row_tiles * column_tiles;
    uint top = index / (height * column_tiles) * height;
    uint in_strip = index - top * column_tiles;
    uint strip_height = min(height, row_tiles - top);
    position.row_tile = top + in_strip % strip_height;
    position.column_tile = in_strip / strip_height;
    return position;
}

INLINE void store_sums(const Layer p, Position position, const Sums *sums, global STORED(RESULT) *from_input) {
    uint rows = p.steps * p.rows;
    FOR_RUNS {
        uint row = position.row_tile * TILE_ROWS + own_row(which);
        uint cell = position.column_tile * (COLUMNS / 4) + own_run(0);
        uint time = row / p.rows;
        uint step = MAPPED ? time_of(p, position.direction, time, p.steps) : time;
        ulong place = wide_product(position.direction * rows + row + (step - time) * p.rows, p.pitch) + cell;
        global STORED(RESULT) *to = from_input + 4 * place + 16 * RUN * run;
#if SIZE(RESULT) == 4
        uint4 bits = as_uint4(GATES(*sums, 0));
#else
        uint4 bits = as_uint4(NARROW(T, 8, (float8)(GATES(*sums, 0), GATES(*sums, 1))));
#endif
        if (row >= rows) continue;
        if (PTX) store_relaxed_16_bytes(bits, to);  // NVIDIA's compiler may cut an ordinary store in two
        else *(global uint4 *)to = bits;
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void multiply_inputs(const Layer p, global ushort *workspace, const OperandLayout x, global const ushort *w,
                     float w_scale, global const float4 *restrict gate_bias, global STORED(RESULT) *restrict from_input,
                     uint height AND_TAPE_ARGUMENTS) {
    OPEN_PIPELINE(pipeline);
#if TMA
    if (IS_PRODUCER(&pipeline)) start_producing(&pipeline, workspace + x.values);
#endif
    uint row_tiles = x.direction_rows / TILE_ROWS;
    uint column_tiles = p.pitch / (COLUMNS / 4);
    uint tiles = p.directions * row_tiles * column_tiles;
    for (uint index = get_group_id(0); index < tiles; index += get_num_groups(0)) {
        Position position = position_of(index, row_tiles, column_tiles, height);
        uint w_tile = position.direction * column_tiles + position.column_tile;
        uint first_row = position.row_tile * TILE_ROWS;
        Tile tile = x_tile_at(p, workspace, x, position.direction, 0, first_row);
        tile.weights = w + wide_product(w_tile, tile.kblocks * WEIGHTS_SIZE);
#if TMA
        if (IS_PRODUCER(&pipeline)) produce_tile(&pipeline, tile, 1.0f);
        bool multiplies = !IS_PRODUCER(&pipeline) && is_own_turn(&pipeline, tile.kblocks);
        pipeline.turns++;
        if (!multiplies) continue;
#endif
        Sums sums = start_as(gate_bias + w_tile * (COLUMNS / 4));
        RowScales row_scales = row_scales_of(workspace, x, row_in(x, position.direction, 0, first_row));
        add_product(&pipeline, tile, &sums, SCALE_OF_W(w_scale), row_scales);
        store_sums(p, position, &sums, from_input);
    }
}
