// The recurrence for few cells, on tensor cores. A group holds all weights in its registers and takes four rows
// through all steps. It is fast because h passes only through local memory, with one barrier a step, and no group
// waits for another.
//
// CHUNKS    chunks of h; a warp owns eight of their cells
// X_CHUNKS  those of x if FUSED, in 16 bits. x then goes after h straight from src, and this is the only launch.
//
// A fused step multiplies the next step's x while it updates the cells.
// A row takes two of an MMA's eight columns, one for each plane. A lane's sums are then the gates of one cell.

#define ROWS 4
#define ITEMS (ROWS * CHUNKS * CHUNK / OUTPUTS)
#define ALL_CHUNKS (CHUNKS + X_CHUNKS)
#define OWN_CELL ((int)((uint)get_local_id(0) / ROWS))
#define UPDATES true
#define AHEAD 4  // steps whose inputs are loaded together, since a load takes longer than a step
#define FOR_AHEAD UNROLL for (int i = 0; i < AHEAD; i++)
// A work-item moves the channels of x that lie a multiple of the cells after its own cell.
#define OWN_INPUTS ((X_CHUNKS + CHUNKS - 1) / CHUNKS)
#define FOR_OWN_INPUTS UNROLL for (int j = 0, k = OWN_CELL; j < OWN_INPUTS; j++, k += CHUNKS * CHUNK)
#include "../recurrence.cl"
#include "../state.cl"

// What a work-item loads for a step: W x + b, or if FUSED its part of x two steps on.
#if FUSED
typedef struct { uint values[OWN_INPUTS]; } Input;

INLINE Input load_x(const Layer p, global const ushort *row, bool present) {
    Input input;
    FOR_OWN_INPUTS input.values[j] = present && k < p.inputs ? row[wide_product(k, p.src.channel)] : 0;
    return input;
}

INLINE void put_x(Input input, local ushort *own_place) {
    FOR_OWN_INPUTS if (k < X_CHUNKS * CHUNK) own_place[(j + 1) * CHUNKS * 8 * CHUNK] = input.values[j];
}
#else
typedef Four Input;
#endif

// The product of the work-item's cell with the chunks from `first` up to `end`. `state` holds each lane's part of each.
INLINE float4 multiply(const uint4 *held, global const uint4 *fragments, local const uint4 *state, int first, int end) {
    float sums[PLANES][2][4] = {0};
    UNROLL for (int at = 0; at < ALL_CHUNKS * CHUNK_FRAGMENTS; at++) {
        int gate_pair = at % 2;
        int plane = at / 2 % PLANES;
        int half_chunk = at / 2 / PLANES % 2;
        int chunk = at / CHUNK_FRAGMENTS;
        if (chunk < first || chunk >= end) continue;
#if PTX
        uint4 part = state[32 * chunk + (uint)get_local_id(0) % 32];
        mma(sums[plane][gate_pair], held[at], half_chunk ? part.hi : part.lo);
#else
        mma(sums[plane][gate_pair], fragments + at * ITEMS, (local const uint2 *)(state + 32 * chunk) + half_chunk);
#endif
    }
#define GATE(pair, at) join_planes(sums[0][pair][at], sums[0][pair][at + 1] + sums[SPLIT][pair][at])
    return (float4)(GATE(0, 0), GATE(0, 2), GATE(1, 0), GATE(1, 2));
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void recur(RECURRENCE_ARGUMENTS) {
    local uint4 states[1 + ROUNDS][32 * ALL_CHUNKS];  // two for h, which saves a barrier, and one for a second round
    uint item = get_local_id(0);
    uint first_row = ROWS * get_group_id(0);
    uint row = first_row + item % ROWS;
    global const uint4 *fragments = (global const uint4 *)packed + DIRECTION * ALL_CHUNKS * CHUNK_FRAGMENTS * ITEMS;
    uint4 held[ALL_CHUNKS * CHUNK_FRAGMENTS];
    if (PTX) UNROLL for (int at = 0; at < ALL_CHUNKS * CHUNK_FRAGMENTS; at++) held[at] = fragments[at * ITEMS + item];
    State own = load_state(RECURRENCE, row, 0);
    int output_stride = output_stride_of(p);
    uint own_place = opaque((OWN_CHANNEL / CHUNK * 8 + 2 * (item % ROWS)) * CHUNK + OWN_CHANNEL % CHUNK);

    // Put h0 into local memory, and if FUSED, the first two steps' x.
#if FUSED
    int length = length_of(p, lens, row);
    long input_stride = p.reversed >> DIRECTION & 1 ? -(long)p.src.time : p.src.time;
    global const ushort *x_row = src + place_in(p.src, time_of(p, DIRECTION, 0, length), row, DIRECTION, 0);
    float4 own_bias = gate_bias[DIRECTION * p.pitch + OWN_CELL];
    ((local ushort *)states[0])[own_place] = h0 && own.length ? h0[place_in(p.h0, 0, row, DIRECTION, OWN_CELL)] : 0;
    put_x(load_x(p, x_row, length > 0), (local ushort *)states[1] + own_place);
    x_row += input_stride;
    put_x(load_x(p, x_row, length > 1), (local ushort *)states[0] + own_place);
    if (!length && row < p.rows) start_channel(LAYER, h0, c0, DIRECTION, row, OWN_CELL);
    barrier(CLK_LOCAL_MEM_FENCE);
    float4 from_x = own_bias + multiply(held, fragments, states[1], CHUNKS, ALL_CHUNKS);
#else
    if (item < 32 * CHUNKS) {
        uint from = row_in(h, DIRECTION, 0, min(first_row + item % 32 / 8, (uint)p.rows - 1));
        uint at = place_in_chunks(from, item / 32 * CHUNK + item % 4 * 8, item / 4 % PLANES, h.width);
        states[0][item] = *(global const uint4 *)(workspace + h.values + at);
    }
    if (SPLIT && own.length) own.h_scale = *scale_of(workspace, h, row_in(h, DIRECTION, 0, row));
    uint input_stride = opaque(p.rows * p.pitch);
#endif

    Input inputs[AHEAD], coming[AHEAD];
    for (int block = -AHEAD; block < p.steps; block += AHEAD) {
        // Take the inputs of this block of steps, and ask for those of the next.
        FOR_AHEAD {
            inputs[i] = coming[i];
#if FUSED
            x_row += input_stride;
            coming[i] = load_x(p, x_row, block + AHEAD + i + 2 < length);
#else
            coming[i] = block + AHEAD + i < own.length ? from_input[own.input] : (Four)0;
            own.input += input_stride;
#endif
        }
        NO_UNROLL for (int step = max(block, 0); step < min(block + AHEAD, p.steps); step++) {
            UNROLL for (int round = 0; round < ROUNDS; round++) {
                local ushort *next_state = (local ushort *)states[ENDS_STEP(round) ? ~step & 1 : 2];
                barrier(CLK_LOCAL_MEM_FENCE);
                float4 a = multiply(held, fragments, states[round ? 2 : step & 1], 0, CHUNKS);
#if FUSED
                a += from_x;
                if (ENDS_STEP(round)) {
                    from_x = own_bias + multiply(held, fragments, states[step & 1], CHUNKS, ALL_CHUNKS);
                    put_x(inputs[0], next_state + own_place);
                }
#else
                a = (SPLIT ? a * SCALE_OF_R(scales.r) * own.h_scale : a) + WIDEN_FOUR(inputs[0]);
#endif
                Cell new = advance_cell(LAYER, own_site(own, row, step), ENDS_STEP(round), a, own.c, &own.carried);
                Outputs values = handed_on(scales, own, step, new);
                UNROLL for (int plane = 0; plane < PLANES; plane++)
                    FOR_OUTPUTS
                        next_state[own_place + plane * CHUNK + output] = PLANE_OF(1, plane, output_of(values, output));
#if RECORDS
                record_cell(LAYER, TAPE, own_site(own, row, step), ENDS_STEP(round), a, own.c, own.carried);
#endif
                if (ENDS_STEP(round)) own = finish_step(RECURRENCE, own, row, step, new);
            }
            own.output += output_stride;
            FOR_AHEAD if (i) inputs[i - 1] = inputs[i];
        }
    }
    store_state(RECURRENCE, own, row);
}
