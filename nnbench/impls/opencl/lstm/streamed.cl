// The recurrence for large batches and large layers: a tiled product whose sums go straight into the cell update.
//
// One launch runs all steps. A tile of rows has a counter of the work-items that have finished their columns, and
// the next stage starts on these rows when the count is full. h alternates between two places.

#define RUN 4
#include "recurrence.cl"
#include "tiles.cl"

#define COUNTER_SPACING 32  // a cache line each
#define FOR_RUNS UNROLL for (int which = 0; which < 2; which++) UNROLL for (int run = 0; run < RUNS; run++)
#define FOR_FOUR UNROLL for (int i = 0; i < 4; i++)
#define FOUR(values) (float4)(values[0], values[1], values[2], values[3])

// A work-item's part of a tile.
typedef struct { int direction, step, rows[2], lengths[2], first_cell; } Part;

INLINE void publish(global ushort *values, int width, uint row, int k, float4 value) {
    UNROLL for (int plane = 0; plane < PLANES; plane++)
        ALIGNED(f16, 4, values + place_in_lines(row, k, plane, TILE_ROWS, width)) = PLANE_OF(4, plane, value);
}

INLINE void emit_four(LAYER_ARGUMENTS, Part part, int which, int channel, float4 h) {
    int row = part.rows[which], length = part.lengths[which];
    global STORED(T) *to = output_at(p, dst, part.direction, part.step, row, length, channel);
    if (part.step < length - 1 && p.dst.channel == 1 && channel + 4 <= p.outputs && (size_t)to % sizeof(Four) == 0) {
        if (dst) STORE_ALIGNED(T, 4, h, to);
        return;
    }
    _Pragma("nounroll") for (int i = 0; i < 4; i++, h = h.yzwx)
        emit_output(LAYER, part.direction, part.step, row, length, channel + i, h.x);
}

INLINE void update_cells(RECURRENCE_ARGUMENTS, Ring *ring, Tile tile, Part part, global ushort *out,
                         global uint *counter) {
    int direction = part.direction, step = part.step;
    // What the update needs is on its way during the product.
    Eight inputs[2][RUNS][2];
    float4 c[2][RUNS], new_h[2][RUNS];
    float h_scales[2];
    FOR_RUNS {
        int row = min(part.rows[which], p.rows - 1), cell = part.first_cell + 16 * run;
        global const Four *at = input_gates(p, from_input, direction, step, row, part.lengths[which], cell);
        UNROLL for (int pair = 0; pair < 2; pair++) inputs[which][run][pair] = load_aligned_eight(at + 2 * pair);
        c[which][run] = ALIGNED(f32, 4, cell_state(p, cells, direction, row, cell));
        h_scales[which] = SPLIT && !step ? h0_scales[direction * padded_rows + row] : scales.h;
    }
    Sums sums = {0};
    multiply_tile(ring, tile, &sums);
    Cell updated[2][RUNS][4];
    FOR_RUNS {
        int cell = part.first_cell + 16 * run;
        float hs[4], cs[4] = {c[which][run].x, c[which][run].y, c[which][run].z, c[which][run].w};
        FOR_FOUR {
            float4 sum = own_sums(&sums, which, run, i);
            float8 input = WIDEN_EIGHT(inputs[which][run][i / 2]);
            float4 a = (SPLIT ? sum * scales.r * h_scales[which] : sum) + (i % 2 ? input.hi : input.lo);
            Cell new = updated[which][run][i] = advance(p, peep, direction, cell + i, a, cs[i]);
            hs[i] = cell + i < p.cells ? new.h : 0.0f;
            cs[i] = new.c;
        }
        c[which][run] = FOUR(cs), new_h[which][run] = FOUR(hs);
        uint row = direction * padded_rows + part.rows[which];
        publish(out, PROJECTS ? p.pitch : h_width, row, cell, FOUR(hs) * CELL_OUTPUT_SCALE);
    }
    count_in(counter, CREW(ring), CREW_ITEMS);
    FOR_RUNS {  // nobody waits for these
        int row = part.rows[which], cell = part.first_cell + 16 * run;
        if (step < part.lengths[which]) ALIGNED(f32, 4, cell_state(p, cells, direction, row, cell)) = c[which][run];
        if (!PROJECTS) emit_four(LAYER, part, which, cell, new_h[which][run]);
        if (step != part.lengths[which] - 1) continue;
        FOR_FOUR {
            Cell last = updated[which][run][i];
            emit_cell(LAYER, direction, row, cell + i, last.i, last.f, last.o, last.c);
        }
    }
}

INLINE void project_outputs(RECURRENCE_ARGUMENTS, Ring *ring, Tile tile, Part part, global ushort *out,
                            global uint *counter) {
    Sums sums = {0};
    multiply_tile(ring, tile, &sums);
    float4 new_h[2][RUNS][RUN];
    FOR_RUNS UNROLL for (int cell = 0; cell < RUN; cell++) {
        int channel = 4 * (part.first_cell + 16 * run + cell);
        float4 sum = own_sums(&sums, which, run, cell);
        float values[4] = {sum.x, sum.y, sum.z, sum.w};
        FOR_FOUR values[i] = project(p, proj_bias + part.direction * h_width, scales, channel + i, values[i]);
        new_h[which][run][cell] = FOUR(values);
        publish(out, h_width, part.direction * padded_rows + part.rows[which], channel, FOUR(values) * scales.to_h);
    }
    count_in(counter, CREW(ring), CREW_ITEMS);
    FOR_RUNS UNROLL for (int cell = 0; cell < RUN; cell++)
        emit_four(LAYER, part, which, 4 * (part.first_cell + 16 * run + cell), new_h[which][run][cell]);
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS, global uint *counters) {
    OPEN_RING(ring);
    uint row_tiles = padded_rows / TILE_ROWS, cell_tiles = p.pitch / (COLUMNS / 4);
    uint output_tiles = PROJECTS ? h_width / COLUMNS : 0;
    ulong h_size = times(p.directions * padded_rows, h_width * PLANES);
    global ushort *unprojected = h + 2 * h_size;
    int patience = PATIENCE;
    for (int stage = first; stage < end; stage++) {
        int step = PROJECTS ? stage / 2 : stage;
        bool projecting = PROJECTS && stage % 2;
        global ushort *old_h = h + (step & 1 ? h_size : 0), *new_h = h + (step & 1 ? 0 : h_size);
        uint columns = projecting ? output_tiles : cell_tiles, lines = (uint)(projecting ? p.pitch : h_width) / LINE;
        uint finished = (step * (cell_tiles + output_tiles) + projecting * cell_tiles) * CREW_ITEMS;
        // A group takes CREWS tiles at a time, one below the other. So a cell has the same crew in every step.
        for (uint set = get_group_id(0); set < p.directions * row_tiles / CREWS * columns; set += get_num_groups(0))
            _Pragma("nounroll") for (uint turn = 0; turn < CREWS; turn++) {
                uint column = set % columns, row_tile = set / columns * CREWS + turn, direction = row_tile >= row_tiles;
                Tile tile = {projecting ? unprojected : old_h, projecting ? proj : r, lines};
                tile.rows += times(row_tile, lines * ROWS_SIZE);
                tile.weights += times(direction * columns + column, lines * WEIGHTS_SIZE);
                global uint *counter = counters + row_tile * COUNTER_SPACING;
                if (FEEDS(&ring)) {
                    while ((int)(read_count(counter) - finished) < 0 && keep_waiting(&patience, gave_up)) {}
                    renew(&patience);
                    feed_tile(&ring, tile);
                } else if (is_own_turn(&ring, tile)) {
                    Part part = {direction, step, .first_cell = column * (COLUMNS / 4) + own_run(0)};
                    UNROLL for (int which = 0; which < 2; which++) {
                        part.rows[which] = (row_tile - direction * row_tiles) * TILE_ROWS + own_row(which);
                        part.lengths[which] = length_of(p, lens, part.rows[which]);
                    }
                    if (projecting) project_outputs(RECURRENCE, &ring, tile, part, new_h, counter);
                    else update_cells(RECURRENCE, &ring, tile, part, PROJECTS ? unprojected : new_h, counter);
                }
            }
    }
}
