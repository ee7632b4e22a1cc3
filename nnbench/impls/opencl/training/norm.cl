// An LSTM's step backward under layer norm, for a group that has whole rows.
//
// The gradient of a normalised sum is also that of its bias. It lies in the first four of the norm's terms, and the
// terms of the gain's gradient follow.

#define LN_EPS 1e-8f

// Takes the gradients of these gates through their norms. `spot` is at the work-item's first channel.
OUT_OF_LINE void unnormalise(TAPE_ARGUMENTS, Spot spot, global const float *gains, int first_gate, int end_gate) {
    Spot start = spot;
    start.channel = 0;
    for (int gate = first_gate; gate < end_gate; gate++) {
        global const float *u = plane_at(TAPE, start, tape.unnormalised + gate);
        global const float *gradient = own_diff_sum(TAPE, start, tape.norm_terms + gate);
        global const float *gain = gains + (4 * spot.direction + gate) * tape.pitch;
        float mean = 0.0f;
        for (int cell = 0; cell < tape.channels; cell++) mean += u[cell];
        mean /= tape.channels;
        float variance = 0.0f;
        float along_mean = 0.0f;
        float along_deviation = 0.0f;
        for (int cell = 0; cell < tape.channels; cell++) {
            variance += (u[cell] - mean) * (u[cell] - mean);
            along_mean += gradient[cell] * gain[cell];
            along_deviation += gradient[cell] * gain[cell] * (u[cell] - mean);
        }
        float reciprocal = rsqrt(variance / tape.channels + LN_EPS);
        along_mean /= tape.channels;
        along_deviation *= reciprocal / tape.channels;
        for (Spot own = spot; own.channel < tape.pitch; own.channel += BLOCK) {
            Lanes normalised = (LOAD_LANES(u + own.channel) - mean) * reciprocal;
            Lanes of_bias = LOAD_LANES(gradient + own.channel);
            Lanes of_normalised = of_bias * LOAD_LANES(gain + own.channel);
            store_diff_sum(TAPE, own, gate, (of_normalised - along_mean - normalised * along_deviation) * reciprocal);
            store_diff_sum(TAPE, own, tape.norm_terms + 4 + gate, of_bias * normalised);
        }
    }
}

// One of the three parts of the step. Between them, diff_c holds the gradient of the new c.
INLINE void update_around_norms(TAPE_ARGUMENTS, Spot spot, int part, Lanes of_h) {
    Recalled recalled = recall(TAPE, spot);
    if (part == 0) {
        store_diff_sum(TAPE, spot, tape.norm_terms + OUTPUT_GATE, of_h * recalled.by_sum[OUTPUT_GATE]);
    } else if (part == 1) {
        Gradients g = through_new_c(TAPE, spot, recalled, of_h, LOAD_LANES(own_diff_sum(TAPE, spot, OUTPUT_GATE)));
        UNROLL for (int gate = 0; gate < OUTPUT_GATE; gate++)
            store_diff_sum(TAPE, spot, tape.norm_terms + gate, g.of_sum[gate]);
        if (spot.is_live) STORE_LANES(g.of_c, own_diff_c(TAPE, spot));
    } else {
        Gradients g = {.of_c = recalled.diff_c};
        UNROLL for (int gate = 0; gate < 4; gate++) g.of_sum[gate] = LOAD_LANES(own_diff_sum(TAPE, spot, gate));
        store_gradients(TAPE, spot, through_old_c(TAPE, spot, recalled, g));
    }
}
