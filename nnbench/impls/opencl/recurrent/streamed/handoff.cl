// How the streamed recurrence's groups learn that a tile of rows is complete. Each such tile has a counter, to which
// a group adds one when it has published its columns of those rows.

// One tile of one phase.
typedef struct {
    Tile x_tile;
    Tile tile;  // of h, or in a projection of the cells' outputs
    int direction, step, first_row, column;
    bool ends_step;  // it is the last of the cell's rounds
    global ushort *out;  // the operand that the next phase takes
    global uint *counter;
    uint ready_count;  // at which the rows of `tile` are complete
    // These are for a tile whose k is shared.
    int part;
    global uint4 *partial_sums;
    bool is_second_launch;
} Work;

#if PTX
INLINE void poll_counter(Work work, int *patience, global int *gave_up) {
    while ((int)(load_acquire(work.counter) - work.ready_count) < 0 && keep_waiting(patience, gave_up)) {}
    renew(patience);
}
#endif

#if TMA
// The other two warps of the producers' warpgroup do this. Reading a counter or adding to it takes as long as many
// k-blocks, since it queues behind the copies. Neither the producers nor a consumer can spare that time.
enum { WATCHER = PRODUCERS, SIGNALLER };

// A consumer needs no wait of its own, since its stages stay empty until the rows are ready.
INLINE void await_rows(Work work, int *patience, global int *gave_up) {}

INLINE void signal_tile_done(const Pipeline *pipeline, Work work) {
    named_barrier(CONSUMER_DONE + pipeline->turns % CONSUMERS, TILE_ITEMS + 32);
}

// What the producers' warpgroup does for a tile.
INLINE void produce(Pipeline *pipeline, Work work, float cached_share, int *patience, global int *gave_up) {
    if (pipeline->warp % 4 == SIGNALLER) {
        // This is the other side of the consumer's barrier, so it waits until the tile is stored.
        signal_tile_done(pipeline, work);
        if (get_local_id(0) % 32 == 0) add_release(work.counter);
    } else if (pipeline->warp % 4 == WATCHER) {
        poll_counter(work, patience, gave_up);
        named_barrier(ROWS_READY, 32 * (PRODUCERS + 1));
    } else {
        if (HELD_KBLOCKS && !pipeline->turns) {
            // The weights that stay in registers come once, and pass through the pipeline in the place of rows.
            if (FUSED) produce_tile(pipeline, (Tile){work.x_tile.weights, .kblocks = work.x_tile.kblocks}, 1.0f);
            produce_tile(pipeline, (Tile){work.tile.weights, .kblocks = work.tile.kblocks}, 1.0f);
        }
        if (FUSED) produce_tile(pipeline, work.x_tile, cached_share);
        named_barrier(ROWS_READY, 32 * (PRODUCERS + 1));
        produce_tile(pipeline, work.tile, cached_share);
    }
}
#elif STEPWISE
INLINE void await_rows(Work work, int *patience, global int *gave_up) {}

INLINE void signal_tile_done(const Pipeline *pipeline, Work work) {}
#else
// The others wait for this work-item at a barrier. A product on tensor cores begins with one.
INLINE void await_rows(Work work, int *patience, global int *gave_up) {
    if (!get_local_id(0)) poll_counter(work, patience, gave_up);
    if (FMA) barrier(CLK_GLOBAL_MEM_FENCE);
}

INLINE void signal_tile_done(const Pipeline *pipeline, Work work) {
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (!get_local_id(0)) add_release(work.counter);
}
#endif
