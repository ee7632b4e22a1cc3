// The state of a cell that one work-item takes through all steps, in the solo and the resident recurrence.
// The kernel defines OWN_CELL, and whether the work-item UPDATES a cell at all.

#define DIRECTION ((int)get_group_id(2))

typedef struct {
    uint input, output;  // the cell's places in from_input and in dst
    int length;  // 0 for a padding cell, which takes no steps
    float c, h_scale;
} State;

INLINE State load_state(RECURRENCE_ARGUMENTS, int row, int step) {
    State own = {.length = UPDATES && OWN_CELL < p.cells ? length_of(p, lens, row) : 0, .h_scale = scales.h};
    own.input = place_of_input(p, DIRECTION, step, row, OWN_CELL);
    own.output = place_in(p.dst, p.by_step ? step : time_of(p, DIRECTION, step, own.length), row, DIRECTION, OWN_CELL);
    if (!HAS_STATE || !own.length) return own;
    own.c = STEPWISE && first > 0 ? *cell_state(p, cells, DIRECTION, row, OWN_CELL)
                                  : READ(c0, 0, row, DIRECTION, OWN_CELL);
    return own;
}

// The distance from step to step in dst.
INLINE uint output_stride_of(const Layer p) {
    return opaque(p.reversed >> DIRECTION & 1 && !p.by_step ? -p.dst.time : p.dst.time);
}

// Writes a step's results to the tensors.
INLINE State finish_step(RECURRENCE_ARGUMENTS, State own, int row, int step, Cell new) {
    const bool emits_h = HAS_STATE && !PROJECTS;
    if (emits_h && step < own.length && dst) STORE(T, 1, new.h, (global STORED(T) *)dst + own.output);
    if (is_emitted(step, own.length)) {
        row = opaque(row);
        if (emits_h && hn) WRITE(hn, 0, row, DIRECTION, OWN_CELL, new.h);
        emit_cell(LAYER, DIRECTION, row, OWN_CELL, new);
    }
    own.c = new.c;
    own.h_scale = scales.h;
    return own;
}

// Saves c for the next launch. The last launch writes the zeros past the row's length.
INLINE void store_state(RECURRENCE_ARGUMENTS, State own, int row) {
    if (!HAS_STATE) return;
    if (STEPWISE && own.length) *cell_state(p, cells, DIRECTION, row, OWN_CELL) = own.c;
    if (PROJECTS || !UPDATES || end < p.steps || row >= p.rows || OWN_CELL >= p.cells) return;
    for (int step = own.length; step < p.steps; step++)
        emit_output(LAYER, DIRECTION, step, row, own.length, OWN_CELL, 0.0f);
}
