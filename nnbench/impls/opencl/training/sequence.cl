// A tensor that has a row for each direction, time and row of the batch, whichever way it stores them.

typedef struct {
    View view;
    int reversed;  // a bit for each direction in which it holds a row's live times last first
    int width;
} Sequence;

// The step must be live.
INLINE ulong place_of_step(const Layer p, const Sequence sequence, int direction, int step, int row, int length,
                           int channel) {
    bool is_flipped = (p.reversed ^ sequence.reversed) >> direction & 1;
    return place_in(sequence.view, is_flipped ? length - 1 - step : step, row, direction, channel);
}
