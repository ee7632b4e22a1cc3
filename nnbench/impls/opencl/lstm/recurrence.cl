// What the recurrences on tensor cores share.

#define WIDTH 1
#include "cell.cl"
#include "hopper.cl"

// They run the stages from `first` up to `end`: a step has one, or two if it PROJECTS. The operands h and
// `unprojected` have `padded_rows` rows for each direction, which are `h_width` and `p.pitch` wide.
#define RECURRENCE_ARGUMENTS \
    LAYER_ARGUMENTS, global const Four *from_input, global const ushort *r, global const ushort *proj, \
    const Scales scales, global const float *h0_scales, global ushort *h, int h_width, int padded_rows, \
    global int *gave_up, int first, int end
#define RECURRENCE LAYER, from_input, r, proj, scales, h0_scales, h, h_width, padded_rows, gave_up, first, end

// From a cell's output to the operand that the next stage takes.
#define CELL_OUTPUT_SCALE (!SPLIT ? 1.0f : PROJECTS ? scales.to_unprojected : scales.to_h)

// How often a group looks for another's result, for a second or so. Then it gives up, and never waits again.
// Off Hopper every stage is a launch, and there is nothing to wait for.
#define PATIENCE (HOPPER << 21)

INLINE bool keep_waiting(int *patience, global int *gave_up) {
    if (HOPPER && *patience > 1) return --*patience;
    *patience = 0;
    *gave_up = 1;
    return false;
}

INLINE void renew(int *patience) { *patience = *patience ? PATIENCE : 0; }

INLINE global const Four *input_gates(const Layer p, global const Four *from_input, int direction, int step, int row,
                                      int length, int cell) {
    from_input += times(direction * p.steps * p.rows, p.pitch) + cell;
    return from_input + times(time_of(p, direction, step, length) * p.rows + row, p.pitch);
}

// `a` holds the gates i, f, z and o, with their bias.
INLINE Cell advance(const Layer p, global const float *peep, int direction, int cell, float4 a, float c) {
    float o_peep = 0.0f;
    if (EXTRAS && peep) {
        peep += 3 * direction * p.pitch + cell;
        a.x += peep[0] * c;
        a.y += peep[p.pitch] * c;
        o_peep = peep[2 * p.pitch];
    }
    Cell new = remember(p, direction, a.x, a.y, a.z, c);
    return reveal(p, direction, new, EXTRAS && peep ? a.w + o_peep * new.c : a.w);
}

// One output from the projection's sum. Padding is zero.
INLINE float project(const Layer p, global const float *bias, const Scales scales, int channel, float sum) {
    if (SPLIT) sum = sum * scales.proj * scales.unprojected;
    return channel < p.outputs ? clipped(sum + bias[channel], p.proj_clip) : 0.0f;
}
