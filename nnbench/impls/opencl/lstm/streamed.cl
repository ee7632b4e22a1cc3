// The recurrence for large batches and large layers: a tiled product whose sums go straight into the cell update.
//
// One launch runs all steps. A tile of rows has a counter of its finished columns, and the next stage starts on these
// rows when the count is full. h alternates between two places.
// If FUSED, a step begins with the product of x, which goes on while a crew finishes the step before.
// Where the tiles are more than the groups, they are dealt out in order, or in LAPS: a group then stays with one column
// of tiles, and so with its weights.

#define RUN 4
#define FEEDERS 2
#include "recurrence.cl"
#include "tiles.cl"
#include "crew.cl"

#define COUNTER_SPACING 32  // a cache line each

// The other two warps of the feeders' team. Reading a counter or adding to it takes as long as many lines, since it
// queues behind their copies. Neither the feeders nor a crew can spare that time.
enum { WATCHER = FEEDERS, SIGNALLER };

// The turn's rows are ready once their `counter` has reached `finished`.
INLINE void serve(Ring *ring, Turn turn, global uint *counter, uint finished, float cached_share, int *patience,
                  global int *gave_up) {
    if (ring->warp % 4 == SIGNALLER) {
        meet_after_turn(ring);
        if (get_local_id(0) % 32 == 0) count_in(counter);
    } else if (ring->warp % 4 == WATCHER) {
        while ((int)(read_count(counter) - finished) < 0 && keep_waiting(patience, gave_up)) {}
        renew(patience);
        meet(ROWS_READY, 32 * (FEEDERS + 1));
    } else {
        if (HELD_LINES && !ring->turns) {
            if (FUSED) feed_tile(ring, (Tile){turn.x_tile.weights, .lines = turn.x_tile.lines}, 1.0f);
            feed_tile(ring, (Tile){turn.tile.weights, .lines = turn.tile.lines}, 1.0f);
        }
        if (FUSED) feed_tile(ring, turn.x_tile, cached_share);
        meet(ROWS_READY, 32 * (FEEDERS + 1));
        feed_tile(ring, turn.tile, cached_share);
    }
}

// That many neighbouring groups share their weights, which the cache then sends only once.
INLINE uint sharers_of(const Layer p, const Form h) {
    uint columns = p.directions * p.pitch / (COLUMNS / 4);
    return LAPS ? (uint)get_num_groups(0) / columns : h.direction_rows / TILE_ROWS;
}

// A column's weights are its lines of R, and then of W. The projection's follow those of all columns.
INLINE void take_turns(RECURRENCE_ARGUMENTS, global uint *counters, Ring *ring, bool serves) {
    uint row_tiles = h.direction_rows / TILE_ROWS, groups = get_num_groups(0), sharers = sharers_of(p, h);
    uint cell_columns = p.pitch / (COLUMNS / 4), output_columns = PROJECTS ? h.width / COLUMNS : 0;
    uint h_lines = h.width / LINE, x_lines = FUSED ? x.width / LINE : 0;
    ulong h_size = times(p.directions * h.direction_rows, h.width * PLANES);
    global ushort *states = workspace + h.values, *unprojected = states + 2 * h_size;
    global const ushort *proj = packed + times(p.directions * cell_columns, (h_lines + x_lines) * WEIGHTS_SIZE);
    int patience = PATIENCE;
    for (int stage = first; stage < end; stage++) {
        int step = PROJECTS ? stage / 2 : stage;
        bool projecting = PROJECTS && stage % 2;
        global ushort *old_h = states + (step & 1 ? h_size : 0), *new_h = states + (step & 1 ? 0 : h_size);
        uint columns = projecting ? output_columns : cell_columns, lines = projecting ? (uint)p.pitch / LINE : h_lines;
        uint all_lines = lines + !projecting * x_lines, tiles = p.directions * row_tiles * columns;
        uint finished = step * (cell_columns + output_columns) + projecting * cell_columns;
        // The projection starts from the last group, which may have no cells.
        uint own = projecting ? groups - 1 - get_group_id(0) : get_group_id(0);
        for (uint index = own, lap = 0; index < tiles; index += groups, lap++, ring->turns++) {
            uint place = LAPS ? own : index, w_tile = place / sharers, direction = w_tile >= columns;
            uint row_tile = place % sharers + (LAPS ? lap * sharers : 0);
            Turn turn = {.direction = direction, .step = step, .column = w_tile - direction * columns};
            turn.first_row = row_tile * TILE_ROWS;
            row_tile += direction * row_tiles;
            turn.out = PROJECTS && !projecting ? unprojected : new_h;
            turn.tile = (Tile){projecting ? unprojected : old_h, projecting ? proj : packed, lines, projecting * KEPT};
            turn.tile.rows += times(row_tile, lines * ROWS_SIZE);
            turn.tile.weights += times(w_tile, all_lines * WEIGHTS_SIZE);
            turn.x_tile = x_tile_at(p, workspace, x, direction, step, turn.first_row);
            turn.x_tile.weights = turn.tile.weights + lines * WEIGHTS_SIZE;
            turn.x_tile.lines = all_lines - lines, turn.x_tile.first_line = lines;
            global uint *counter = counters + row_tile * COUNTER_SPACING;
            if (serves) serve(ring, turn, counter, finished, cached_share, &patience, gave_up);
            else if (!is_own_turn(ring, all_lines)) continue;
            else if (projecting) project_outputs(RECURRENCE, ring, turn);
            else update_cells(RECURRENCE, ring, turn);
        }
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS, ulong signals) {
    global uint *counters = (global uint *)(workspace + signals);
    OPEN_RING(ring);
    if (FEEDS(&ring)) {
        yield_feeders_registers();
        start_feeding(&ring, workspace + x.values);
        take_turns(RECURRENCE, counters, &ring, true);
    } else if (CREW(&ring) < CREWS) {
        yield_crews_registers();
        take_turns(RECURRENCE, counters, &ring, false);
    } else {
        hold_and_multiply(&ring, (end - first) * (h.direction_rows / TILE_ROWS / sharers_of(p, h)));
    }
}
