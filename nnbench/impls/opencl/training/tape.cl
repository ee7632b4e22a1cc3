// The tape: what the forward pass of a layer leaves for the backward pass, and the gradients that this makes on its way.
// tape.py fills the structure. Everything goes by direction, step and row, and a row has planes of `pitch` channels.
//
// records     f32: each cell's slopes, and what else its gradients need
// diff_h      f32: the gradient that reaches each h from outside the recurrence. It begins a step early, with h0's.
// diff_c      f32: that of c, or of the h that a GRU keeps. Every step overwrites it.
// diff_sums   the gradients of the cells' sums, and the terms that add up to those of the peepholes and of a norm

enum { LSTM_STEP, GRU_STEP, TWO_ROUND_GRU_STEP, ELMAN_STEP };

// The first planes of a record. A step's gradients are linear in those of its h and its c, and these are the factors.
enum {
    // One for each sum. An LSTM's first three are the slopes of the new c, and the last is that of h.
    // A GRU's are those of h. With two rounds the reset gate's is that of r * h, and the last plane holds r.
    INPUT_GATE = 0, FORGET_GATE, CANDIDATE, OUTPUT_GATE,
    NEW_GATE = 0, UPDATE_GATE, RESET_GATE, AFTER_RESET,
    BY_OLD_STATE,  // of the new c by the old one, or of a GRU's h
    BY_NEW_C, BY_ATTENTION = BY_NEW_C,  // of h
    OLD_C, RESET_H = OLD_C,
    NEW_C,
    MOST_SLOPES
};

typedef struct {
    int kind, steps, rows, channels;
    int pitch, h_pitch;  // the latter is that of diff_h
    int record_size, diff_size;  // of a row of records and of diff_sums
    int slopes;  // how many of the planes above it has
    int unprojected, unnormalised, unclipped;  // further planes of a record, or 0
    int peephole_terms, norm_terms;  // further planes of diff_sums, or 0
    int attends, padding;
} Tape;

// `peepholes` has the tape's pitch. `weight_scales` are those of W and of R, if they are split.
#define TAPE_ARGUMENTS \
    const Tape tape, global float *records, global float *diff_h, global float *diff_c, global STORED(T) *diff_sums, \
    global const int *row_lengths, global const float *peepholes, global const float *weight_scales
#define TAPE tape, records, diff_h, diff_c, diff_sums, row_lengths, peepholes, weight_scales
#define AND_TAPE_ARGUMENTS , TAPE_ARGUMENTS
#define AND_TAPE , TAPE
#define SCALE_OF_W(from_host) (SPLIT ? weight_scales[0] : 1.0f)
#define SCALE_OF_R(from_host) (SPLIT ? weight_scales[1] : 1.0f)

INLINE ulong place_on_tape(const Tape tape, int direction, int step, int row, int row_size) {
    return wide_product((direction * tape.steps + step) * tape.rows + row, row_size);
}

INLINE global float *record_at(TAPE_ARGUMENTS, int direction, int step, int row) {
    return records + place_on_tape(tape, direction, step, row, tape.record_size);
}

// The step may be -1.
INLINE global float *diff_h_at(TAPE_ARGUMENTS, int direction, int step, int row) {
    return diff_h + place_on_tape(tape, direction, step + 1 + direction, row, tape.h_pitch);
}

INLINE global float *diff_c_at(TAPE_ARGUMENTS, int direction, int row) {
    return diff_c + wide_product(direction * tape.rows + row, tape.pitch);
}
