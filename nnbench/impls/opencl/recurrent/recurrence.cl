// What the solo, the resident and the streamed recurrence share.
//
// PROJECTS  a step's last phase is the projection; before it, each of the cell's ROUNDS is a phase
// FUSED     the kernel multiplies x too, and starts from `gate_bias`; otherwise it starts from W x + b in `from_input`
// STEPWISE  each phase is a launch, so no group waits for another; it is the projection's if PROJECTING
// RECORDS   it is the forward pass of training, and writes each cell's slopes to the tape
// BACKWARD  it is the backward pass, and training/recurrence.cl takes the place of the cell update

#include "layer.cl"
#include "cells/cell.cl"
#include "instructions.cl"
#include "preparing.cl"

// A launch runs the phases from `first` up to `end`. `from_input` and `gate_bias` go by cell and then by gate.
// `packed` holds all the matrices that the kernel multiplies by, of which the cache should keep `cached_share`.
#define RECURRENCE_ARGUMENTS \
    LAYER_ARGUMENTS, OPERAND_ARGUMENTS, global const Four *from_input, global const float4 *gate_bias, \
    global const ushort *packed, float cached_share, const Scales scales, global int *gave_up, int first, \
    int end AND_TAPE_ARGUMENTS
#define RECURRENCE LAYER, OPERANDS, from_input, gate_bias, packed, cached_share, scales, gave_up, first, end AND_TAPE

#define STEP_PHASES (PROJECTS ? 2 : ROUNDS)
#define ROUND_OF(phase) ((phase) / (PROJECTS ? 2 : 1))  // counted through all steps
#define IS_PROJECTION(phase) (STEPWISE ? PROJECTING : PROJECTS && (phase) % 2)
#define FOR_PHASES(start) for (int phase = start; phase < (STEPWISE ? (start) + 1 : end); phase++)

// OpenCL does not promise that groups run together. So a work-item polls for another group's result only this often,
// a few tenths of a second. Then it sets `gave_up`, upon which the host runs the layer STEPWISE.
#define PATIENCE (ON_CPU ? 1 << 28 : 1 << 19)

// A group that starts after another has given up does not wait at all.
INLINE int first_patience(global int *gave_up) { return STEPWISE || *gave_up ? 0 : PATIENCE; }

INLINE bool keep_waiting(int *patience, global int *gave_up) {
    if (*patience > 1) return --*patience;
    *patience = 0;
    *gave_up = 1;
    return false;
}

// Whoever has given up never waits again.
INLINE void renew(int *patience) { *patience = *patience ? PATIENCE : 0; }

// From a cell's output to the operand that the next phase takes. `h_scale` is that of its row in this phase.
INLINE float cell_output_scale(const Scales scales, float h_scale) {
    if (!SPLIT) return 1.0f;
    return BLENDS ? reciprocal_of_power(h_scale) : PROJECTS ? scales.to_unprojected : scales.to_h;
}

INLINE ulong place_of_input(const Layer p, int direction, int step, int row, int cell) {
    return wide_product((direction * p.steps + step) * p.rows + row, p.pitch) + cell;
}

// One output from the projection's sum. Padding is zero.
INLINE float project(const Layer p, int channel, float sum) {
    return channel < p.outputs ? clipped(sum, p.proj_clip) : 0.0f;
}

#if BACKWARD
#include "../training/recurrence.cl"
#endif
