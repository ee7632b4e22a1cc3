// What the group forms of reduce.cl share.
//
// A team is the items that share the steps of one output. It ends by combining their totals, through warp shuffles
// where it can and else through local memory. Several teams may be interleaved, so that neighbouring items read
// neighbouring outputs and their loads coalesce. With four interleaved teams of two, a group's items are:
//
//     team   0 1 2 3 0 1 2 3 4 5 6 7 4 5 6 7 ...
//     rank   0 0 0 0 1 1 1 1 0 0 0 0 1 1 1 1 ...
//
// The kernel `reduce` is that of batches.cl or of folds.cl.

#define RADIX 8  // totals that an item takes from local memory between two barriers
#define PARTIALS_IN_FLIGHT (sizeof(Slots) > WIDEST_ACCESS ? 4 : 8)

typedef struct {
    Index output;
    Index rank;  // in the team
    bool is_active;  // the last items of a group may be left over
} Member;

INLINE Index teams_per_group(Teams teams) {
    return GROUP / (uint)(teams.interleaved * teams.size) * teams.interleaved;
}

INLINE Member member_of(Teams teams, Index first_output) {
    uint id = get_local_id(0);
    uint interleaved = teams.interleaved;
    uint first_team = id / (interleaved * (uint)teams.size) * interleaved;
    Member member = {first_output + first_team + id % interleaved, id / interleaved % (uint)teams.size,
                     first_team < teams_per_group(teams)};
    return member;
}

// Rank 0 gets the total of its team. With shuffles, a team that lies within a warp needs no local memory.
INLINE Total reduce_team(Total total, Teams teams, Member member, bool uses_local, local Total *exchange) {
    int id = get_local_id(0);
    int interleaved = teams.interleaved;
    int size = teams.size;
    int distance = 1;  // between the ranks that still hold a total
#if PTX
    for (; popcount(interleaved) == 1 && distance < size && distance * interleaved < WARP; distance *= 2) {
        WITH_WORDS(Total) other = {total};
        UNROLL for (int j = 0; j < WORDS_IN(Total); j++)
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

INLINE bool has_empty_slot(Slots loaded) {
    WITH_WORDS(Slots) slots = {loaded};
    int greatest = 0;
    UNROLL for (int top = WORDS_IN(SLOT) - 1; top < WORDS_IN(Slots); top += WORDS_IN(SLOT))
        greatest = MAX_OF(greatest, slots.word[top]);
    return greatest == UNWRITTEN;
}

// The items of a warp poll together. A warp that diverged here would run its later loads and shuffles item by item.
INLINE bool must_poll_again(bool is_incomplete) {
    uint any_item = 0;
#if LAST_SPLIT_COMBINES
    asm volatile("redux.sync.or.b32 %0, %1, -1;" : "=r"(any_item) : "r"((uint)is_incomplete));
#endif
    return any_item;
}

// Combines an item's next partial totals, which lie `stride` apart, from `first` on and before `end`.
INLINE Total take_partials(global Slots *partials, Index first, Index stride, Index end) {
    const volatile global Slots *written = partials;  // by other groups, so no cached copy will do
    Total total;
    bool is_incomplete;
    do {
        Slots loaded[PARTIALS_IN_FLIGHT];
        UNROLL for (int j = 0; j < PARTIALS_IN_FLIGHT; j++) {
            loaded[j] = INITIAL;
            if (first + j * stride < end) loaded[j] = written[first + j * stride];
        }
        total = INITIAL;
        is_incomplete = false;
        UNROLL for (int j = 0; j < PARTIALS_IN_FLIGHT; j++) {
            is_incomplete |= has_empty_slot(loaded[j]);
            Total more = CONVERT(ACC, RESULTS, loaded[j]);
            total = COMBINE(total, more);
        }
    } while (must_poll_again(is_incomplete));

#if LAST_SPLIT_COMBINES  // ready for the next launch
    WITH_WORDS(Slots) empty;
    UNROLL for (int j = 0; j < WORDS_IN(Slots); j++)
        empty.word[j] = UNWRITTEN;
    UNROLL for (int j = 0; j < PARTIALS_IN_FLIGHT; j++) {
        if (first + j * stride < end) partials[first + j * stride] = empty.all;
    }
#endif
    return total;
}

INLINE void combine_splits(DST_PARAMETERS, Teams teams, Member member, local Total *exchange) {
    const bool has_output = member.is_active && member.output < dst_shape.outputs;
    const Index stride = teams.size * dst_shape.outputs;
    const Index end = has_output ? dst_shape.splits * dst_shape.outputs : 0;
    Total total = INITIAL;
    NO_UNROLL for (Index split = 0; split < dst_shape.splits; split += PARTIALS_IN_FLIGHT * teams.size) {
        Total more = take_partials(partials, (split + member.rank) * dst_shape.outputs + member.output, stride, end);
        total = COMBINE(total, more);
    }
    total = reduce_team(total, teams, member, true, exchange);
    if (has_output && member.rank == 0) store_output(dst, member.output, total, dst_shape, norm POST_OP_ARGUMENTS);
}

// The host sees to it that the groups which wait are fewer than the compute units, so the others can always start.
INLINE void combine_if_last(DST_PARAMETERS, Index split, Teams teams, Member member, local Total *exchange) {
    if (LAST_SPLIT_COMBINES && split == dst_shape.splits - 1) {
        barrier(CLK_LOCAL_MEM_FENCE);  // `exchange` is used again
        combine_splits(DST_ARGUMENTS, teams, member, exchange);
    }
}

// A team combines the splits of one output.
KERNEL combine(DST_PARAMETERS, Teams teams) {
    local Total exchange[GROUP];
    Member member = member_of(teams, (Index)get_group_id(0) * teams_per_group(teams) + await_earlier_launch());
    combine_splits(DST_ARGUMENTS, teams, member, exchange);
}
