// The group form of reduce.cl.
//
// A team is the items that share the steps of one output. It ends by combining their totals, through warp shuffles
// where it can and else through local memory. Several teams may be interleaved, so that neighbouring items read
// neighbouring outputs and their loads coalesce. With four interleaved teams of two, a group's items are:
//
//     team   0 1 2 3 0 1 2 3 4 5 6 7 4 5 6 7 ...
//     rank   0 0 0 0 1 1 1 1 0 0 0 0 1 1 1 1 ...
//
// It is fast because an item issues a whole batch of loads before it uses one: BATCH_STEPS steps for each of
// OUTPUTS_PER_TEAM outputs. So short rows keep as many bytes in flight as long ones.
//
//   RAGGED               rows are read as the aligned vectors that cover them, and masked
//   RUNS                 there is ONE run, or they are REGULAR in length and distance, or they are LISTED in a table
//   USES_LOCAL           teams need local memory to combine their totals
//   LAST_GROUP_COMBINES  the split that ends last combines them all, which saves the launch of `combine`
//
// With either of the last two, OUTPUTS_PER_TEAM is 1.

#define ONE 0
#define REGULAR 1
#define LISTED 2
#define RADIX 8  // totals that an item takes from local memory between two barriers

typedef struct {
    Index output;
    Index rank;  // in the team
    bool is_active;  // the last items of a group may be left over
} Member;

INLINE Member member_of(Teams teams, Index first_output) {
    Index outer = get_local_id(0);
    Index inner = div_mod(&outer, teams.interleaved);
    Index rank = div_mod(&outer, teams.size);
    Member member = {first_output + outer * teams.interleaved.value + inner, rank,
                     outer * teams.interleaved.value < teams.per_group};
    return member;
}

// Rank 0 gets the total of its team. With shuffles, a team that lies within a warp needs no local memory.
INLINE Total reduce_team(Total total, Teams teams, Member member, bool uses_local, local Total *exchange) {
    int id = get_local_id(0);
    int interleaved = teams.interleaved.value;
    int size = teams.size.value;
    int distance = 1;  // between the ranks that still hold a total
#if PTX
    for (; popcount(interleaved) == 1 && distance < size && distance * interleaved < WARP; distance *= 2) {
        union { Total all; uint word[sizeof(Total) / sizeof(uint)]; } other = {total};
        UNROLL for (int j = 0; j < sizeof(Total) / sizeof(uint); j++)
            other.word[j] = shuffle_xor(other.word[j], distance * interleaved);
        total = COMBINE(total, other.all);
    }
#endif
    for (; uses_local && distance < size; distance *= RADIX) {
        if (!(member.rank & (distance - 1))) exchange[id] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        int ranks_ahead = member.is_active && !(member.rank & (distance * RADIX - 1)) ? size - member.rank : 0;
        UNROLL for (int j = 1; j < RADIX; j++) {
            if (j * distance < ranks_ahead) total = COMBINE(total, exchange[id + j * distance * interleaved]);
        }
    }
    return total;
}

typedef struct {
    Index offset;  // in src
    Index position;  // in the run, in elements
    Index run_length;
} Step;

// Locates a step, relative to an output. One that is not valid repeats the step `last`, with an empty run, since a
// branch would make one load wait for another.
INLINE Step locate_step(Index number, bool is_valid, Index last, const global Run *runs, SrcShape shape) {
    Run run = shape.first_run;
    Index step = is_valid ? number : last;
    if (RUNS != ONE) {
        Index run_number = step;
        step = div_mod(&run_number, shape.steps_per_run);
        if (RUNS == REGULAR)
            run.offset += run_number * shape.run_stride;
        else
            run = runs[run_number];
    }
    const int elements = ROWS ? WIDTH : 1;
    return (Step){run.offset + step * (ROWS ? WIDTH : shape.step_stride), step * elements, is_valid ? run.length : 0};
}

// Adds an output's offset, and moves the step back to an aligned address.
INLINE Step step_for_output(Step step, Index output_offset) {
    step.offset += output_offset;
    int misalignment = RAGGED ? step.offset & (WIDTH - 1) : 0;
    step.offset -= misalignment;
    step.position -= misalignment;
    return step;
}

// Takes an item's next BATCH_STEPS steps, from `number` on. A `full` batch, which is the usual kind, ends before `end`.
INLINE void accumulate_batch(Total *totals, const Index *offsets, Index number, Index end, bool full,
                             const global Src *src, const global Run *runs, SrcShape shape, Norm norm) {
    Index last_vector = (shape.size & -WIDTH) - WIDTH;
    Step steps[OUTPUTS_PER_TEAM * BATCH_STEPS];
    SrcVector loaded[OUTPUTS_PER_TEAM * BATCH_STEPS];
    bool is_valid[BATCH_STEPS];

    // Issue all loads.
    UNROLL for (int n = 0; n < BATCH_STEPS; n++, number += shape.teams.size.value) {
        is_valid[n] = full || number < end;
        Step relative = locate_step(number, is_valid[n], end - 1, runs, shape);
        UNROLL for (int o = 0; o < OUTPUTS_PER_TEAM; o++) {
            Step step = step_for_output(relative, offsets[o]);
            steps[n * OUTPUTS_PER_TEAM + o] = step;
            Offset at = RAGGED ? MIN_OF(step.offset, last_vector) : step.offset;
            loaded[n * OUTPUTS_PER_TEAM + o] = LOAD_VECTOR(src + at);
        }
    }

    // Accumulate them.
    UNROLL for (int n = 0; n < OUTPUTS_PER_TEAM * BATCH_STEPS; n++) {
        Mapped values = map(loaded[n], norm);
#if RAGGED
        if (steps[n].position < 0 || steps[n].position + WIDTH > steps[n].run_length) {
            if (steps[n].offset > last_vector) values = map(gather_masked(src, steps[n].offset, 1, shape.size), norm);
            values = mask_lanes(values, steps[n].position, steps[n].run_length);
        }
#endif
#if ROWS
        Total more = PASTE(reduce_lanes, WIDTH)(values);
#else
        Total more = values;
#endif
        if (RAGGED || (RUNS == LISTED ? steps[n].position < steps[n].run_length : is_valid[n / OUTPUTS_PER_TEAM]))
            totals[n % OUTPUTS_PER_TEAM] = COMBINE(totals[n % OUTPUTS_PER_TEAM], more);
    }
}

INLINE void combine_splits(DST_PARAMETERS, Teams teams, Member member, local Total *exchange) {
    const volatile global Total *written = partials;  // by other groups, so no cached copy will do
    Total total = INITIAL;
    Index splits = member.is_active && member.output < dst_shape.outputs ? dst_shape.splits : 0;
    _Pragma("unroll 8") for (Index split = member.rank; split < splits; split += teams.size.value) {
        Total partial = written[split * dst_shape.outputs + member.output];
        total = COMBINE(total, partial);
    }
    total = reduce_team(total, teams, member, true, exchange);
    if (splits && member.rank == 0) store_output(dst, member.output, total, dst_shape, norm);
}

#if LAST_GROUP_COMBINES
// Counts this group's arrival, and tells whether every other split has stored its totals. The counter then wraps to 0,
// ready for the next launch. OpenCL 1.2 has no atomic that orders memory between groups, so this needs PTX.
INLINE bool arrives_last(global uint *arrivals, uint splits, local uint *earlier) {
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        uint before;
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(before)
                     : "l"(arrivals), "r"(splits - 1) : "memory");
        *earlier = before;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return *earlier == splits - 1;
}
#endif

KERNEL reduce(DST_PARAMETERS, SRC_PARAMETERS) {
    local Total exchange[USES_LOCAL || LAST_GROUP_COMBINES ? GROUP : 1];

    // Find the item's split and its outputs.
    const Teams teams = shape.teams;
    Index split = get_group_id(0);
    Index group = div_mod(&split, shape.groups_per_split);
    Member member = member_of(teams, group * teams.per_group * OUTPUTS_PER_TEAM);
    Index offsets[OUTPUTS_PER_TEAM];
    Total totals[OUTPUTS_PER_TEAM];
    UNROLL for (int o = 0; o < OUTPUTS_PER_TEAM; o++) {
        offsets[o] = kept_offset(MIN_OF(member.output + o * teams.per_group, dst_shape.outputs - 1), kept, shape);
        totals[o] = INITIAL;
    }

    // Take the full batches, and then the rest. All items of a team leave the first loop together, or they would
    // wait for each other in both.
    Index step = split * shape.steps_per_split + member.rank;
    Index end = member.is_active ? MIN_OF((split + 1) * shape.steps_per_split, shape.steps) : 0;
    Index last_full = end - BATCH_STEPS * teams.size.value + member.rank;
    NO_UNROLL for (; !RAGGED && step <= last_full; step += BATCH_STEPS * teams.size.value)
        accumulate_batch(totals, offsets, step, end, true, src, runs, shape, norm);
    NO_UNROLL for (; step < end; step += BATCH_STEPS * teams.size.value)
        accumulate_batch(totals, offsets, step, end, false, src, runs, shape, norm);

    // Combine the team's totals, and store them.
    UNROLL for (int o = 0; o < OUTPUTS_PER_TEAM; o++) {
        Total total = reduce_team(totals[o], teams, member, USES_LOCAL, exchange);
        Index output = member.output + o * teams.per_group;
        if (member.is_active && member.rank == 0 && output < dst_shape.outputs)
            store_total(dst, partials, dst_shape, norm, split, output, total);
    }
#if LAST_GROUP_COMBINES
    local uint earlier;
    if (arrives_last(arrivals + group, dst_shape.splits, &earlier))
        combine_splits(dst, partials, dst_shape, norm, teams, member, exchange);
#endif
}

// A team combines the splits of one output.
KERNEL combine(DST_PARAMETERS, Teams teams) {
    local Total exchange[GROUP];
    Member member = member_of(teams, (Index)get_group_id(0) * teams.per_group);
    combine_splits(dst, partials, dst_shape, norm, teams, member, exchange);
}
