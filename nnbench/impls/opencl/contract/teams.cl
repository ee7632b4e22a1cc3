// The form for groups. A team of items shares a slot, and joins its totals at the end. An item serves SLOTS
// slots, and has STEPS loads in flight for each, so that short rows fill the memory's pipes as long ones do.
// RAGGED: rows are read as the aligned vectors that cover them. ONE_RUN: the table of runs is not needed.
// BOARD: teams join through local memory, and SLOTS is 1.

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

// Where a step lies: `at` from a result's offset, and `place` elements into a run of `length`.
typedef struct { Index at, place, length; } Step;

INLINE Step step_at(Index number, Index end, const global Run *runs, Shape shape) {
    Run run = shape.first_run;
    Index place = number;
    if (!ONE_RUN) {
        Index which = LEAST(number, end - 1);
        place = take_digit(&which, shape.steps_in_run);
        run = runs[which];
    }
    Step step = {run.offset + place * (ROWS ? WIDTH : shape.stride), ROWS ? place * WIDTH : place,
                 number < end ? run.length : -WIDTH};
    return step;
}

// The same, moved back to an aligned address.
INLINE Step step_of_slot(Step step, Index offset) {
    step.at += offset;
    int before = RAGGED ? step.at & (WIDTH - 1) : 0;
    step.at -= before, step.place -= before;
    return step;
}

KERNEL reduce(OUTPUTS, INPUTS) {
    local Slot board[BOARD ? GROUP : 1];
    Seat seat = seat_in(shape.team);
    Index split = get_group_id(0), first = take_digit(&split, shape.groups) * (seat.slots * SLOTS) + seat.slot;
    Index offsets[SLOTS], end = LEAST((split + 1) * shape.share, shape.steps);
    Slot totals[SLOTS];
    UNROLL for (int s = 0; s < SLOTS; s++) {
        offsets[s] = kept_offset(LEAST(first + s * seat.slots, output.slots - 1), kept, shape.dimensions);
        totals[s] = START;
    }

    _Pragma("unroll 1")
    for (Index number = split * shape.share + seat.member; number < end; number += STEPS * shape.team.members) {
        Step steps[SLOTS * STEPS];
        SrcVector loaded[SLOTS * STEPS];
        UNROLL for (int n = 0; n < SLOTS * STEPS; n++) {
            Step step = step_at(number + n / SLOTS * shape.team.members, end, runs, shape);
            steps[n] = step = step_of_slot(step, offsets[n % SLOTS]);
            loaded[n] = 0;
            if (step.place < step.length)
                loaded[n] = RAGGED ? vector_near_edge(src, step.at, shape.size) : VECTOR_AT(src + step.at);
        }
        UNROLL for (int n = 0; n < SLOTS * STEPS; n++) {
            Terms terms = terms_of(loaded[n], norm);
#if RAGGED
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
}

KERNEL combine(OUTPUTS, Team team) {
    local Slot board[GROUP];
    Seat seat = seat_in(team);
    Index slot = (Index)get_group_id(0) * seat.slots + seat.slot;
    Slot total = START;
    if (slot < output.slots) {
        _Pragma("unroll 4") for (Index split = seat.member; split < output.splits; split += team.members) {
            Slot partial = partials[split * output.slots + slot];
            total = COMBINE(total, partial);
        }
    }
    total = join(total, team, seat, true, board);
    if (seat.member == 0 && slot < output.slots) write_results(dst, slot, total, output, norm);
}
