// The recurrence for large batches and large layers: a tiled product whose sums go straight into the cell update.
//
// One launch runs all steps. A tile of rows has a counter of the work-items that have finished their columns, and
// the next stage starts on these rows when the count is full. h alternates between two places.
// If FUSED, a step begins with the product of x. One crew works on that while the other finishes the step before.

#define RUN 4
#include "recurrence.cl"
#include "tiles.cl"

#define COUNTER_SPACING 32  // a cache line each
#define FOUR(values) (float4)(values[0], values[1], values[2], values[3])

// What a crew does in one turn. `tile` multiplies h, or in a projection the cells' outputs.
typedef struct {
    Tile x_tile, tile;
    int direction, step, first_row, column;
    global ushort *out;
    global uint *counter;
} Turn;

INLINE void publish(Turn turn, const Form h, int width, int which, int k, float4 value) {
    uint row = row_in(h, turn.direction, 0, turn.first_row + own_row(which));
    UNROLL for (int plane = 0; plane < PLANES; plane++)
        ALIGNED(f16, 4, turn.out + place_in_lines(row, k, plane, TILE_ROWS, width)) = PLANE_OF(4, plane, value);
}

INLINE void emit_four(LAYER_ARGUMENTS, Turn turn, int row, int length, int channel, float4 h) {
    global STORED(T) *to = output_at(p, dst, turn.direction, turn.step, row, length, channel);
    if (turn.step < length - 1 && p.dst.channel == 1 && channel + 4 <= p.outputs && (size_t)to % sizeof(Four) == 0) {
        if (dst) STORE_ALIGNED(T, 4, h, to);
        return;
    }
    _Pragma("nounroll") for (int i = 0; i < 4; i++, h = h.yzwx)
        emit_output(LAYER, turn.direction, turn.step, row, length, channel + i, h.x);
}

#define OWN_ROW (turn.first_row + own_row(which))
#define OWN_CELL (turn.column * (COLUMNS / 4) + own_run(run))
#define OWN_STATE ALIGNED(f32, 4, cell_state(p, cells, turn.direction, min(OWN_ROW, p.rows - 1), OWN_CELL))

// W x + b.
INLINE Sums input_sums(RECURRENCE_ARGUMENTS, Ring *ring, Turn turn) {
#if FUSED
    Sums sums = start_as(gate_bias + turn.direction * p.pitch + turn.column * (COLUMNS / 4));
    float2 row_scales = row_scales_of(workspace, x, row_in(x, turn.direction, turn.step, turn.first_row));
    add_product(ring, turn.x_tile, &sums, scales.w, row_scales);
#else
    Sums sums;
    FOR_RUNS UNROLL for (int i = 0; i < RUN; i += 2) {
        ulong at = place_of_input(p, turn.direction, turn.step, min(OWN_ROW, p.rows - 1), OWN_CELL);
        float8 two_cells = WIDEN_EIGHT(load_aligned_eight(from_input + at + i));
        set_gates(&sums, which, run, i, two_cells.lo);
        set_gates(&sums, which, run, i + 1, two_cells.hi);
    }
#endif
    return sums;
}

INLINE void update_cells(RECURRENCE_ARGUMENTS, Ring *ring, Turn turn) {
    int direction = turn.direction, step = turn.step, lengths[2];
    float4 c[2][RUNS], new_h[2][RUNS];
    UNROLL for (int which = 0; which < 2; which++) lengths[which] = length_of(p, lens, OWN_ROW);
    if (CREWS == 1) FOR_RUNS c[which][run] = OWN_STATE;
    Sums sums = input_sums(RECURRENCE, ring, turn);
    float2 row_scales = step ? scales.h : row_scales_of(workspace, h, row_in(h, direction, 0, turn.first_row));
    add_product(ring, turn.tile, &sums, scales.r, row_scales);
    if (CREWS > 1) FOR_RUNS c[which][run] = OWN_STATE;  // only now, since the other crew may have taken the step before
    FOR_RUNS {
        Cell new[RUN];
        float hs[RUN], cs[RUN] = {c[which][run].x, c[which][run].y, c[which][run].z, c[which][run].w};
        FOR_RUN {
            new[i] = advance(p, peep, direction, OWN_CELL + i, gates_of(&sums, which, run, i), cs[i]);
            hs[i] = OWN_CELL + i < p.cells ? new[i].h : 0.0f;
            cs[i] = new[i].c;
        }
        new_h[which][run] = FOUR(hs);
        publish(turn, h, PROJECTS ? p.pitch : h.width, which, OWN_CELL, FOUR(hs) * CELL_OUTPUT_SCALE);
        if (step < lengths[which]) OWN_STATE = FOUR(cs);
        if (step == lengths[which] - 1)
            FOR_RUN emit_cell(LAYER, direction, OWN_ROW, settled(OWN_CELL) + i, new[i].i, new[i].f, new[i].o, new[i].c);
    }
    count_in(turn.counter, CREW(ring), CREW_ITEMS);
    if (!PROJECTS) FOR_RUNS emit_four(LAYER, turn, OWN_ROW, lengths[which], OWN_CELL, new_h[which][run]);
}

// Every four outputs pose as the gates of one cell.
INLINE void project_outputs(RECURRENCE_ARGUMENTS, Ring *ring, Turn turn) {
    Sums sums = start_as((global const float4 *)(proj_bias + turn.direction * h.width + turn.column * COLUMNS));
    add_product(ring, turn.tile, &sums, scales.proj, scales.unprojected);
    FOR_RUNS FOR_RUN {
        int channel = 4 * (OWN_CELL + i);
        float4 sum = gates_of(&sums, which, run, i);
        float4 outputs = (float4)(project(p, channel, sum.x), project(p, channel + 1, sum.y),
                                  project(p, channel + 2, sum.z), project(p, channel + 3, sum.w));
        set_gates(&sums, which, run, i, outputs);
        publish(turn, h, h.width, which, channel, outputs * scales.to_h);
    }
    count_in(turn.counter, CREW(ring), CREW_ITEMS);
    FOR_RUNS FOR_RUN {
        float4 outputs = gates_of(&sums, which, run, i);
        emit_four(LAYER, turn, OWN_ROW, length_of(p, lens, OWN_ROW), 4 * (OWN_CELL + i), outputs);
    }
}

// A column's weights are its lines of R, and then of W. The projection's follow those of all columns.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS, ulong signals) {
    global uint *counters = (global uint *)(workspace + signals);
    OPEN_RING(ring);
    uint row_tiles = h.direction_rows / TILE_ROWS, groups = get_num_groups(0);
    uint cell_columns = p.pitch / (COLUMNS / 4), output_columns = PROJECTS ? h.width / COLUMNS : 0;
    uint h_lines = h.width / LINE, x_lines = FUSED ? x.width / LINE : 0;
    ulong h_size = times(p.directions * h.direction_rows, h.width * PLANES);
    global ushort *states = workspace + h.values, *unprojected = states + 2 * h_size;
    global const ushort *proj = packed + times(p.directions * cell_columns, (h_lines + x_lines) * WEIGHTS_SIZE);
    int patience = PATIENCE;
    for (int stage = first; stage < end; stage++) {
        int step = PROJECTS ? stage / 2 : stage;
        bool projecting = PROJECTS && stage % 2, fused = FUSED && !projecting;
        global ushort *old_h = states + (step & 1 ? h_size : 0), *new_h = states + (step & 1 ? 0 : h_size);
        uint columns = projecting ? output_columns : cell_columns, lines = projecting ? (uint)p.pitch / LINE : h_lines;
        uint all_lines = lines + fused * x_lines;
        uint finished = (step * (cell_columns + output_columns) + projecting * cell_columns) * CREW_ITEMS;
        // The projection starts from the last group, which may have no cells.
        uint own = projecting ? groups - 1 - get_group_id(0) : get_group_id(0);
        for (uint index = own; index < p.directions * row_tiles * columns; index += groups) {
            // Neighbours share their weights, which the cache then sends only once.
            uint column = index / row_tiles % columns, direction = index >= row_tiles * columns;
            uint row_tile = direction * row_tiles + index % row_tiles;
            Turn turn = {.direction = direction, .step = step, .column = column};
            turn.first_row = (row_tile - direction * row_tiles) * TILE_ROWS;
            turn.out = PROJECTS && !projecting ? unprojected : new_h;
            turn.counter = counters + row_tile * COUNTER_SPACING;
            turn.tile = (Tile){projecting ? unprojected : old_h, projecting ? proj : packed, lines, projecting * KEPT};
            turn.tile.rows += times(row_tile, lines * ROWS_SIZE);
            turn.tile.weights += times(direction * columns + column, all_lines * WEIGHTS_SIZE);
            turn.x_tile = (Tile){workspace + x.values, turn.tile.weights + lines * WEIGHTS_SIZE, x_lines, lines};
            turn.x_tile.rows += times(row_in(x, direction, step, turn.first_row), x.width * PLANES);
            if (FEEDS(&ring)) {
                if (fused) feed_tile(&ring, turn.x_tile, cached_share);
                while ((int)(read_count(turn.counter) - finished) < 0 && keep_waiting(&patience, gave_up)) {}
                renew(&patience);
                feed_tile(&ring, turn.tile, cached_share);
            }
            if (!is_own_turn(&ring, all_lines)) continue;
            if (projecting) project_outputs(RECURRENCE, &ring, turn);
            else update_cells(RECURRENCE, &ring, turn);
        }
    }
}
