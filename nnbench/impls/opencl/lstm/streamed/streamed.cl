// The recurrence for large batches and large layers: a tiled product whose sums go straight into the cell update.
//
// One launch runs all steps. A tile of rows has a counter of its finished columns, and the next stage starts on these
// rows when the count is full. h alternates between two places.
// If FUSED, a step begins with the product of x, which goes on while a consumer finishes the step before.
// Where the tiles are more than the groups, they are dealt out in order, or in LAPS: a group then stays with one column
// of tiles, and so with its weights.

#define RUN 4
#define PRODUCERS 2
#include "../recurrence.cl"
#include "../tiles/tiles.cl"
#include "epilogue.cl"

#define COUNTER_SPACING 32  // a cache line each

// The other two warps of the producers' warpgroup. Reading a counter or adding to it takes as long as many k-blocks, since it
// queues behind their copies. Neither the producers nor a consumer can spare that time.
enum { WATCHER = PRODUCERS, SIGNALLER };

// The turn's rows are ready once their `counter` has reached `finished`.
INLINE void serve(Pipeline *pipeline, Work work, global uint *counter, uint finished, float cached_share, int *patience,
                  global int *gave_up) {
    if (pipeline->warp % 4 == SIGNALLER) {
        signal_tile_done(pipeline);
        if (get_local_id(0) % 32 == 0) add_release(counter);
    } else if (pipeline->warp % 4 == WATCHER) {
        while ((int)(load_acquire(counter) - finished) < 0 && keep_waiting(patience, gave_up)) {}
        renew(patience);
        named_barrier(ROWS_READY, 32 * (PRODUCERS + 1));
    } else {
        if (HELD_KBLOCKS && !pipeline->turns) {
            if (FUSED) produce_tile(pipeline, (Tile){work.x_tile.weights, .kblocks = work.x_tile.kblocks}, 1.0f);
            produce_tile(pipeline, (Tile){work.tile.weights, .kblocks = work.tile.kblocks}, 1.0f);
        }
        if (FUSED) produce_tile(pipeline, work.x_tile, cached_share);
        named_barrier(ROWS_READY, 32 * (PRODUCERS + 1));
        produce_tile(pipeline, work.tile, cached_share);
    }
}

// That many neighbouring groups share their weights, which the cache then sends only once.
INLINE uint sharers_of(const Layer p, const OperandLayout h) {
    uint columns = p.directions * p.pitch / (COLUMNS / 4);
    return LAPS ? (uint)get_num_groups(0) / columns : h.direction_rows / TILE_ROWS;
}

// A column's weights are its k-blocks of R, and then of W. The projection's follow those of all columns.
INLINE void take_turns(RECURRENCE_ARGUMENTS, global uint *counters, Pipeline *pipeline, bool serves) {
    uint row_tiles = h.direction_rows / TILE_ROWS, groups = get_num_groups(0), sharers = sharers_of(p, h);
    uint cell_columns = p.pitch / (COLUMNS / 4), output_columns = PROJECTS ? h.width / COLUMNS : 0;
    uint h_kblocks = h.width / KBLOCK, x_kblocks = FUSED ? x.width / KBLOCK : 0;
    ulong h_size = wide_product(p.directions * h.direction_rows, h.width * PLANES);
    global ushort *states = workspace + h.values, *unprojected = states + 2 * h_size;
    global const ushort *proj = packed + wide_product(p.directions * cell_columns, (h_kblocks + x_kblocks) * WEIGHTS_SIZE);
    int patience = PATIENCE;
    for (int stage = first; stage < end; stage++) {
        int step = PROJECTS ? stage / 2 : stage;
        bool projecting = PROJECTS && stage % 2;
        global ushort *old_h = states + (step & 1 ? h_size : 0), *new_h = states + (step & 1 ? 0 : h_size);
        uint columns = projecting ? output_columns : cell_columns, kblocks = projecting ? (uint)p.pitch / KBLOCK : h_kblocks;
        uint all_kblocks = kblocks + !projecting * x_kblocks, tiles = p.directions * row_tiles * columns;
        uint finished = step * (cell_columns + output_columns) + projecting * cell_columns;
        // The projection starts from the last group, which may have no cells.
        uint own = projecting ? groups - 1 - get_group_id(0) : get_group_id(0);
        for (uint index = own, lap = 0; index < tiles; index += groups, lap++, pipeline->turns++) {
            uint place = LAPS ? own : index, w_tile = place / sharers, direction = w_tile >= columns;
            uint row_tile = place % sharers + (LAPS ? lap * sharers : 0);
            Work work = {.direction = direction, .step = step, .column = w_tile - direction * columns};
            work.first_row = row_tile * TILE_ROWS;
            row_tile += direction * row_tiles;
            work.out = PROJECTS && !projecting ? unprojected : new_h;
            work.tile = (Tile){projecting ? unprojected : old_h, projecting ? proj : packed, kblocks, projecting * KEPT};
            work.tile.rows += wide_product(row_tile, kblocks * ROWS_SIZE);
            work.tile.weights += wide_product(w_tile, all_kblocks * WEIGHTS_SIZE);
            work.x_tile = x_tile_at(p, workspace, x, direction, step, work.first_row);
            work.x_tile.weights = work.tile.weights + kblocks * WEIGHTS_SIZE;
            work.x_tile.kblocks = all_kblocks - kblocks, work.x_tile.first_kblock = kblocks;
            global uint *counter = counters + row_tile * COUNTER_SPACING;
            if (serves) serve(pipeline, work, counter, finished, cached_share, &patience, gave_up);
            else if (!is_own_turn(pipeline, all_kblocks)) continue;
            else if (projecting) project_outputs(RECURRENCE, pipeline, work);
            else update_cells(RECURRENCE, pipeline, work);
        }
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS, ulong signals) {
    global uint *counters = (global uint *)(workspace + signals);
    OPEN_PIPELINE(pipeline);
    if (IS_PRODUCER(&pipeline)) {
        yield_producer_registers();
        start_producing(&pipeline, workspace + x.values);
        take_turns(RECURRENCE, counters, &pipeline, true);
    } else if (CONSUMER(&pipeline) < CONSUMERS) {
        yield_consumer_registers();
        take_turns(RECURRENCE, counters, &pipeline, false);
    } else {
        run_stationary(&pipeline, (end - first) * (h.direction_rows / TILE_ROWS / sharers_of(p, h)));
    }
}
