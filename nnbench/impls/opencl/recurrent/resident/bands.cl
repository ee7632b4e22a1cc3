// A group's product of resident weights with a band of rows, which other groups may still be writing.
//
// A row's place starts unwritten. A work-item loads its part of the band until no such NaN is left in it. The data is
// its own flag, so handing it on costs one trip through the cache, and needs no fence.
//
// mma.cl and fma.cl each define these:
//
// Product          a group's weights, as Fragments: the first HELD are in registers, and the last only in `packed`
// request_weights  starts loading them, and await_weights finishes that
// places_of        where a work-item's part of a band lies; rows past the end repeat the last one
// request          starts loading that part into an Operand, and is_complete tells whether all of it was written
// multiply         adds the product with the matrix that begins at the fragment `matrix` to the work-item's Sums
// share            leaves PARTS partial sums for each row and cell in local memory

#define ITEMS (32 * WARPS)
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define MOST_CHUNKS GREATER(CHUNKS, GREATER(X_CHUNKS, PROJ_CHUNKS))

#if FMA
#include "fma.cl"
#else
#include "mma.cl"
#endif

// Follows a request.
INLINE void await(Operand *operand, global const ushort *matrix, Places places, int *patience,
                  global int *gave_up) {
    if (STEPWISE) return;
#if ON_CPU
    // A CPU runs a group's work-items one after another. So all must have published before one polls, and they must
    // not each wait in vain.
    barrier(CLK_LOCAL_MEM_FENCE);
    *patience = first_patience(gave_up);
#endif
    if (is_complete(operand)) return;
    do request(operand, matrix, places);
    while (!is_complete(operand) && keep_waiting(patience, gave_up));
    renew(patience);
}

// `seen` is what a load from there gave.
INLINE float await_scale(volatile global const float *at, float seen, int *patience, global int *gave_up) {
    while (!STEPWISE && isnan(seen) && keep_waiting(patience, gave_up)) seen = *at;
    return seen;
}

INLINE void publish(float value, global ushort *at) { store_operand(value, at, CHUNK_ROWS * CHUNK); }

INLINE void publish_outputs(Outputs values, global ushort *at) {
#if OUTPUTS == 1
    publish(values, at);
#else
    store_four_operands(values, at, CHUNK_ROWS * CHUNK);
#endif
}

#define PARTS_AT_ONCE (PARTS < 8 ? PARTS : 8)  // more would take the weights' registers

INLINE float4 total_of_some(local const float4 *parts) {
    float4 sums[2];
    UNROLL for (int part = 0; part < PARTS_AT_ONCE; part++) {
        float4 value = parts[part * BAND * PART_PITCH];
        sums[part % 2] = part < 2 ? value : sums[part % 2] + value;
    }
    return sums[0] + sums[1];
}

// The four gates of a cell, from the partial sums.
INLINE float4 total(local const float4 *parts, int row, int cell) {
    parts += row * PART_PITCH + cell;
    float4 sum = total_of_some(parts);
    NO_UNROLL for (int part = PARTS_AT_ONCE; part < PARTS; part += PARTS_AT_ONCE)
        sum += total_of_some(parts + part * BAND * PART_PITCH);
    return sum;
}
