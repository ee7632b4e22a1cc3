// The cell is a parameter of the recurrences. They compute four sums for each cell, and leave the rest to these:
//
// Cell         what a step makes of one cell. The recurrence keeps its member c and hands on its member h.
// update_cell  makes it from the four sums, with their bias, and the old c
// is_emitted   whether the cell has more to store in this step, which emit_cell then does
// HAS_STATE    0 if the recurrence is to store neither c nor h

// As Cell in plan.py.
#define LSTM_CELL 0
#define GATES_CELL 1

#define WIDTH 1
#include "activations.cl"
#if CELL == LSTM_CELL
#include "lstm.cl"
#elif CELL == GATES_CELL
#include "gates.cl"
#endif
