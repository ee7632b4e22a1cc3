// The group form of reduce.cl for odd widths and short runs, where an aligned vector belongs to no one output.
//
// src is taken as lines, each of which holds one run for each of some results. Down columns, a run is one element.
// A step leads from one line to the next. A group takes a tile of the line, and reads it as the aligned vectors that
// cover it. Here a vector has four lanes, a run has three, and the tile has two results:
//
//     step 0   |a a a b|b b . .|             phase 0
//     step 1   |. . . a|a a b b|b . . .|     phase 1
//     step 2   |. . a a|a b b b|             phase 2
//
// The misalignment repeats after some steps. An item takes the steps of one phase, so each of its lanes keeps to one
// place in the tile, and the loop needs neither shifts nor masks. Only at the end are the lanes put in local memory,
// where a team folds those of each result.
//
//   MERGED  the tile is the whole line, and the lines adjoin, so the group reads those of all phases as one
#include "teams.cl"

// Takes an item's next BATCH_STEPS vectors, which lie `turn` apart. A `full` batch ends before `end`.
INLINE Mapped accumulate_batch(Mapped total, const global Src *src, Index at, Index turn, Index end, bool full,
                               Norm norm) {
    SrcVector loaded[BATCH_STEPS];
    UNROLL for (int n = 0; n < BATCH_STEPS; n++)
        loaded[n] = LOAD_VECTOR(src + (Offset)(full || at + n * turn < end ? at + n * turn : at));

    UNROLL for (int n = 0; n < BATCH_STEPS; n++, at += turn) {
        Mapped values = map(loaded[n], norm);
        if (!full && at + WIDTH > end) values = mask_lanes(values, 0, end - at);
        total = COMBINE(total, values);
    }
    return total;
}

KERNEL reduce(DST_PARAMETERS, SRC_PARAMETERS) {
    local Mapped lanes[GROUP];
    local Total exchange[GROUP];

    // Find the group's tile, and where in src its split of the steps begins and ends.
    const Teams teams = shape.teams;
    const Index run = shape.steps_per_run.value;
    Index split = get_group_id(0);
    Index group = div_mod(&split, shape.groups_per_split);
    Index line = group;
    Index first_result = div_mod(&line, shape.tiles) * teams.interleaved;
    Index results = MIN_OF(shape.results_in_line - first_result, teams.interleaved);
    Index first_step = split * shape.steps_per_split;
    Index steps = MIN_OF(shape.steps - first_step, shape.steps_per_split);
    Index origin = shape.first_run.offset + kept_offset(line, kept, shape) + first_result * run;
    origin += first_step * shape.step_stride;
    Index end = origin + (steps - 1) * shape.step_stride + results * run;

    // Accumulate the item's vector of each line of its phase.
    Index turn = shape.phases * shape.step_stride;
    Index phase = get_local_id(0);
    Index vector = div_mod(&phase, shape.items_per_phase);
    Index begin = origin + MIN_OF(phase, shape.phases - 1) * shape.step_stride;
    Index at = (begin & -WIDTH) + vector * WIDTH;
    if (phase >= shape.phases || at >= begin + (MERGED ? turn : results * run)) at = end;
    const int zero = await_earlier_launch();
    at += zero;
    Mapped lane_totals = INITIAL;
    NO_UNROLL for (; at + (BATCH_STEPS - 1) * turn + WIDTH <= end; at += BATCH_STEPS * turn)
        lane_totals = accumulate_batch(lane_totals, src, at, turn, end, true, norm);
    if (at < end) lane_totals = accumulate_batch(lane_totals, src, at, turn, end, false, norm);
    let_next_launch_start();
    lanes[get_local_id(0)] = lane_totals;
    barrier(CLK_LOCAL_MEM_FENCE);

    // Fold the lanes: each result has one for each phase and each element of its run.
    Member member = member_of(teams, 0);
    member.is_active = member.is_active && member.output < results;
    const local ACC *own_lanes = (const local ACC *)lanes + member.output * run;
    Index count = member.is_active ? shape.phases * run : 0;
    Total total = INITIAL;
    _Pragma("unroll 4") for (Index number = member.rank; number < count; number += teams.size) {
        phase = number;
        Index element = div_mod(&phase, shape.steps_per_run);
        Index distance = phase * shape.step_stride;
        Index tile = MERGED ? (origin & (WIDTH - 1)) + distance
                            : (origin + distance & (WIDTH - 1)) + phase * shape.items_per_phase.value * WIDTH;
        total = COMBINE(total, own_lanes[tile + element]);
    }
    total = reduce_team(total, teams, member, true, exchange);
    member.output += line * shape.results_in_line + first_result + zero;
    if (member.is_active && member.rank == 0) store_total(DST_ARGUMENTS, split, member.output, total);
    combine_if_last(DST_ARGUMENTS, split, teams, member, exchange);
}
