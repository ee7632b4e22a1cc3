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
//
//   LAST_GROUP_COMBINES  the split that ends last combines them all, which saves the launch of `combine`

#define RADIX 8  // totals that an item takes from local memory between two barriers
#define PARTIALS_IN_FLIGHT (sizeof(Total) > WIDEST_ACCESS ? 4 : 8)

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

INLINE void combine_splits(DST_PARAMETERS, Teams teams, Member member, local Total *exchange) {
    const volatile global Total *written = partials;  // by other groups, so no cached copy will do
    Total total = INITIAL;
    Index splits = member.is_active && member.output < dst_shape.outputs ? dst_shape.splits : 0;
    NO_UNROLL for (Index split = member.rank; split < splits;) {
        Total loaded[PARTIALS_IN_FLIGHT];
        UNROLL for (int j = 0; j < PARTIALS_IN_FLIGHT; j++, split += teams.size) {
            loaded[j] = INITIAL;
            if (split < splits) loaded[j] = written[split * dst_shape.outputs + member.output];
        }
        UNROLL for (int j = 0; j < PARTIALS_IN_FLIGHT; j++)
            total = COMBINE(total, loaded[j]);
    }
    total = reduce_team(total, teams, member, true, exchange);
    if (splits && member.rank == 0) store_output(dst, member.output, total, dst_shape, norm POST_OP_ARGUMENTS);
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

// A team combines the splits of one output.
KERNEL combine(DST_PARAMETERS, Teams teams) {
    local Total exchange[GROUP];
    Member member = member_of(teams, (Index)get_group_id(0) * teams_per_group(teams));
    combine_splits(DST_ARGUMENTS, teams, member, exchange);
}
