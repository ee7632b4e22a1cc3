// The form for groups. A team of items shares a slot, and joins its totals at the end. An item serves SLOTS
// slots, and has STEPS loads in flight for each, so that short rows fill the memory's pipes as long ones do.
// RAGGED: rows are read as the aligned vectors that cover them. ONE_RUN: the table of runs is not needed.
// BOARD: teams join through local memory. TICKETS: the split that ends last joins them all, which saves the launch
// of `combine`. With either, SLOTS is 1.

#define WARP 32  // NVIDIA's items that can exchange values without local memory

typedef struct { int slot, member, slots; } Seat;  // within the group

INLINE Seat seat_in(Team team) {
    int item = get_local_id(0), abreast = team.abreast, shift = 31 - clz((int)team.members);
    int beside = item & (abreast - 1), above = item >> (31 - clz(abreast));
    Seat seat = {(above >> shift) * abreast + beside, above & (team.members - 1), GROUP >> shift};
    return seat;
}

// Member 0 gets the team's total. A team that lies within a warp needs no board.
INLINE Slot join(Slot total, Team team, Seat seat, bool needs_board, local Slot *board) {
    int item = get_local_id(0), spread = team.abreast * team.members, distance = team.abreast;
#if PTX
    for (; distance < LEAST(spread, WARP); distance *= 2) {
        union { Slot all; uint word[sizeof(Slot) / 4]; } other = {total};
        UNROLL for (int j = 0; j < sizeof(Slot) / 4; j++) other.word[j] = shuffle_xor(other.word[j], distance);
        total = COMBINE(total, other.all);
    }
#endif
    if (!needs_board) return total;
    board[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = distance; other < (seat.member ? 0 : spread); other += distance)
        total = COMBINE(total, board[item + other]);
    return total;
}

// Where a step lies: `at` from a result's offset, and `place` elements into a run of `length`. A step beyond a
// run or a split repeats a valid one with no length, since a branch would make one load wait for another.
typedef struct { Index at, place, length; } Step;

INLINE Step step_at(Index number, Index end, const global Run *runs, Shape shape) {
    const int unit = ROWS ? WIDTH : 1;
    Run run = shape.first_run;
    Index place = LEAST(number, end - 1);
    if (!ONE_RUN) {
        Index which = place;
        place = take_digit(&which, shape.steps_in_run);
        run = runs[which];
    }
    Step step = {run.offset + place * (ROWS ? WIDTH : shape.stride), place * unit, number < end ? run.length : 0};
    return step;
}

// The same, moved back to an aligned address.
INLINE Step step_of_slot(Step step, Index offset) {
    step.at += offset;
    int before = RAGGED ? step.at & (WIDTH - 1) : 0;
    step.at -= before, step.place -= before;
    return step;
}

INLINE void join_splits(OUTPUTS, Index slot, Team team, Seat seat, local Slot *board) {
    const volatile global Slot *fresh = partials;
    Slot total = START;
    if (slot < output.slots) {
        _Pragma("unroll 8") for (Index split = seat.member; split < output.splits; split += team.members) {
            Slot partial = fresh[split * output.slots + slot];
            total = COMBINE(total, partial);
        }
    }
    total = join(total, team, seat, true, board);
    if (seat.member == 0 && slot < output.slots) write_results(dst, slot, total, output, norm);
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
    Seat seat = seat_in(shape.team);
    Index split = get_group_id(0), group = take_digit(&split, shape.groups);
    Index first = group * (seat.slots * SLOTS) + seat.slot;
    Index offsets[SLOTS], end = LEAST((split + 1) * shape.share, shape.steps);
    Index last_vector = (shape.size & -WIDTH) - WIDTH;
    Slot totals[SLOTS];
    UNROLL for (int s = 0; s < SLOTS; s++) {
        offsets[s] = kept_offset(LEAST(first + s * seat.slots, output.slots - 1), kept, shape);
        totals[s] = START;
    }

    _Pragma("unroll 1")
    for (Index number = split * shape.share + seat.member; number < end; number += STEPS * shape.team.members) {
        Step steps[SLOTS * STEPS];
        SrcVector loaded[SLOTS * STEPS];
        UNROLL for (int n = 0; n < SLOTS * STEPS; n++) {
            Step step = step_at(number + n / SLOTS * shape.team.members, end, runs, shape);
            steps[n] = step = step_of_slot(step, offsets[n % SLOTS]);
            loaded[n] = VECTOR_AT(src + (Offset)(RAGGED ? LEAST(step.at, last_vector) : step.at));
        }
        UNROLL for (int n = 0; n < SLOTS * STEPS; n++) {
            Terms terms = terms_of(loaded[n], norm);
#if RAGGED
            if (steps[n].at > last_vector) terms = terms_of(gather_at_edge(src, steps[n].at, 1, shape.size), norm);
            terms = terms_within(terms, steps[n].place, steps[n].length);
#endif
#if ROWS
            Slot more = PASTE(fold, WIDTH)(terms);
#else
            Slot more = terms;
#endif
            if (RAGGED || steps[n].place < steps[n].length) totals[n % SLOTS] = COMBINE(totals[n % SLOTS], more);
        }
    }

    UNROLL for (int s = 0; s < SLOTS; s++) {
        Slot total = join(totals[s], shape.team, seat, BOARD, board);
        Index slot = first + s * seat.slots;
        if (seat.member == 0 && slot < output.slots) deliver(dst, partials, output, norm, split, slot, total);
    }
#if TICKETS
    local uint drawn;
    if (is_last(tickets + group, output.splits, &drawn))
        join_splits(dst, partials, output, norm, first, shape.team, seat, board);
#endif
}

KERNEL combine(OUTPUTS, Team team) {
    local Slot board[GROUP];
    Seat seat = seat_in(team);
    join_splits(dst, partials, output, norm, (Index)get_group_id(0) * seat.slots + seat.slot, team, seat, board);
}
