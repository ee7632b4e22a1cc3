// The form for groups. A team of items shares a slot, and joins its totals at the end. An item serves SLOTS
// slots, and has STEPS loads in flight for each, so that short rows fill the memory's pipes as long ones do.
// RAGGED: rows are read as the aligned vectors that cover them. RUNS: there is ONE, they are EVEN in length and
// distance, or else LISTED. BOARD: teams join through local memory. TICKETS: the split that ends last joins them
// all, which saves the launch of `combine`. With either, SLOTS is 1.

#define ONE 0
#define EVEN 1
#define LISTED 2
#define WARP 32  // NVIDIA's items that can exchange values without local memory
#define RADIX 8  // totals that an item takes from the board between two barriers

typedef struct { Index slot, member; bool taken; } Seat;  // the last items of a group may be left over

INLINE Seat seat_in(Team team, Index first_slot) {
    Index rest = get_local_id(0), beside = take_digit(&rest, team.abreast), member = take_digit(&rest, team.members);
    Seat seat = {first_slot + rest * team.abreast.by + beside, member, rest * team.abreast.by < team.slots};
    return seat;
}

// Member 0 gets the team's total. A team that lies within a warp needs no board.
INLINE Slot join(Slot total, Team team, Seat seat, bool needs_board, local Slot *board) {
    int item = get_local_id(0), abreast = team.abreast.by, members = team.members.by, apart = 1;
#if PTX
    for (; popcount(abreast) == 1 && apart < members && apart * abreast < WARP; apart *= 2) {
        union { Slot all; uint word[sizeof(Slot) / 4]; } other = {total};
        UNROLL for (int j = 0; j < sizeof(Slot) / 4; j++) other.word[j] = shuffle_xor(other.word[j], apart * abreast);
        total = COMBINE(total, other.all);
    }
#endif
    for (; needs_board && apart < members; apart *= RADIX) {
        if (!(seat.member & (apart - 1))) board[item] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        int end = seat.taken && !(seat.member & (apart * RADIX - 1)) ? members - seat.member : 0;
        UNROLL for (int j = 1; j < RADIX; j++)
            if (j * apart < end) total = COMBINE(total, board[item + j * apart * abreast]);
    }
    return total;
}

// Where a step lies: `at` from a result's offset, and `place` elements into a run of `length`. A step beyond a
// run or a split repeats a valid one with no length, since a branch would make one load wait for another.
typedef struct { Index at, place, length; } Step;

INLINE Step step_at(Index number, bool counts, Index last, const global Run *runs, Shape shape) {
    Run run = shape.first_run;
    Index place = counts ? number : last;
    if (RUNS != ONE) {
        Index which = place;
        place = take_digit(&which, shape.steps_in_run);
        if (RUNS == EVEN) run.offset += which * shape.run_stride;
        else run = runs[which];
    }
    const int unit = ROWS ? WIDTH : 1;
    return (Step){run.offset + place * (ROWS ? WIDTH : shape.stride), place * unit, counts ? run.length : 0};
}

// The same, moved back to an aligned address.
INLINE Step step_of_slot(Step step, Index offset) {
    step.at += offset;
    int before = RAGGED ? step.at & (WIDTH - 1) : 0;
    step.at -= before, step.place -= before;
    return step;
}

// STEPS steps from `number` on. A `whole` round, the usual kind, ends before `end`.
INLINE void take_round(Slot *totals, const Index *offsets, Index number, Index end, bool whole, const global Src *src,
                       const global Run *runs, Shape shape, Norm norm) {
    Index last_vector = (shape.size & -WIDTH) - WIDTH;
    Step steps[SLOTS * STEPS];
    SrcVector loaded[SLOTS * STEPS];
    bool counts[STEPS];
    UNROLL for (int n = 0; n < STEPS; n++, number += shape.team.members.by) {
        counts[n] = whole || number < end;
        Step shared = step_at(number, counts[n], end - 1, runs, shape);
        UNROLL for (int s = 0; s < SLOTS; s++) {
            Step step = steps[n * SLOTS + s] = step_of_slot(shared, offsets[s]);
            loaded[n * SLOTS + s] = VECTOR_AT(src + (Offset)(RAGGED ? LEAST(step.at, last_vector) : step.at));
        }
    }
    UNROLL for (int n = 0; n < SLOTS * STEPS; n++) {
        Terms terms = terms_of(loaded[n], norm);
#if RAGGED
        if (steps[n].place < 0 || steps[n].place + WIDTH > steps[n].length) {
            if (steps[n].at > last_vector) terms = terms_of(gather_at_edge(src, steps[n].at, 1, shape.size), norm);
            terms = terms_within(terms, steps[n].place, steps[n].length);
        }
#endif
#if ROWS
        Slot more = PASTE(fold, WIDTH)(terms);
#else
        Slot more = terms;
#endif
        if (RAGGED || (RUNS == LISTED ? steps[n].place < steps[n].length : counts[n / SLOTS]))
            totals[n % SLOTS] = COMBINE(totals[n % SLOTS], more);
    }
}

INLINE void join_splits(OUTPUTS, Team team, Seat seat, local Slot *board) {
    const volatile global Slot *fresh = partials;
    Slot total = START;
    Index splits = seat.taken && seat.slot < output.slots ? output.splits : 0;
    _Pragma("unroll 8") for (Index split = seat.member; split < splits; split += team.members.by) {
        Slot partial = fresh[split * output.slots + seat.slot];
        total = COMBINE(total, partial);
    }
    total = join(total, team, seat, true, board);
    if (splits && seat.member == 0) write_results(dst, seat.slot, total, output, norm);
}

#if TICKETS
// Whether every other split has delivered. The count wraps to 0, ready for the next launch.
INLINE bool is_last(global uint *ticket, uint splits, local uint *drawn) {
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        uint before;
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(before)
                     : "l"(ticket), "r"(splits - 1) : "memory");
        *drawn = before;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return *drawn == splits - 1;
}
#endif

KERNEL reduce(OUTPUTS, INPUTS) {
    local Slot board[BOARD || TICKETS ? GROUP : 1];
    const Team team = shape.team;
    Index split = get_group_id(0), group = take_digit(&split, shape.groups);
    Seat seat = seat_in(team, group * team.slots * SLOTS);
    Index offsets[SLOTS];
    Slot totals[SLOTS];
    UNROLL for (int s = 0; s < SLOTS; s++) {
        offsets[s] = kept_offset(LEAST(seat.slot + s * team.slots, output.slots - 1), kept, shape);
        totals[s] = START;
    }

    Index number = split * shape.share + seat.member;
    Index end = seat.taken ? LEAST((split + 1) * shape.share, shape.steps) : 0;
    // The bound is the same for a whole team, whose members would else wait for each other's rounds.
    Index whole_end = end - STEPS * team.members.by + seat.member;
    _Pragma("unroll 1") for (; !RAGGED && number <= whole_end; number += STEPS * team.members.by)
        take_round(totals, offsets, number, end, true, src, runs, shape, norm);
    _Pragma("unroll 1") for (; number < end; number += STEPS * team.members.by)
        take_round(totals, offsets, number, end, false, src, runs, shape, norm);

    UNROLL for (int s = 0; s < SLOTS; s++) {
        Slot total = join(totals[s], team, seat, BOARD, board);
        Index slot = seat.slot + s * team.slots;
        if (seat.taken && seat.member == 0 && slot < output.slots)
            deliver(dst, partials, output, norm, split, slot, total);
    }
#if TICKETS
    local uint drawn;
    if (is_last(tickets + group, output.splits, &drawn)) join_splits(dst, partials, output, norm, team, seat, board);
#endif
}

KERNEL combine(OUTPUTS, Team team) {
    local Slot board[GROUP];
    join_splits(dst, partials, output, norm, team, seat_in(team, (Index)get_group_id(0) * team.slots), board);
}
