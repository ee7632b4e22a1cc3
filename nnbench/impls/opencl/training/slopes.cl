// The slopes of each cell, which the forward pass writes to the tape. All that is particular to an activation, a clip
// or a coupling ends here, and the backward pass only multiplies.
//
// The values are computed again beside their slopes. Where the activations are inlined, the compiler merges the two.

typedef struct { Floats value, slope; } Sloped;
typedef struct { Floats of[MOST_SLOPES], unprojected; } Slopes;  // the latter is the cell's output

// As activate_any. `y` holds the activation of x, and takes its slope.
OUT_OF_LINE void differentiate_any(int kind, float a, float b, const Floats *at, Floats *y) {
    Floats x = *at;
    Floats zero = 0.0f;
    Floats one = 1.0f;
    switch (kind) {
    case SIGMOID: *y *= 1.0f - *y; break;
    case TANH: *y = 1.0f - *y * *y; break;
    case RELU: *y = x > 0.0f ? one : zero; break;
    case SOFTSIGN: *y = 1.0f / (1.0f + fabs(x)) / (1.0f + fabs(x)); break;
    case SOFTPLUS: *y = logistic(x, 1.0f); break;
    case LEAKYRELU: *y = x > 0.0f ? one : a * one; break;
    case ELU: *y = x > 0.0f ? one : a * exp(x); break;
    case THRESHOLDEDRELU: *y = x > a ? one : zero; break;
    case AFFINE: *y = a; break;
    case SCALEDTANH: *y = 4.0f * a * b * logistic(x, 2.0f * b) * logistic(x, -2.0f * b); break;
    case HARDSIGMOID: *y = *y > 0.0f && *y < 1.0f ? a * one : zero; break;
    }
}

INLINE Floats unless_clipped(Floats slope, Floats x, float limit) {
    if (!EXTRAS) return slope;
    return fabs(x) > limit ? (Floats)0.0f : slope;
}

// The activation of x within its limit.
INLINE Sloped sloped(Activation activation, int usual_kind, Floats x, float limit) {
    Floats y = activate(activation, usual_kind, clipped(x, limit));
    Floats slope = y;
    if (EXTRAS == 2) differentiate_any(activation.kind, activation.alpha, activation.beta, &x, &slope);
    else if (usual_kind == RELU) slope = x > 0.0f ? (Floats)1.0f : (Floats)0.0f;
    else slope = usual_kind == SIGMOID ? y * (1.0f - y) : 1.0f - y * y;
    return (Sloped){y, unless_clipped(slope, x, limit)};
}

#if CELL == LSTM_CELL
// Those of update_c.
INLINE Slopes slopes_of_c(const Layer p, int direction, Floats a_i, Floats a_f, Floats a_z, Floats c) {
    Sloped i = sloped(ACTIVATION(gates), SIGMOID, a_i, p.clip);
    Sloped f = sloped(ACTIVATION(gates), SIGMOID, a_f, p.clip);
    Sloped z = sloped(ACTIVATION(candidate), TANH, a_z, p.clip);
    Floats by_i = z.value * i.slope;
    Floats by_f = c * f.slope;
    int couple = EXTRAS ? p.couple : UNCOUPLED;
    if (couple == CIFG) {
        by_i = 0.0f;
        by_f -= z.value * f.slope;
        i.value = 1.0f - f.value;
    } else if (couple == ONNX) {
        by_i -= c * i.slope;
        by_f = 0.0f;
        f.value = 1.0f - i.value;
    } else if (couple == CLDNN) {
        by_i *= 1.0f - a_f;
        by_f -= z.value * i.value;
        i.value *= 1.0f - a_f;
    }
    Floats new_c = f.value * c + i.value * z.value;
    Slopes slopes = {0};
    slopes.of[INPUT_GATE] = unless_clipped(by_i, new_c, p.cell_clip);
    slopes.of[FORGET_GATE] = unless_clipped(by_f, new_c, p.cell_clip);
    slopes.of[CANDIDATE] = unless_clipped(i.value * z.slope, new_c, p.cell_clip);
    slopes.of[BY_OLD_STATE] = unless_clipped(f.value, new_c, p.cell_clip);
    slopes.of[OLD_C] = c;
    slopes.of[NEW_C] = clipped(new_c, p.cell_clip);
    return slopes;
}

// Adds those of compute_h.
INLINE Slopes with_slopes_of_h(const Layer p, int direction, Slopes slopes, Floats new_c, Floats a_o) {
    Sloped o = sloped(ACTIVATION(gates), SIGMOID, a_o, p.output_gate_clip);
    Sloped squashed = sloped(ACTIVATION(cell), TANH, new_c, INFINITY);
    slopes.of[OUTPUT_GATE] = squashed.value * o.slope;
    slopes.of[BY_NEW_C] = o.value * squashed.slope;
    slopes.unprojected = o.value * squashed.value;
    return slopes;
}
#elif CELL == GRU_CELL
// The candidate's sum has the parts `from_x` and `from_h`.
INLINE Slopes gru_slopes(LAYER_ARGUMENTS, Site site, Floats a_u, Floats a_r, Floats from_x, Floats from_h, Floats h) {
    int direction = site.direction;
    Sloped u = sloped(ACTIVATION(gates), SIGMOID, a_u, p.clip);
    Sloped r = sloped(ACTIVATION(gates), SIGMOID, a_r, p.clip);
    Sloped n = sloped(ACTIVATION(candidate), TANH, from_x + (ROUNDS == 1 ? r.value * from_h : from_h), p.clip);
    float unattended = 1.0f;
    if (ATTENDS && attention && site.step < site.length) {
        int time = time_of(p, direction, site.step, site.length);
        unattended -= LOAD(T, 1, attention + wide_product(time, p.rows) + site.row);
    }
    Floats kept = unattended * u.value;
    Floats by_n = (1.0f - kept) * n.slope;
    Slopes slopes = {0};
    slopes.of[NEW_GATE] = by_n;
    slopes.of[UPDATE_GATE] = (h - n.value) * unattended * u.slope;
    slopes.of[RESET_GATE] = (ROUNDS == 1 ? by_n * from_h : h) * r.slope;
    slopes.of[AFTER_RESET] = ROUNDS == 1 ? by_n * r.value : r.value;
    slopes.of[BY_OLD_STATE] = kept;
    slopes.of[BY_ATTENTION] = (n.value - h) * u.value;
    slopes.of[RESET_H] = r.value * h;
    return slopes;
}
#elif CELL == ELMAN_CELL
INLINE Floats elman_slope(const Layer p, int direction, Floats a) {
    return sloped(ACTIVATION(candidate), RECTIFIES ? RELU : TANH, a, p.clip).slope;
}
#endif

// ---- For the solo, the resident and the streamed recurrence, whose host defines SLOPES as the tape's count

#ifdef SLOPES
// Of the cell that is `later` than the site's. The other arguments are advance_cell's, after its call.
// An Elman cell has those of its four channels in the place of its sums'.
INLINE Slopes slopes_of(LAYER_ARGUMENTS, Site site, int later, float4 a, float c, float carried) {
    int direction = site.direction;
#if CELL == LSTM_CELL
    float3 peepholes = PEEPS ? peepholes_of(p, peep, direction, site.cell + later) : 0.0f;
    if (PEEPS) a.xy += peepholes.xy * c;
    Slopes slopes = slopes_of_c(p, direction, a.x, a.y, a.z, c);
    float new_c = slopes.of[NEW_C];
    return with_slopes_of_h(p, direction, slopes, new_c, PEEPS ? a.w + peepholes.z * new_c : a.w);
#elif CELL == GRU_CELL
    return gru_slopes(LAYER, site, ROUNDS == 2 ? carried : a.x, a.y, a.z, a.w, c);
#else
    Slopes slopes = {0};
    FOR_OUTPUTS slopes.of[output] = elman_slope(p, direction, output_of(a, output));
    return slopes;
#endif
}

// Of two rounds, only the first has the sum of the reset gate.
INLINE bool is_known(int plane, bool ends_step) {
    bool is_of_reset = plane == RESET_GATE || plane == AFTER_RESET || plane == RESET_H;
    return ROUNDS == 1 || is_of_reset != ends_step;
}

// What a projection takes follows the slopes.
INLINE float in_plane(Slopes slopes, int plane) { return plane < SLOPES ? slopes.of[plane] : slopes.unprojected; }

// Writes the slopes of one, two or four neighbouring cells.
INLINE void record_run(const Layer p, TAPE_ARGUMENTS, Site start, bool ends_step, const Slopes *run, int count) {
    if (start.step >= start.length || start.cell >= p.cells) return;
    global float *to = record_at(TAPE, start.direction, start.step, start.row) + OUTPUTS * start.cell;
#if CELL == ELMAN_CELL
    UNROLL for (int i = 0; i < count; i++)
        ALIGNED(f32, 4, to + 4 * i) = (float4)(run[i].of[0], run[i].of[1], run[i].of[2], run[i].of[3]);
#else
#define PAIR(first) (float2)(in_plane(run[(first) % count], plane), in_plane(run[((first) + 1) % count], plane))
    UNROLL for (int plane = 0; plane < SLOPES + PROJECTS; plane++, to += tape.pitch) {
        if (!is_known(plane, ends_step)) continue;
        if (count == 1) *to = in_plane(run[0], plane);
        else if (count == 2) ALIGNED(f32, 2, to) = PAIR(0);
        else ALIGNED(f32, 4, to) = (float4)(PAIR(0), PAIR(2));
    }
#endif
}

INLINE void record_cell(LAYER_ARGUMENTS, TAPE_ARGUMENTS, Site site, bool ends_step, float4 a, float c, float carried) {
    Slopes slopes = slopes_of(LAYER, site, 0, a, c, carried);
    record_run(p, TAPE, site, ends_step, &slopes, 1);
}
#endif
