// A cell that one work-item takes through all steps. The kernel defines OWN_CELL, and whether the work-item UPDATES.

#define DIRECTION ((int)get_group_id(2))

// With its places in from_input and dst. A padding cell takes no steps.
typedef struct { uint input, output; int length; float c, h_scale; } State;

INLINE State load_state(RECURRENCE_ARGUMENTS, int row, int step) {
    State own = {.length = UPDATES && OWN_CELL < p.cells ? length_of(p, lens, row) : 0, .h_scale = scales.h};
    own.input = place_of_input(p, DIRECTION, step, row, OWN_CELL);
    own.output = output_at(p, dst, DIRECTION, step, row, own.length, OWN_CELL) - (global STORED(T) *)dst;
    if (own.length && first > 0) own.c = *cell_state(p, cells, DIRECTION, row, OWN_CELL);
    else if (own.length) own.c = READ(c0, 0, row, DIRECTION, OWN_CELL);
    return own;
}

// From step to step in dst.
INLINE uint output_stride_of(const Layer p) {
    return opaque(p.reversed >> DIRECTION & 1 && !p.by_step ? -p.dst.time : p.dst.time);
}

// Hands a step's results to the tensors.
INLINE State finish_step(RECURRENCE_ARGUMENTS, State own, int row, int step, Cell new) {
    if (!PROJECTS && step < own.length && dst) STORE(T, 1, new.h, (global STORED(T) *)dst + own.output);
    if (step == own.length - 1) {
        row = opaque(row);
        if (!PROJECTS) emit_output(LAYER, DIRECTION, step, row, own.length, OWN_CELL, new.h);
        emit_cell(LAYER, DIRECTION, row, OWN_CELL, new.i, new.f, new.o, new.c);
    }
    own.c = new.c, own.h_scale = scales.h;
    return own;
}

// Saves c for a next launch, and writes the zeros past the row's length.
INLINE void store_state(RECURRENCE_ARGUMENTS, State own, int row) {
    if (!HOPPER && own.length) *cell_state(p, cells, DIRECTION, row, OWN_CELL) = own.c;
    if (PROJECTS || !UPDATES || row >= p.rows || OWN_CELL >= p.cells) return;
    for (int step = own.length; step < p.steps; step++)
        emit_output(LAYER, DIRECTION, step, row, own.length, OWN_CELL, 0.0f);
}
