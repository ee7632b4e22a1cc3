// With BESIDE, walk.cl goes down the rows of a plane, and the window has a second axis: the pixels of a row.
//
// All rows of pixels make one long sequence, with a moat of zeros after each, so that no sum needs a border. A group
// takes a stretch of it, with ABREAST items for a pixel's channels. They pass their sums through local memory.
// Stretches overlap by the HALO, where sums lack their neighbours.

#define PLACES (GROUP / ABREAST)
#define HALO (BACKWARD ? BELOW + ABOVE : MOST(BELOW, ABOVE))

// `step` counts from the walk's first result.
typedef struct { local Floats *board; Index origin; int step, turn; bool has_pixel, stores; } Seat;

INLINE Seat seat_in(Index stretch, local Floats *board, Shape shape) {
    int item = get_local_id(0), place = item / ABREAST;
    Index number = stretch * (PLACES - 2 * HALO) - HALO + place, rest = MOST(number, 0);
    Index pixel = take_digit(&rest, shape.moated_row);
    Index channel = (take_digit(&rest, shape.columns) * ABREAST + item % ABREAST) * WIDTH;
    Index at = pixel * shape.column_step + channel;
    Seat seat = {board, .has_pixel = is_within(number, shape.pixels) && at < shape.step && channel < shape.column_step};
    seat.origin = seat.has_pixel ? rest * shape.line + at : 0;
    seat.stores = seat.has_pixel && is_within(place - HALO, PLACES - 2 * HALO);
    return seat;
}

// The sum over the neighbouring pixels. Steps before the `first` that needs it leave it out.
INLINE Floats sum_beside(Floats own, int below, int above, int first, Seat *seat) {
    if (!BESIDE || seat->step < first) return own;
    uint item = get_local_id(0);
    local Floats *board = seat->board + (seat->turn ^= GROUP);  // two in turns, which saves a barrier
    board[item] = seat->has_pixel ? own : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int by = -below; by <= above; by++)
        if (by) own += board[(item + by * ABREAST) % GROUP];
    return own;
}
