// The backward cell as the streamed recurrence's epilogue.

#define TOGETHER 2  // cells whose loads are on their way at once
#define OWN_TURN(later) turn_at(TAPE, work.direction, work.step, OWN_ROW, OUTPUTS * (OWN_CELL + (later)))

INLINE void update_cells(RECURRENCE_ARGUMENTS, Pipeline *pipeline, Work work, int *patience) {
    FOR_RUNS UNROLL for (int i = 0; i < RUN; i += TOGETHER) prefetch_step(TAPE, OWN_TURN(i).spot);
    Sums sums = {0};
    await_rows(work, patience, gave_up);
    add_product(pipeline, work.tile, &sums, 1.0f, same_scales(1.0f));

    FOR_RUNS UNROLL for (int pair = 0; pair < RUN; pair += TOGETHER) {
        Recalled recalled[TOGETHER] = {0};
        if (OWN_TURN(pair).has_cell)
            UNROLL for (int i = 0; i < TOGETHER; i++) recalled[i] = recall(TAPE, OWN_TURN(pair + i).spot);
        UNROLL for (int i = 0; i < TOGETHER; i++) {
            Turn turn = OWN_TURN(pair + i);
            float4 of_h = whole_diff_h(turn.spot, recalled[i], GATES(sums, pair + i));
            Gradients g = step_back(TAPE, turn.spot, recalled[i], of_h);
            FOR_HANDED_GATES {
                int k = gate * tape.pitch + turn.spot.channel;
                publish(work, h, h.width, which, k, handed_back(tape, turn.spot, g, gate), OUTPUTS);
            }
            finish_turn(TAPE, turn, of_h, g);
        }
    }
    signal_tile_done(pipeline, work);
}
