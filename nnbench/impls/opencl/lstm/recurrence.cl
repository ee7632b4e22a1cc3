// What the two recurrences on tensor cores share.

#define WIDTH 1
#include "cell.cl"

// They run the stages from `first` up to `end`: a step has one, or two with a projection. The operands h and
// `unprojected` have `padded_rows` rows for each direction, which are `h_width` and `p.pitch` wide.
#define RECURRENCE_ARGUMENTS \
    LAYER_ARGUMENTS, global const STORED(T) *from_input, global const ushort *r, global const ushort *proj, \
    const Scales scales, global const float *h0_scales, global ushort *h, int h_width, int padded_rows, \
    global int *gave_up, int first, int end

// How often a group looks for another's result, for a second or so. Then it gives up, and never waits again.
#define PATIENCE (1 << 21)

INLINE bool keep_waiting(int *patience, global int *gave_up) {
    if (*patience) return (*patience)--;
    *gave_up = 1;
    return false;
}

INLINE global const STORED(T) *input_gates(const Layer p, global const STORED(T) *from_input, int direction, int step,
                                           int row, int length, int cell) {
    long time = (long)direction * p.steps + time_of(p, direction, step, length);
    return from_input + ((time * p.rows + row) * p.pitch + cell) * 4;
}

// `a` holds the gates i, f, z and o, with their bias.
INLINE Cell advance(const Layer p, global const float *peep, int direction, int cell, float4 a, float c) {
    float o_peep = 0.0f;
    if (peep) {
        peep += 3 * direction * p.pitch + cell;
        a.x += peep[0] * c;
        a.y += peep[p.pitch] * c;
        o_peep = peep[2 * p.pitch];
    }
    Cell new = remember(p, direction, a.x, a.y, a.z, c);
    return reveal(p, direction, new, peep ? a.w + o_peep * new.c : a.w);
}

INLINE float project(const Layer p, global const float *proj_bias, int at, float sum) {
    return clipped(sum + proj_bias[at], p.proj_clip);
}
