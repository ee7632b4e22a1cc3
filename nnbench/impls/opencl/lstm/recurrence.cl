// What the recurrences on tensor cores share.

#define WIDTH 1
#include "cells/lstm.cl"
#include "instructions.cl"
#include "preparing.cl"

// They run the stages from `first` up to `end`: a step has one, or two if it PROJECTS. A FUSED one multiplies x
// too, and starts from `gate_bias`. The others start from W x + b in `from_input`. Both go by cell and then by gate.
// `packed` holds all the matrices that the kernel multiplies by, of which the cache should keep `cached_share`.
#define RECURRENCE_ARGUMENTS \
    LAYER_ARGUMENTS, OPERAND_ARGUMENTS, global const Four *from_input, global const float4 *gate_bias, \
    global const ushort *packed, float cached_share, const Scales scales, global int *gave_up, int first, int end
#define RECURRENCE LAYER, OPERANDS, from_input, gate_bias, packed, cached_share, scales, gave_up, first, end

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

INLINE ulong place_of_input(const Layer p, int direction, int step, int row, int cell) {
    return wide_product((direction * p.steps + step) * p.rows + row, p.pitch) + cell;
}

// `a` holds the gates i, f, z and o, with their bias. PEEPS: there are peepholes.
INLINE Cell update_cell(const Layer p, global const float *peep, int direction, int cell, float4 a, float c) {
    float o_peep = 0.0f;
    if (PEEPS) {
        peep += 3 * direction * p.pitch + cell;
        a.x += peep[0] * c;
        a.y += peep[p.pitch] * c;
        o_peep = peep[2 * p.pitch];
    }
    Cell new = update_c(p, direction, a.x, a.y, a.z, c);
    return compute_h(p, direction, new, PEEPS ? a.w + o_peep * new.c : a.w);
}

// One output from the projection's sum. Padding is zero.
INLINE float project(const Layer p, int channel, float sum) {
    return channel < p.outputs ? clipped(sum, p.proj_clip) : 0.0f;
}
