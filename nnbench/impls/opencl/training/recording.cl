// What the vector route's forward pass writes to the tape, for a vector of cells at a time.

#define RECORD(statement) statement

INLINE void record(TAPE_ARGUMENTS, Site site, int cell, int plane, Floats values) {
    global float *row = record_at(TAPE, site.direction, site.step, site.row);
    if (cell < tape.pitch) STORE_FLOATS(values, row + plane * tape.pitch + cell);
}

// `sums` have their bias, and are yet to be clipped.
INLINE void record_projection(const Layer p, TAPE_ARGUMENTS, Site site, int channel, Floats sums) {
    if (!tape.unclipped) return;
    global float *row = record_at(TAPE, site.direction, site.step, site.row);
    STORE_FLOATS(unless_clipped(1.0f, sums, p.proj_clip), row + tape.unclipped * tape.pitch + channel);
}

#if CELL == LSTM_CELL
INLINE void record_c(const Layer p, TAPE_ARGUMENTS, Site site, int cell, Floats a_i, Floats a_f, Floats a_z, Floats c) {
    Slopes slopes = slopes_of_c(p, site.direction, a_i, a_f, a_z, c);
    UNROLL for (int plane = 0; plane < MOST_SLOPES; plane++)
        if (plane < tape.slopes && plane != OUTPUT_GATE && plane != BY_NEW_C)
            record(TAPE, site, cell, plane, slopes.of[plane]);
}

INLINE void record_h(const Layer p, TAPE_ARGUMENTS, Site site, int cell, Floats new_c, Floats a_o, Floats h) {
    Slopes slopes = with_slopes_of_h(p, site.direction, (Slopes){0}, new_c, a_o);
    record(TAPE, site, cell, OUTPUT_GATE, slopes.of[OUTPUT_GATE]);
    record(TAPE, site, cell, BY_NEW_C, slopes.of[BY_NEW_C]);
    if (tape.unprojected) record(TAPE, site, cell, tape.unprojected, h);
}
#elif CELL == GRU_CELL
INLINE void record_gru(LAYER_ARGUMENTS, TAPE_ARGUMENTS, Site site, int cell, Floats a_u, Floats a_r, Floats from_x,
                       Floats from_h, Floats h) {
    Slopes slopes = gru_slopes(LAYER, site, a_u, a_r, from_x, from_h, h);
    UNROLL for (int plane = 0; plane < MOST_SLOPES; plane++)
        if (plane < tape.slopes) record(TAPE, site, cell, plane, slopes.of[plane]);
}
#endif
