// The cell is a parameter of the recurrences. They compute four sums for each cell, and leave the rest to these:
//
// Cell         what a step makes of one cell. The recurrence keeps its member c and hands on its member h.
// update_cell  makes it from the four sums, with their bias, and the old c
// open_cell    makes the operand of a step's second product, as the member h
// is_emitted   whether the cell has more to store in this step, which emit_cell then does
// HAS_H        0 if the recurrence is to store no h; HAS_C is the same for c
//
// The host defines:
//
// OUTPUTS  the channels of h that a cell gives: one, or one for each of its sums
// ROUNDS   the products with R in a step: one, or two with open_cell between them
// BLENDS   h0 lives on in every later h, so a split row keeps the scale that it starts with

// As Kind in __init__.py.
#define LSTM_CELL 0
#define GATES_CELL 1
#define GRU_CELL 2
#define ELMAN_CELL 3

#ifndef WIDTH
#define WIDTH 1
#endif

#define ENDS_STEP(round) (ROUNDS == 1 || (round) & 1)

// Where and when a cell is updated. `length` is its row's.
typedef struct { int direction, step, row, length, cell; } Site;

#include "activations.cl"
#if CELL == LSTM_CELL
#include "lstm.cl"
#elif CELL == GATES_CELL
#include "gates.cl"
#elif CELL == GRU_CELL
#include "gru.cl"
#elif CELL == ELMAN_CELL
#include "elman.cl"
#endif

#if WIDTH == 1
#define FOR_OUTPUTS UNROLL for (int output = 0; output < OUTPUTS; output++)

typedef VECTOR(float, OUTPUTS) Outputs;

INLINE float output_of(Outputs h, int output) {
    float4 four = (float4)(h);
    float2 two = output & 2 ? four.hi : four.lo;
    return output & 1 ? two.y : two.x;
}

// What one round makes of a cell. Of two rounds, the second takes its first sum from the first, through `carried`.
INLINE Cell advance_cell(LAYER_ARGUMENTS, Site site, bool ends_step, float4 a, float c, float *carried) {
#if ROUNDS == 2
    if (!ends_step) {
        *carried = a.x;
        return open_cell(p, site, a, c);
    }
    a.x = *carried;
#endif
    return update_cell(LAYER, site, a, c);
}
#endif

#if RECORDS
#include "../../training/slopes.cl"
#endif
