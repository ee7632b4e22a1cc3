// The usual group form of reduce.cl, in which each vector belongs to one output.
//
// It is fast because an item issues a whole batch of loads before it uses one: BATCH_STEPS steps for each of
// OUTPUTS_PER_TEAM outputs. So short rows keep as many bytes in flight as long ones.
//
//   RAGGED                  rows are read as the aligned vectors that cover them, and masked; the last may overhang
//   RUNS                    there is ONE run, or they are REGULAR in length and distance, or they are LISTED in a table
//   INTERLEAVED, TEAM_SIZE  the teams
//   USES_LOCAL              teams need local memory to combine their totals
//   ONE_BATCH, ALL_FULL     an item takes a single batch; no batch lacks a step
//   SPLIT, MEAN             the steps are split among groups; the total is divided
//   DIMENSIONS              that are kept, if they are one or two, and else 0
//
// With USES_LOCAL or LAST_SPLIT_COMBINES, OUTPUTS_PER_TEAM is 1.
#include "teams.cl"

#define ONE 0
#define REGULAR 1
#define LISTED 2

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

INLINE bool is_cut(Step step) { return RAGGED && (step.position < 0 || step.position + WIDTH > step.run_length); }

// An item accumulates its steps in a `Running`, and `total_of` turns that into a `Total`. Here the two are the same.
// words.cl keeps the elements in 32-bit words instead, which along rows pays only if a vector has several words.
#define HAS_ENOUGH_WORDS (WIDTH * SIZE(SRC) >= (ROWS ? 8 : 4))
#if HAS_ENOUGH_WORDS && (LOGICAL || defined(PAIR_INSTRUCTION) && PTX >= 80)
#include "words.cl"
#else
typedef Total Running;
#define FIRST_RUNNING INITIAL
#define total_of(running, norm) (running)

INLINE Running accumulate(Running running, SrcVector loaded, Step step, Norm norm) {
    Mapped values = map(loaded, norm);
#if RAGGED
    if (is_cut(step)) values = mask_lanes(values, step.position, step.run_length);
#endif
#if ROWS
    Total more = PASTE(reduce_lanes, WIDTH)(values);
#else
    Total more = values;
#endif
    return COMBINE(running, more);
}
#endif

// Takes an item's next BATCH_STEPS steps, from `number` on. A `full` batch, which is the usual kind, ends before `end`.
INLINE void accumulate_batch(Running *totals, const Index *offsets, Index number, Index end, bool full,
                             const global Src *src, const global Run *runs, SrcShape shape, Norm norm) {
    Step steps[OUTPUTS_PER_TEAM * BATCH_STEPS];
    SrcVector loaded[OUTPUTS_PER_TEAM * BATCH_STEPS];
    bool is_valid[BATCH_STEPS];

    // Issue all loads.
    UNROLL for (int n = 0; n < BATCH_STEPS; n++, number += TEAM_SIZE) {
        is_valid[n] = full || number < end;
        Step relative = locate_step(number, is_valid[n], end - 1, runs, shape);
        UNROLL for (int o = 0; o < OUTPUTS_PER_TEAM; o++) {
            Step step = step_for_output(relative, offsets[o]);
            steps[n * OUTPUTS_PER_TEAM + o] = step;
            loaded[n * OUTPUTS_PER_TEAM + o] = LOAD_VECTOR(src + (Offset)step.offset);
        }
    }

    // Accumulate them.
    UNROLL for (int n = 0; n < OUTPUTS_PER_TEAM * BATCH_STEPS; n++) {
        Running with_step = accumulate(totals[n % OUTPUTS_PER_TEAM], loaded[n], steps[n], norm);
        if (RAGGED || (RUNS == LISTED ? steps[n].position < steps[n].run_length : is_valid[n / OUTPUTS_PER_TEAM]))
            totals[n % OUTPUTS_PER_TEAM] = with_step;
    }
}

KERNEL reduce(DST_PARAMETERS, SRC_PARAMETERS) {
    local Total exchange[USES_LOCAL || LAST_SPLIT_COMBINES ? GROUP : 1];

    // Where rows are short, a test at run time would cost as much as an output's work.
    if (!SPLIT) dst_shape.splits = 1;
    if (!MEAN) dst_shape.count = 1;
    if (DIMENSIONS) shape.dimensions = DIMENSIONS;

    // Find the item's split and its outputs.
    const Teams teams = {INTERLEAVED, TEAM_SIZE};
    const Index per_group = teams_per_group(teams);
    Index split = get_group_id(0);
    Index group = div_mod(&split, shape.groups_per_split);
    if (!SPLIT) {
        split = 0;
        group = get_group_id(0);
    }
    Member member = member_of(teams, group * per_group * OUTPUTS_PER_TEAM);
    Index offsets[OUTPUTS_PER_TEAM];
    Running totals[OUTPUTS_PER_TEAM];
    UNROLL for (int o = 0; o < OUTPUTS_PER_TEAM; o++) {
        offsets[o] = kept_offset(MIN_OF(member.output + o * per_group, dst_shape.outputs - 1), kept, shape);
        totals[o] = FIRST_RUNNING;
    }

    // Take the full batches, and then the rest. All items of a team leave the first loop together, or they would
    // wait for each other in both.
    const int zero = await_earlier_launch();
    member.output += zero;
    Index step = split * shape.steps_per_split + member.rank + zero;
    Index end = member.is_active ? MIN_OF((split + 1) * shape.steps_per_split, shape.steps) : 0;
    Index last_full = end - BATCH_STEPS * TEAM_SIZE + member.rank;
    NO_UNROLL for (; !ONE_BATCH && step <= last_full; step += BATCH_STEPS * TEAM_SIZE)
        accumulate_batch(totals, offsets, step, end, true, src, runs, shape, norm);
    if ((ONE_BATCH || !ALL_FULL) && step < end)
        accumulate_batch(totals, offsets, step, end, ALL_FULL, src, runs, shape, norm);

    // Combine the team's totals, and store them.
    let_next_launch_start();
    UNROLL for (int o = 0; o < OUTPUTS_PER_TEAM; o++) {
        Total total = reduce_team(total_of(totals[o], norm), teams, member, USES_LOCAL, exchange);
        Index output = member.output + o * per_group;
        if (member.is_active && member.rank == 0 && output < dst_shape.outputs)
            store_total(DST_ARGUMENTS, split, output, total);
    }
    combine_if_last(DST_ARGUMENTS, split, teams, member, exchange);
}
