// With BESIDE, walk.cl goes down the rows of a plane, and the window has a second axis: the pixels of a row.
//
// All rows of pixels make one long sequence, with a moat of zeros after each, so that no sum needs a border. A group
// takes a stretch of it, with ACROSS items for a pixel's channels. They pass their sums through local memory.
// It stores TILE pixels. Around them lies a halo, whose sums lack their neighbours.

#define HALO ((GROUP / ACROSS - TILE) / 2)

// `step` counts from the walk's first result.
typedef struct { local Floats *board; Index origin; int step, turn; bool has_pixel, stores; } Seat;

INLINE Seat seat_in(Index stretch, local Floats *board, Shape shape) {
    int item = get_local_id(0), place = item / ACROSS;
    Index number = stretch * TILE - HALO + place, rest = MOST(number, 0);
    Index pixel = take_digit(&rest, shape.moated_row);
    Index channel = (take_digit(&rest, shape.columns) * ACROSS + item % ACROSS) * WIDTH;
    bool in_moat = pixel >= shape.moated_row.by - MOST(BELOW, ABOVE);
    Seat seat = {board, .has_pixel = is_within(number, shape.pixels) && !in_moat && channel < shape.column_step};
    seat.origin = seat.has_pixel ? rest * shape.line + pixel * shape.column_step + channel : 0;
    seat.stores = seat.has_pixel && is_within(place - HALO, TILE);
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
        if (by) own += board[(item + by * ACROSS) % GROUP];
    return own;
}
