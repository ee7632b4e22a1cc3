// Turns src and h0 into operands, whatever their layout, and readies what the recurrence waits on.

#include "layer.cl"
#include "operands.cl"

INLINE float8 load_eight(global const STORED(T) *row, long stride, int k, int count) {
    if (!row) return 0.0f;
    if (stride == 1 && k + 8 <= count && (size_t)row % (8 * SIZE(T)) == 0)
        return WIDEN_EIGHT(load_aligned_eight(row + k));
    float values[8];
    UNROLL for (int i = 0; i < 8; i++) values[i] = k + i < count ? LOAD(T, 1, row + (k + i) * stride) : 0.0f;
    return (float8)(values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7]);
}

// The power of two that brings a row's greatest finite magnitude just below 2^15.
INLINE int exponent_for(global const STORED(T) *row, long stride, int count, local int *greatest) {
    if (!get_local_id(0)) *greatest = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    int8 own = 0;  // exponents plus one, which makes that of infinity 0
    for (int k = 8 * get_local_id(0); k < count; k += 8 * get_local_size(0))
        own = max(own, (as_int8(load_eight(row, stride, k, count)) >> 23) + 1 & 255);
    int4 four = max(own.lo, own.hi);
    atomic_max(greatest, max(max(four.x, four.y), max(four.z, four.w)));
    barrier(CLK_LOCAL_MEM_FENCE);
    return min(128 + 14 - *greatest, 100);
}

// A group takes one row: of src, or after the last step, of the start state. h goes into lines if `h_tile_rows`
// is given, and else into chunks. The groups after those start the cells.
// Together the groups fill `signals`, from `first_signal` on, with `silence`.
kernel void stage(LAYER_ARGUMENTS, global const STORED(T) *src, global const STORED(T) *h0, global const void *c0,
                  global ushort *x, global float *x_scales, int x_rows, int x_width, int x_tile_rows,
                  global ushort *h, global float *h_scales, int h_rows, int h_width, int h_tile_rows,
                  global uint4 *signals, long first_signal, long end_signal, int silence) {
    local int greatest;
    int lane = get_local_id(0), lanes = get_local_size(0), direction = get_group_id(1);
    int row = (uint)get_group_id(0) % p.rows, time = (uint)get_group_id(0) / p.rows;
    bool state = time == p.steps;
    for (long at = first_signal + direction * get_global_size(0) + get_global_id(0); at < end_signal;
         at += p.directions * get_global_size(0))
        signals[at] = (uint)silence;
    if (time > p.steps) {
        uint channels = max(p.pitch, p.outputs), at = get_global_id(0) - times((p.steps + 1) * p.rows, lanes);
        if (at / channels < p.rows) start_channel(LAYER, h0, c0, direction, at / channels, at % channels);
        return;
    }
    if (!state && direction >= p.feeds) return;

    global const STORED(T) *from = !state ? src + place_in(p.src, time, row, direction, 0)
                                   : h0   ? h0 + place_in(p.h0, 0, row, direction, 0) : 0;
    long stride = state ? p.h0.channel : p.src.channel;
    uint to = state ? direction * h_rows + row : direction * x_rows + get_group_id(0);
    int count = state ? p.recurrents : p.inputs, width = state ? h_width : x_width;
    int tile_rows = state ? h_tile_rows : x_tile_rows;
    int exponent = SPLIT ? exponent_for(from, stride, count, &greatest) : 0;
    if (SPLIT && !lane) (state ? h_scales : x_scales)[to] = as_float(127 - exponent << 23);
    for (int k = 8 * lane; k < width; k += 8 * lanes) {
        float8 values = load_eight(from, stride, k, count) * as_float(127 + exponent << 23);
        UNROLL for (int plane = 0; plane < PLANES; plane++) {
            long at = tile_rows ? place_in_lines(to, k, plane, tile_rows, width) : place_in_chunks(to, k, plane, width);
            // All ones is a NaN that means "not yet written".
            store_16_bytes(as_uint4(min(PLANE_OF(8, plane, values), (ushort)0xfffe)), (state ? h : x) + at);
        }
    }
}
