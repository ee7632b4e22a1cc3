// Layer norm across the groups that share a row. They hand each other their sums as they do h.
//
// NORMS  exchanges in a step: 0 without layer norm, and 2 if the output gate has a peephole, which needs the new c
//
// The plain form cannot wait. It runs a stage 1 + NORMS times, and each `attempt` gets one exchange further.

#define NORM_DELAY 400  // cycles until the other groups' sums have probably arrived

typedef struct {
    global const float4 *gain, *bias;  // of the four gates
    global uint4 *places;  // of one row and step: for each exchange and group, the sums and the sums of squares
    local float4 *lanes;
    int attempt, *patience;
    global int *gave_up;
} Norm;

// Over the CELLS work-items that have the same row.
INLINE float4 sum_along_row(float4 v, local float4 *lanes) {
#if HOPPER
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
    uint lane = (uint)get_local_id(0) % CELLS, groups = get_num_groups(0);
    global uint4 *places = norm.places + 2 * exchange * groups;
    u = OWN_CELL < p.cells ? u : 0.0f;
    float4 sums = sum_along_row(u, norm.lanes), squares = sum_along_row(u * u, norm.lanes);
    if (lane < 2 && norm.attempt >= exchange)
        store_relaxed_16_bytes(min(as_uint4(lane ? squares : sums), ~1u), places + 2 * get_group_id(0) + lane);
    float4 gain = *norm.gain, bias = *norm.bias;
    float share = 1.0f / p.cells;
    sums = squares = 0.0f;
    pause(NORM_DELAY);
    for (uint group = lane; group < groups && norm.attempt > exchange; group += CELLS) {
        uint4 a, b;
        do a = load_relaxed(places + 2 * group), b = load_relaxed(places + 2 * group + 1);
        while (any(max(a, b) == ~0u) && keep_waiting(norm.patience, norm.gave_up));
        renew(norm.patience);
        sums += as_float4(a), squares += as_float4(b);
    }
    float4 mean = sum_along_row(sums, norm.lanes) * share;
    float4 variance = max(sum_along_row(squares, norm.lanes) * share - mean * mean, 0.0f);
    return (u - mean) * rsqrt(variance + LN_EPS) * gain + bias;
}

// As `advance`, but `u` lacks the bias.
INLINE Cell update_normalised_cell(const Layer p, global const float *peep, Norm norm, float4 u, float c) {
    if (NORMS > 1) peep += 3 * DIRECTION * p.pitch + OWN_CELL, u.xy += (float2)(peep[0], peep[p.pitch]) * c;
    float4 a = normalised(p, norm, 0, u);
    Cell new = update_c(p, DIRECTION, a.x, a.y, a.z, c);
    if (NORMS > 1) a = normalised(p, norm, 1, u.w + peep[2 * p.pitch] * new.c);
    return compute_h(p, DIRECTION, new, a.w);
}
