// The state of a cell that one work-item takes through all steps, in the solo and the resident recurrence.
// The kernel defines OWN_CELL, and whether the work-item UPDATES a cell at all.

#define DIRECTION ((int)get_group_id(2))
#define OWN_CHANNEL (OWN_CELL * OUTPUTS)  // the first of the cell's
#define FOR_OWN_OUTPUTS FOR_OUTPUTS if (!output || OWN_CHANNEL + output < p.outputs)

typedef struct {
    uint input;  // the cell's place in from_input
    global STORED(T) *output;  // and in dst
    int length;  // 0 for a padding cell, which takes no steps
    float c, carried, h_scale;
} State;

INLINE State load_state(RECURRENCE_ARGUMENTS, int row, int step) {
    State own = {.length = UPDATES && OWN_CELL < p.cells ? length_of(p, lens, row) : 0, .h_scale = scales.h};
    own.input = place_of_input(p, DIRECTION, step, row, OWN_CELL);
    int time = p.by_step ? step : time_of(p, DIRECTION, step, own.length);
    own.output = opaque_pointer((global STORED(T) *)dst + place_in(p.dst, time, row, DIRECTION, OWN_CHANNEL));
    if (!HAS_C || !own.length) return own;
    if (STEPWISE && ROUNDS == 2 && ENDS_STEP(first)) own.carried = *carried_sum(p, cells, DIRECTION, row, OWN_CELL);
    own.c = STEPWISE && first > 0 ? *cell_state(p, cells, DIRECTION, row, OWN_CELL)
                                  : READ(c0, 0, row, DIRECTION, OWN_CELL);
    return own;
}

// The distance from step to step in dst.
INLINE int output_stride_of(const Layer p) {
    return opaque(p.reversed >> DIRECTION & 1 && !p.by_step ? -p.dst.time : p.dst.time);
}

INLINE Site own_site(State own, int row, int step) { return (Site){DIRECTION, step, row, own.length, OWN_CELL}; }

// What the next phase takes of a cell.
INLINE Outputs handed_on(const Scales scales, State own, int step, Cell new) {
    return step < own.length ? new.h * cell_output_scale(scales, own.h_scale) : 0.0f;
}

// Writes a step's results to the tensors.
INLINE State finish_step(RECURRENCE_ARGUMENTS, State own, int row, int step, Cell new) {
    const bool emits_h = HAS_H && !PROJECTS;
    if (emits_h && step < own.length && dst)
        FOR_OWN_OUTPUTS STORE(T, 1, output_of(new.h, output), own.output + output * p.dst.channel);
    if (is_emitted(step, own.length)) {
        // No compiler can tell that this is zero. So none keeps these addresses in registers through all steps.
        int zero = HAS_H ? opaque(step + 1) - opaque(own.length) : 0;
        int cell = OWN_CELL + zero;
        row += zero;
        if (emits_h && hn)
            FOR_OWN_OUTPUTS WRITE(hn, 0, row, DIRECTION, cell * OUTPUTS + output, output_of(new.h, output));
        emit_cell(LAYER, DIRECTION, row, cell, new);
    }
    own.c = new.c;
    if (!BLENDS) own.h_scale = scales.h;
    return own;
}

// Saves c for the next launch. The last launch writes the zeros past the row's length.
INLINE void store_state(RECURRENCE_ARGUMENTS, State own, int row) {
    if (STEPWISE && HAS_C && own.length) {
        *cell_state(p, cells, DIRECTION, row, OWN_CELL) = own.c;
        if (!ENDS_STEP(first)) *carried_sum(p, cells, DIRECTION, row, OWN_CELL) = own.carried;
    }
    if (!HAS_H || PROJECTS || !UPDATES || end < p.steps * ROUNDS || row >= p.rows || OWN_CELL >= p.cells) return;
    for (int step = own.length; step < p.steps; step++)
        FOR_OUTPUTS emit_output(LAYER, DIRECTION, step, row, own.length, OWN_CHANNEL + output, 0.0f);
}
