// Layer norm across the groups that share a row, on tensor cores. They hand each other their sums as they do h.
//
// NORMS  exchanges in a step: 1, or 2 if the output gate has a peephole, which needs the new c
//
// The emulation cannot wait. It runs a phase 1 + NORMS times, and each `attempt` gets one exchange further.

#define NORM_DELAY 400  // cycles until the other groups' sums have probably arrived

typedef struct {
    global const float4 *gain, *bias;  // of the four gates
    global uint4 *places;  // for each step, row, exchange and group: the sums, and the sums of squares
    local float4 *lanes;
    int attempt;
    int *patience;
    global int *gave_up;
} Norm;

#if NORMS
// The sum over the CELLS work-items that have the same row.
INLINE float4 sum_along_row(float4 v, local float4 *lanes) {
#if PTX
#define OTHERS(value) as_float(shuffle_xor(as_uint(value), bit))
    UNROLL for (int bit = 1; bit < CELLS; bit *= 2) v += (float4)(OTHERS(v.x), OTHERS(v.y), OTHERS(v.z), OTHERS(v.w));
#else
    lanes[get_local_id(0)] = v;
    barrier(CLK_LOCAL_MEM_FENCE);
    v = 0.0f;
    for (int cell = 0; cell < CELLS; cell++) v += lanes[get_local_id(0) / CELLS * CELLS + cell];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    return v;
}

INLINE float4 normalised(const Layer p, Norm norm, int exchange, float4 u) {
    uint lane = (uint)get_local_id(0) % CELLS;
    uint groups = get_num_groups(0);
    global uint4 *places = norm.places + 2 * exchange * groups;

    // Publish this group's sums.
    u = OWN_CELL < p.cells ? u : 0.0f;
    float4 sums = sum_along_row(u, norm.lanes);
    float4 squares = sum_along_row(u * u, norm.lanes);
    uint4 bits = min(as_uint4(lane ? squares : sums), UNWRITTEN_WORD - 1);
    if (lane < 2 && norm.attempt >= exchange) store_relaxed_16_bytes(bits, places + 2 * get_group_id(0) + lane);
    float4 gain = *norm.gain;
    float4 bias = *norm.bias;
    float per_cell = 1.0f / p.cells;
    pause(NORM_DELAY);

    // Gather those of all groups.
    sums = 0.0f;
    squares = 0.0f;
    for (uint group = lane; group < groups && norm.attempt > exchange; group += CELLS) {
        uint4 their_sums, their_squares;
        do {
            their_sums = load_relaxed(places + 2 * group);
            their_squares = load_relaxed(places + 2 * group + 1);
        } while (any(max(their_sums, their_squares) == UNWRITTEN_WORD) && keep_waiting(norm.patience, norm.gave_up));
        renew(norm.patience);
        sums += as_float4(their_sums);
        squares += as_float4(their_squares);
    }
    float4 mean = sum_along_row(sums, norm.lanes) * per_cell;
    float4 variance = max(sum_along_row(squares, norm.lanes) * per_cell - mean * mean, 0.0f);
    return (u - mean) * rsqrt(variance + LN_EPS) * gain + bias;
}

// As update_cell, but `u` lacks the bias.
INLINE Cell update_normalised_cell(const Layer p, global const float *peep, Norm norm, float4 u, float c) {
    float3 peepholes = PEEPS ? peepholes_of(p, peep, DIRECTION, OWN_CELL) : 0.0f;
    if (PEEPS) u.xy += peepholes.xy * c;
    float4 a = normalised(p, norm, 0, u);
    Cell new = update_c(p, DIRECTION, a.x, a.y, a.z, c);
    if (PEEPS) a = normalised(p, norm, 1, u.w + peepholes.z * new.c);
    return compute_h(p, DIRECTION, new, a.w);
}
#endif
