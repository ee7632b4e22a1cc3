// The recurrence for large batches and large layers: a tiled product whose sums go straight into the cell update.
//
// One launch runs all steps. A tile of rows has a counter of the tiles of columns that are finished, and the next
// stage starts on these rows when the count is full. h alternates between two places.

#define RUN 4
#include "tiles.cl"
#include "recurrence.cl"

#define COUNTER_SPACING 32  // a cache line each

INLINE void publish(global ushort *values, int width, long row, int k, float4 value) {
    UNROLL for (int plane = 0; plane < PLANES; plane++)
        ALIGNED(f16, 4, values + place_in_lines(row, k, plane, TILE_ROWS, width)) = PLANE_OF(4, plane, value);
}

INLINE void await_count(global uint *counter, uint count, int *patience, global int *gave_up) {
    if (!get_local_id(0)) {
        while (read_count(counter) < count && keep_waiting(patience, gave_up)) {}
        if (*patience) *patience = PATIENCE;
        order_copies();
    }
#if !HOPPER  // there the one who waited also starts the copies
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
}

INLINE void announce(global uint *counter) {
    order_copies();
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (!get_local_id(0)) count_up(counter);
}

#define FOR_RUNS UNROLL for (int which = 0; which < 2; which++) UNROLL for (int run = 0; run < RUNS; run++)
#define FOUR(values) (float4)(values[0], values[1], values[2], values[3])

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS, global uint *counters) {
    OPEN_RING(ring);
    uint row_tiles = padded_rows / TILE_ROWS, cell_tiles = p.pitch / (COLUMNS / 4);
    uint output_tiles = PROJECTS ? h_width / COLUMNS : 0;
    long h_size = (long)p.directions * padded_rows * h_width * PLANES;
    global ushort *unprojected = h + 2 * h_size;
    float to_operand = 1.0f / (PROJECTS ? scales.unprojected : scales.h), to_h = 1.0f / scales.h;
    int patience = PATIENCE;
    for (int stage = first; stage < end; stage++) {
        int step = PROJECTS ? stage / 2 : stage;
        bool projecting = PROJECTS && stage % 2;
        global ushort *old_h = h + step % 2 * h_size, *new_h = h + (step + 1) % 2 * h_size;
        uint column_tiles = projecting ? output_tiles : cell_tiles;
        for (uint index = get_group_id(0); index < p.directions * row_tiles * column_tiles; index += get_num_groups(0)) {
            uint column = index % column_tiles, row_tile = index / column_tiles, direction = row_tile >= row_tiles;
            int lines = (projecting ? p.pitch : h_width) / LINE, first_row = (row_tile - direction * row_tiles) * TILE_ROWS;
            global const ushort *weights = (projecting ? proj : r) + (long)(direction * column_tiles + column) * lines * WEIGHTS_SIZE;
            Tile tile = {(projecting ? unprojected : old_h) + (long)row_tile * lines * ROWS_SIZE, KEPT && stage > first ? 0 : weights, lines};
            global uint *counter = counters + row_tile * COUNTER_SPACING;
            await_count(counter, step * (cell_tiles + output_tiles) + projecting * cell_tiles, &patience, gave_up);
            fetch_first_lines(ring, tile);

            // What the update needs is on its way during the product.
            int lengths[2] = {length_of(p, lens, first_row + own_row(0)), length_of(p, lens, first_row + own_row(1))};
            Eight inputs[2][RUNS][2];
            float4 old_c[2][RUNS];
            float row_scales[2];
#define ROW (first_row + own_row(which))
#define CELL (column * (COLUMNS / 4) + own_run(run))
#define PADDED_ROW ((long)direction * padded_rows + ROW)
#define CELL_STATE ALIGNED(f32, 4, cells + ((long)direction * p.rows + ROW) * p.pitch + CELL)
            FOR_RUNS {
                bool live = !projecting && step < lengths[which];
                global const STORED(T) *at = input_gates(p, from_input, direction, step, ROW, lengths[which], CELL);
                UNROLL for (int pair = 0; pair < 2; pair++) inputs[which][run][pair] = live ? LOAD_EIGHT(at + 8 * pair) : (Eight)0;
                old_c[which][run] = live ? CELL_STATE : 0.0f;
                row_scales[which] = SPLIT && live && !step ? h0_scales[PADDED_ROW] : scales.h;
            }
            Sums sums;
            multiply_tile(&ring, tile, &sums);

            if (projecting) {
                FOR_RUNS UNROLL for (int i = 0; i < RUN; i++) {
                    int channel = 4 * (CELL + i);
                    float4 sum = own_sums(&sums, which, run, i) * scales.proj * scales.unprojected;
                    float values[4] = {sum.x, sum.y, sum.z, sum.w};
                    UNROLL for (int j = 0; j < 4; j++) {
                        values[j] = channel + j < p.outputs ? project(p, proj_bias, direction * h_width + channel + j, values[j]) : 0.0f;
                        emit_output(LAYER, direction, step, ROW, lengths[which], channel + j, values[j]);
                    }
                    publish(new_h, h_width, PADDED_ROW, channel, FOUR(values) * to_h);
                }
            }
            float new_hs[2][RUNS][RUN], new_cs[2][RUNS][RUN];
            if (!projecting) FOR_RUNS {
                float4 c = old_c[which][run];
                Cell new[RUN];
                UNROLL for (int i = 0; i < RUN; i++) {
                    float4 sum = own_sums(&sums, which, run, i);
                    float8 input = WIDEN_EIGHT(inputs[which][run][i / 2]);
                    float4 a = (SPLIT ? sum * scales.r * row_scales[which] : sum) + (i % 2 ? input.hi : input.lo);
                    new[i] = advance(p, peep, direction, CELL + i, a, i == 0 ? c.x : i == 1 ? c.y : i == 2 ? c.z : c.w);
                    new_hs[which][run][i] = step < lengths[which] && CELL + i < p.cells ? new[i].h : 0.0f;
                    new_cs[which][run][i] = new[i].c;
                }
                float4 value = FOUR(new_hs[which][run]);
                publish(PROJECTS ? unprojected : new_h, PROJECTS ? p.pitch : h_width, PADDED_ROW, CELL, SPLIT ? value * to_operand : value);
                if (step == lengths[which] - 1)
                    UNROLL for (int i = 0; i < RUN; i++)
                        emit_cell(LAYER, direction, ROW, CELL + i, new[i].i, new[i].f, new[i].o, new[i].c);
            }
            announce(counter);
            // Nobody waits for the rest.
            if (!projecting) FOR_RUNS {
                if (step < lengths[which]) CELL_STATE = FOUR(new_cs[which][run]);
                UNROLL for (int i = 0; i < RUN * !PROJECTS; i++)
                    emit_output(LAYER, direction, step, ROW, lengths[which], CELL + i, new_hs[which][run][i]);
            }
        }
    }
}
