// The backward cell as the streamed recurrence's epilogue.
//
// Backward, k is as long as all gates together, and the tiles are as few as the channels of h. So K_PARTS groups may
// share a tile's k. Each sends its partial sums through the cache, and finishes a share of every work-item's cells.

#define OWN_COUNT (OWN_ROWS * OWN_CELLS)
#define SHARE (OWN_COUNT / K_PARTS)
#define TOGETHER (SHARE < 2 ? 1 : 2)  // cells whose loads are on their way at once
#define FOR_TOGETHER UNROLL for (int i = 0; i < TOGETHER; i++)
#define FOR_PARTS UNROLL for (int part = 0; part < K_PARTS; part++)
#define NEGATIVE_ZERO 0x80000000u

// `own` counts the work-item's cells, row by row.
INLINE Turn own_turn(TAPE_ARGUMENTS, Work work, int own) {
    int which = own / OWN_CELLS;
    int run = own % OWN_CELLS;
    return turn_at(TAPE, work.direction, work.step, OWN_ROW, OUTPUTS * OWN_CELL);
}

INLINE float4 own_sums(const Sums *sums, int own) { return load_gates(sums->values, own / OWN_CELLS, own % OWN_CELLS); }

INLINE global uint4 *partial_sums_at(Work work, int part, int own) {
    return work.partial_sums + (part * OWN_COUNT + own) * TILE_ITEMS + (uint)get_local_id(0) % TILE_ITEMS;
}

// A sum is its own flag: its place holds +0 until it comes, so a sum of zero goes as -0.
INLINE void send_partial_sums(Work work, const Sums *sums) {
    UNROLL for (int own = 0; own < OWN_COUNT; own++) {
        uint4 bits = as_uint4(own_sums(sums, own));
        store_relaxed_16_bytes(bits == 0 ? NEGATIVE_ZERO : bits, partial_sums_at(work, work.part, own));
    }
}

// The next round's sums cannot come before this group has signalled, so their places are cleared in time.
INLINE void receive_partial_sums(Work work, int first_own, float4 *totals, int *patience, global int *gave_up) {
    uint4 bits[TOGETHER][K_PARTS];
    uint4 least;
    do {
        least = UINT_MAX;
        FOR_TOGETHER FOR_PARTS bits[i][part] = load_relaxed(partial_sums_at(work, part, first_own + i));
        FOR_TOGETHER FOR_PARTS least = min(least, bits[i][part]);
    } while (!STEPWISE && !min(min(least.x, least.y), min(least.z, least.w)) && keep_waiting(patience, gave_up));
    renew(patience);
#if PTX
    INSTRUCTION("bar.warp.sync -1;");  // the lanes may have waited for different times
#endif
    FOR_TOGETHER {
        totals[i] = 0.0f;
        FOR_PARTS totals[i] += as_float4(bits[i][part]);
        if (!STEPWISE) FOR_PARTS store_relaxed_16_bytes(0, partial_sums_at(work, part, first_own + i));
    }
}

INLINE void update_cells(RECURRENCE_ARGUMENTS, Pipeline *pipeline, Work work, int *patience) {
    const bool takes_two_launches = STEPWISE && K_PARTS > 1;
    int first_own = K_PARTS > 1 ? work.part * SHARE : 0;
    Sums sums = {0};
    if (!takes_two_launches || !work.is_second_launch) {
        UNROLL for (int own = 0; own < SHARE; own++) prefetch_step(TAPE, own_turn(TAPE, work, first_own + own).spot);
        await_rows(work, patience, gave_up);
        add_product(pipeline, work.tile, &sums, 1.0f, same_scales(1.0f));
        if (K_PARTS > 1) send_partial_sums(work, &sums);
        if (takes_two_launches) return;
    }

    UNROLL for (int done = 0; done < SHARE; done += TOGETHER) {
        int own = first_own + done;
        Recalled recalled[TOGETHER] = {0};
        FOR_TOGETHER {
            Turn turn = own_turn(TAPE, work, own + i);
            if (turn.has_cell) recalled[i] = recall(TAPE, turn.spot);
        }
        float4 totals[TOGETHER];
#if K_PARTS > 1
        receive_partial_sums(work, own, totals, patience, gave_up);
#else
        FOR_TOGETHER totals[i] = own_sums(&sums, own + i);
#endif
        FOR_TOGETHER {
            Turn turn = own_turn(TAPE, work, own + i);
            float4 of_h = whole_diff_h(turn.spot, recalled[i], totals[i]);
            Gradients g = step_back(TAPE, turn.spot, recalled[i], of_h);
            FOR_HANDED_GATES {
                int k = gate * tape.pitch + turn.spot.channel;
                float4 handed = handed_back(tape, turn.spot, of_h, g, gate);
                publish(work, h, h.width, (own + i) / OWN_CELLS, k, handed, OUTPUTS);
            }
            finish_turn(TAPE, turn, of_h, g);
        }
    }
    signal_tile_done(pipeline, work);
}
