// The recurrence for few cells. A group holds all weights in its registers and takes four rows through all steps,
// so h only passes through local memory and no group waits for another.
//
// CHUNKS  chunks of h; each has four warps, which own eight cells each
//
// A row takes two of a product's eight columns, one for each plane. A lane's sums are then the gates of one cell.

#define ITEMS (128 * CHUNKS)
#define OWN_CELL ((int)((uint)get_local_id(0) / 4))
#define UPDATES true
#define AHEAD 4  // steps whose inputs are loaded together, since a load takes longer than a step
#define FOR_AHEAD UNROLL for (int i = 0; i < AHEAD; i++)
#include "recurrence.cl"
#include "own.cl"

// R h for the work-item's cell. `state` holds, for each chunk, each lane's part of h.
INLINE float4 multiply(const uint4 *held, global const uint4 *fragments, local const uint4 *state) {
    float sums[PLANES][2][4] = {0};
    UNROLL for (int at = 0; at < CHUNKS * FRAGMENTS; at++) {
        int gates = at % 2, low = at / 2 % PLANES, later = at / 2 / PLANES % 2, chunk = at / FRAGMENTS;
#if HOPPER
        uint4 part = state[32 * chunk + (uint)get_local_id(0) % 32];
        warp_product(sums[low][gates], held[at], later ? part.hi : part.lo);
#else
        warp_product(sums[low][gates], fragments + at * ITEMS, (local const uint2 *)(state + 32 * chunk) + later);
#endif
    }
#define GATE(gates, at) join_planes(sums[0][gates][at], sums[0][gates][at + 1] + sums[SPLIT][gates][at])
    return (float4)(GATE(0, 0), GATE(0, 2), GATE(1, 0), GATE(1, 2));
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS) {
    local uint4 states[2][32 * CHUNKS];  // in turns, which saves a barrier
    uint item = get_local_id(0), first_row = 4 * get_group_id(0), row = first_row + item % 4;
    global const uint4 *fragments = (global const uint4 *)packed + DIRECTION * CHUNKS * FRAGMENTS * ITEMS;
    uint4 held[CHUNKS * FRAGMENTS];
    UNROLL for (int at = 0; at < HOPPER * CHUNKS * FRAGMENTS; at++) held[at] = fragments[at * ITEMS + item];
    if (item < 32 * CHUNKS) {
        uint from = row_in(h, DIRECTION, 0, min(first_row + item % 32 / 8, (uint)p.rows - 1));
        uint at = place_in_chunks(from, item / 32 * CHUNK + item % 4 * 8, item / 4 % PLANES, h.width);
        states[0][item] = *(global const uint4 *)(workspace + h.values + at);
    }
    Own own = take_up(RECURRENCE, row, 0);
    if (SPLIT && own.length) own.h_scale = *scale_of(workspace, h, row_in(h, DIRECTION, 0, row));
    uint input_stride = settled(p.rows * p.pitch), output_stride = output_stride_of(p);
    uint own_place = settled((OWN_CELL / CHUNK * 8 + 2 * (item % 4)) * CHUNK + OWN_CELL % CHUNK);

    Four inputs[AHEAD], coming[AHEAD];
    for (int block = -AHEAD; block < p.steps; block += AHEAD) {
        FOR_AHEAD {
            inputs[i] = coming[i];
            coming[i] = block + AHEAD + i < own.length ? from_input[own.input] : (Four)0;
            own.input += input_stride;
        }
        _Pragma("nounroll") for (int step = max(block, 0); step < min(block + AHEAD, p.steps); step++) {
            barrier(CLK_LOCAL_MEM_FENCE);
            float4 a = multiply(held, fragments, states[step & 1]);
            if (SPLIT) a = a * scales.r * own.h_scale;
            Cell new = advance(p, peep, DIRECTION, OWN_CELL, a + WIDEN_FOUR(inputs[0]), own.c);
            float value = step < own.length ? new.h * CELL_OUTPUT_SCALE : 0.0f;
            UNROLL for (int plane = 0; plane < PLANES; plane++)
                ((local ushort *)states[~step & 1])[own_place + plane * CHUNK] = PLANE_OF(1, plane, value);
            own = finish_step(RECURRENCE, own, row, step, new);
            own.output += output_stride;
            FOR_AHEAD if (i) inputs[i - 1] = inputs[i];
        }
    }
    lay_down(RECURRENCE, own, row);
}
