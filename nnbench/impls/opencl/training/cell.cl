// One step of a cell backward, on LANES neighbouring channels. The forward pass has left its slopes on the tape, so a
// step only multiplies and adds. The includer defines these, as constants or as members of the tape:
//
// STEP_KIND      one of the kinds in tape.cl
// HAS_PEEPHOLES  and HAS_ATTENTION
//
// A GRU with two rounds has them backward too. Its first round opens the step, and gives the candidate's gradient.
// The product of that with R_n is the gradient of r * h, from which the second round gives the rest.

#define IS_GRU (STEP_KIND == GRU_STEP || STEP_KIND == TWO_ROUND_GRU_STEP)
#define SUMS_OF_CELL (STEP_KIND == ELMAN_STEP ? 1 : STEP_KIND == TWO_ROUND_GRU_STEP ? 3 : 4)
#define FOR_SUMS_OF_CELL UNROLL for (int sum = 0; sum < 4; sum++) if (sum < SUMS_OF_CELL)
#define LOAD_LANES(at) LOAD_ALIGNED(f32, LANES, at)
#define STORE_LANES(v, at) STORE_ALIGNED(f32, LANES, v, at)

typedef VECTOR(float, LANES) Lanes;

// The step is -1 after the first. A row is live up to its length.
typedef struct { int direction, step, row, channel; bool is_live, opens_step; } Spot;
// What a step loads.
typedef struct { Lanes by_sum[4], by_old_state, by_new_c, diff_h, diff_c; } Recalled;
// And what it gives.
typedef struct { Lanes of_sum[4], of_c, of_attention; } Gradients;

INLINE bool is_live_at(TAPE_ARGUMENTS, int step, int row) { return step >= 0 && (!row_lengths || step < row_lengths[row]); }

INLINE global float *plane_at(TAPE_ARGUMENTS, Spot spot, int plane) {
    return record_at(TAPE, spot.direction, max(spot.step, 0), spot.row) + spot.channel + plane * tape.pitch;
}

INLINE global float *own_diff_h(TAPE_ARGUMENTS, Spot spot) {
    return diff_h_at(TAPE, spot.direction, spot.step, spot.row) + spot.channel;
}

INLINE global float *own_diff_c(TAPE_ARGUMENTS, Spot spot) {
    return diff_c_at(TAPE, spot.direction, spot.row) + spot.channel;
}

INLINE global STORED(T) *own_diff_sum(TAPE_ARGUMENTS, Spot spot, int plane) {
    ulong row = place_on_tape(tape, spot.direction, spot.step, spot.row, tape.diff_size);
    return diff_sums + row + spot.channel + plane * tape.pitch;
}

// The tape holds anything for a row that has ended, and for padding. Their gradients are zero.
INLINE Lanes if_live(const Tape tape, Spot spot, Lanes values) {
    const int numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    int count = spot.is_live ? tape.channels - spot.channel : 0;
    return VLOAD(LANES, numbers) < count ? values : (Lanes)0.0f;
}

INLINE void store_diff_sum(TAPE_ARGUMENTS, Spot spot, int plane, Lanes values) {
    STORE_ALIGNED(T, LANES, if_live(tape, spot, values), own_diff_sum(TAPE, spot, plane));
}

INLINE Recalled recall(TAPE_ARGUMENTS, Spot spot) {
    Recalled recalled = {.diff_h = LOAD_LANES(own_diff_h(TAPE, spot))};
    recalled.by_sum[0] = LOAD_LANES(plane_at(TAPE, spot, 0));
    if (STEP_KIND == ELMAN_STEP) return recalled;
    UNROLL for (int sum = 1; sum < 4; sum++) recalled.by_sum[sum] = LOAD_LANES(plane_at(TAPE, spot, sum));
    recalled.by_old_state = LOAD_LANES(plane_at(TAPE, spot, BY_OLD_STATE));
    if (STEP_KIND == LSTM_STEP || HAS_ATTENTION) recalled.by_new_c = LOAD_LANES(plane_at(TAPE, spot, BY_NEW_C));
    recalled.diff_c = LOAD_LANES(own_diff_c(TAPE, spot));
    return recalled;
}

// The peepholes are those of i, of f and of o.
INLINE int peephole_of(int gate) { return min(gate, 2); }

// What the gradient of a gate's sum adds to that of c.
INLINE Lanes through_peephole(TAPE_ARGUMENTS, Spot spot, int gate, Lanes gradient) {
    if (!HAS_PEEPHOLES) return 0.0f;
    return gradient * LOAD_LANES(peepholes + (3 * spot.direction + peephole_of(gate)) * tape.pitch + spot.channel);
}

// An LSTM's step has three parts, between which a layer norm changes the sums' gradients. The first gives the output
// gate's. This second one gives the other gates', and in `of_c` that of the new c.
INLINE Gradients through_new_c(TAPE_ARGUMENTS, Spot spot, Recalled recalled, Lanes of_h, Lanes of_output_gate) {
    Gradients g = {.of_c = recalled.diff_c + of_h * recalled.by_new_c};
    g.of_c += through_peephole(TAPE, spot, OUTPUT_GATE, of_output_gate);
    UNROLL for (int gate = 0; gate < OUTPUT_GATE; gate++) g.of_sum[gate] = g.of_c * recalled.by_sum[gate];
    g.of_sum[OUTPUT_GATE] = of_output_gate;
    return g;
}

// The third goes on to the old c.
INLINE Gradients through_old_c(TAPE_ARGUMENTS, Spot spot, Recalled recalled, Gradients g) {
    g.of_c *= recalled.by_old_state;
    UNROLL for (int gate = INPUT_GATE; gate <= FORGET_GATE; gate++)
        g.of_c += through_peephole(TAPE, spot, gate, g.of_sum[gate]);
    return g;
}

// `of_h` is the whole gradient of the cell's output, or in a second round that of r * h.
INLINE Gradients step_back(TAPE_ARGUMENTS, Spot spot, Recalled recalled, Lanes of_h) {
    Gradients g = {0};
    if (STEP_KIND == ELMAN_STEP) {
        g.of_sum[0] = of_h * recalled.by_sum[0];
    } else if (STEP_KIND == LSTM_STEP) {
        g = through_new_c(TAPE, spot, recalled, of_h, of_h * recalled.by_sum[OUTPUT_GATE]);
        g = through_old_c(TAPE, spot, recalled, g);
    } else {
        bool is_second_round = STEP_KIND == TWO_ROUND_GRU_STEP && !spot.opens_step;
        Lanes of_new_h = is_second_round ? recalled.diff_c : recalled.diff_c + of_h;
        UNROLL for (int sum = 0; sum < 4; sum++) g.of_sum[sum] = of_new_h * recalled.by_sum[sum];
        g.of_attention = of_new_h * recalled.by_new_c;
        g.of_c = spot.opens_step ? of_new_h : of_new_h * recalled.by_old_state;
        if (is_second_round) {
            g.of_sum[RESET_GATE] = of_h * recalled.by_sum[RESET_GATE];
            g.of_c += of_h * recalled.by_sum[AFTER_RESET];
        }
    }
    return g;
}

// The terms of the attention's gradient take the place of diff_h.
INLINE void store_gradients(TAPE_ARGUMENTS, Spot spot, Gradients g) {
    if (STEP_KIND != ELMAN_STEP && spot.is_live) STORE_LANES(g.of_c, own_diff_c(TAPE, spot));
    FOR_SUMS_OF_CELL
        if (STEP_KIND != TWO_ROUND_GRU_STEP || spot.opens_step == (sum == NEW_GATE))
            store_diff_sum(TAPE, spot, sum, g.of_sum[sum]);
    if (HAS_ATTENTION && !spot.opens_step) STORE_LANES(if_live(tape, spot, g.of_attention), own_diff_h(TAPE, spot));
    if (HAS_PEEPHOLES) UNROLL for (int gate = 0; gate < 4; gate++) {
        if (gate == CANDIDATE) continue;
        Lanes c = LOAD_LANES(plane_at(TAPE, spot, gate == OUTPUT_GATE ? NEW_C : OLD_C));
        store_diff_sum(TAPE, spot, tape.peephole_terms + peephole_of(gate), g.of_sum[gate] * c);
    }
}

// After the first step, diff_h takes the whole gradient of h0.
INLINE void store_diff_h0(TAPE_ARGUMENTS, Spot spot, Lanes of_h) {
    if (IS_GRU && spot.channel < tape.pitch) of_h += LOAD_LANES(own_diff_c(TAPE, spot));
    STORE_LANES(of_h, own_diff_h(TAPE, spot));
}
