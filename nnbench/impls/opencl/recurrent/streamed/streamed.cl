// The recurrence for large batches and large layers. A step is a tiled product whose epilogue is the cell update, so
// the gates never reach memory. Unless it is STEPWISE, one launch runs all steps, and a tile waits only for its own
// rows of the step before (handoff.cl). h alternates between two places.
//
// If FUSED, a tile begins with the product of x, which needs nothing of the step before and so fills that wait.
// Where the tiles are more than the groups, they are dealt out in order, or in LAPS: a group then stays with one column
// of tiles, and so with its weights. With 2 column tiles, 4 row tiles and 4 groups, group 0 takes row tiles 0 and 2 of
// column 0, and group 1 takes row tiles 1 and 3. Those two are the column's sharers. Here `columns` counts tiles.
//
// In the backward pass each tile may be cut into K_PARTS along k, which count as columns: see training/streamed.cl.

#if BACKWARD
#define RUN 1  // its cells have four channels each
#else
#define RUN (OWN_CELLS < 4 ? 2 : 4)
#endif
#define PRODUCERS 2
#include "../recurrence.cl"
#include "../tiles/tiles.cl"
#include "handoff.cl"
#include "epilogue.cl"

#define COUNTER_SPACING 32  // a cache line each

// That many neighbouring groups share their weights, which the cache then sends only once.
INLINE uint sharers_of(const Layer p, const OperandLayout h) {
    uint columns = p.directions * p.pitch / (COLUMNS / 4) * K_PARTS;
    return LAPS ? (uint)get_num_groups(0) / columns : h.direction_rows / TILE_ROWS;
}

// Goes through the group's tiles of all phases. Producers and consumers do so alike, and differ only at the end.
INLINE void run_tiles(RECURRENCE_ARGUMENTS, global uint *counters, bool is_second_launch, Pipeline *pipeline,
                      bool is_producer) {
    uint row_tiles = h.direction_rows / TILE_ROWS;
    uint groups = get_num_groups(0);
    uint sharers = sharers_of(p, h);
    uint cell_columns = p.pitch / (COLUMNS / 4) * K_PARTS;
    uint output_columns = PROJECTS ? h.width / COLUMNS : 0;
    uint h_kblocks = h.width / KBLOCK / K_PARTS;
    uint x_kblocks = FUSED ? x.width / KBLOCK : 0;
    ulong h_size = wide_product(p.directions * h.direction_rows, h.width * VALUE_SIZE);
    global ushort *states = workspace + h.values;
    global ushort *unprojected = states + 2 * h_size;
    // A column's weights are its k-blocks of R, and then of W. The projection's follow those of all columns.
    global const ushort *proj = packed;
    proj += wide_product(p.directions * cell_columns, (h_kblocks + x_kblocks) * WEIGHTS_SIZE);
    global uint4 *partial_sums = (global uint4 *)(counters + p.directions * row_tiles * COUNTER_SPACING);
    int patience = first_patience(gave_up);

    FOR_PHASES(first) {
        int round = ROUND_OF(phase);
        int step = round / ROUNDS;
        bool projecting = IS_PROJECTION(phase);
        global ushort *old_h = states + (round & 1 ? h_size : 0);
        global ushort *new_h = states + (round & 1 ? 0 : h_size);
        uint columns = projecting ? output_columns : cell_columns;
        uint kblocks = projecting ? (uint)p.pitch / KBLOCK : h_kblocks;
        uint all_kblocks = projecting ? kblocks : kblocks + x_kblocks;
        uint tiles = p.directions * row_tiles * columns;
        uint ready_count = round * (cell_columns + output_columns) + (projecting ? cell_columns : 0);
        // The projection starts from the last group, which may have no cells.
        uint first_index = projecting ? groups - 1 - get_group_id(0) : get_group_id(0);

        for (uint index = first_index, lap = 0; index < tiles; index += groups, lap++) {
            uint place = LAPS ? first_index : index;
            uint w_tile = place / sharers;
            uint direction = w_tile >= columns;
            uint row_tile = place % sharers + (LAPS ? lap * sharers : 0);
            uint column = w_tile - direction * columns;
            Work work = {.direction = direction, .step = step, .column = column / K_PARTS, .part = column % K_PARTS};
            work.ends_step = ENDS_STEP(round);
            work.first_row = row_tile * TILE_ROWS;
            row_tile += direction * row_tiles;
            work.out = PROJECTS && !projecting ? unprojected : new_h;
            work.counter = counters + row_tile * COUNTER_SPACING;
            work.ready_count = ready_count;
            work.partial_sums = partial_sums;
            work.partial_sums += wide_product(row_tile * columns + column - work.part, TILE_ROWS * COLUMNS / 4);
            work.is_second_launch = is_second_launch;
            work.tile.rows = projecting ? unprojected : old_h;
            work.tile.rows += wide_product(row_tile * K_PARTS + work.part, kblocks * ROWS_SIZE);
            work.tile.weights = (projecting ? proj : packed) + wide_product(w_tile, all_kblocks * WEIGHTS_SIZE);
            work.tile.kblocks = kblocks;
            work.tile.first_kblock = projecting ? KEPT : 0;
            work.x_tile = x_tile_at(p, workspace, x, direction, step, work.first_row);
            work.x_tile.weights = work.tile.weights + kblocks * WEIGHTS_SIZE;
            work.x_tile.kblocks = all_kblocks - kblocks;
            work.x_tile.first_kblock = kblocks;
#if TMA
            if (is_producer) produce(pipeline, work, cached_share, &patience, gave_up);
            bool multiplies = !is_producer && is_own_turn(pipeline, all_kblocks);
#else
            bool multiplies = true;
#endif
            if (multiplies && projecting) project_outputs(RECURRENCE, pipeline, work, &patience);
            else if (multiplies) update_cells(RECURRENCE, pipeline, work, &patience);
#if TMA
            pipeline->turns++;
#endif
        }
    }
}

// The counters lie in the workspace, from `counters_at` on, and any partial sums follow them.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void recur(RECURRENCE_ARGUMENTS, ulong counters_at, int is_second_launch) {
    global uint *counters = (global uint *)(workspace + counters_at);
    OPEN_PIPELINE(pipeline);
#if !TMA
    run_tiles(RECURRENCE, counters, is_second_launch, &pipeline, false);
#elif !HELD_KBLOCKS
    if (IS_PRODUCER(&pipeline)) {
        start_producing(&pipeline, workspace + x.values);
        run_tiles(RECURRENCE, counters, is_second_launch, &pipeline, true);
    } else {
        run_tiles(RECURRENCE, counters, is_second_launch, &pipeline, false);
    }
#else
    if (IS_PRODUCER(&pipeline)) {
        yield_producer_registers();
        start_producing(&pipeline, workspace + x.values);
        run_tiles(RECURRENCE, counters, is_second_launch, &pipeline, true);
    } else if (CONSUMER(&pipeline) < CONSUMERS) {
        yield_consumer_registers();
        run_tiles(RECURRENCE, counters, is_second_launch, &pipeline, false);
    } else {
        run_stationary(&pipeline, (end - first) * (h.direction_rows / TILE_ROWS / sharers_of(p, h)));
    }
#endif
}
