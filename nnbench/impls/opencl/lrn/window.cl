// The sliding window of walk.cl. It lives in shift registers, which take in one vector at each step.

// The window's reach in steps. Where the lanes are channels, it ends within the neighbouring vectors.
#define BEHIND (CHANNEL_LANES ? 1 : BELOW)
#define AHEAD (CHANNEL_LANES ? 1 : ABOVE)
#define WINDOW_STEPS (BEHIND + AHEAD + 1)
// A result is ready LAG steps after its own, and a walk starts LEAD steps before its first result.
#define LAG (BACKWARD ? BEHIND + AHEAD : AHEAD)
#define LEAD (BACKWARD ? BEHIND + AHEAD : BEHIND)

typedef struct { Floats at[WINDOW_STEPS]; } ShiftRegister;  // the oldest vector comes first
typedef struct { ShiftRegister x, squares, direct, cross; } Window;

INLINE void shift_in(ShiftRegister *history, Floats newest) {
    UNROLL for (int j = 0; j < WINDOW_STEPS - 1; j++)
        history->at[j] = history->at[j + 1];
    history->at[WINDOW_STEPS - 1] = newest;
}

#if CHANNEL_LANES
// A mask has a bit for each lane of a vector, and for those beside it that its windows reach, but for the first.
#define REACH MAX_OF(MAX_OF(BELOW, ABOVE), 1)
#define LANE_BITS(from) ((Ints)1 << LANE_NUMBERS(WIDTH) + (REACH - 1 + (from)))
#define UNUSED_BIT 31

// Returns the mask of the lanes at which a pixel begins. Of those up to lane 0, only the last one matters.
INLINE uint pixel_starts(Index step, Shape shape) {
    Index pixel = MAX_OF(step, 0) * WIDTH;
    Index channel = div_mod(&pixel, shape.padded_channels);
    uint own = 1u << (REACH - 1) >> MIN_OF(channel, UNUSED_BIT);
    return own | (uint)shape.pixel_starts << MIN_OF(shape.channels - channel + REACH - 1, UNUSED_BIT);
}

// Returns the lanes of `a` from number `by` on, followed by those of `b`.
INLINE Floats shift_lanes(Floats a, Floats b, int by) {
    LANES(float, WIDTH) first = {a};
    LANES(float, WIDTH) second = {b};
    LANES(float, WIDTH) shifted;
    UNROLL for (int j = 0; j < WIDTH; j++)
        shifted.lane[j] = j + by < WIDTH ? first.lane[(j + by) % WIDTH] : second.lane[(j + by) % WIDTH];
    return shifted.all;
}

// Returns the lanes that lie `by` after those of the middle step, or before them if it is negative.
INLINE Floats tap_at(ShiftRegister history, int by) {
    if (by < 0) return shift_lanes(history.at[0], history.at[1], WIDTH + by);
    return shift_lanes(history.at[1], history.at[2], by);
}

// In a RAGGED vector, taps that belong to another pixel are left out.
INLINE Floats window_sum(ShiftRegister history, int below, int above, Index step, Shape shape) {
    uint starts = RAGGED ? pixel_starts(step, shape) : 0;
    uint apart = 0;  // the lanes that are in another pixel than the one `by` before them
    Floats sum = history.at[1];
    UNROLL for (int by = 1; by <= REACH; by++) {
        apart |= starts << (by - 1);
        if (by <= below) sum = (LANE_BITS(0) & (int)apart) != 0 ? sum : sum + tap_at(history, -by);
        if (by <= above) sum = (LANE_BITS(by) & (int)apart) != 0 ? sum : sum + tap_at(history, by);
    }
    return sum;
}
#else
// Arithmetic bounds the 16-bit types, so their taps are added as a tree, whose branches the next windows share.
INLINE Floats window_sum(ShiftRegister history, int below, int above, Index step, Shape shape) {
#if SIZE(SRC) == 2
    UNROLL for (int size = 1; size < WINDOW_STEPS; size *= 2) {
        UNROLL for (int j = 0; j + size < WINDOW_STEPS; j += 2 * size)
            history.at[j] += history.at[j + size];
    }
#else
    UNROLL for (int j = 1; j < WINDOW_STEPS; j++)
        history.at[0] += history.at[j];
#endif
    return history.at[0];
}
#endif

INLINE Floats zero_padding(Floats values, Index step, Shape shape) {
    return PADDED ? (LANE_NUMBERS(WIDTH) < (int)(shape.channels - step * WIDTH) ? values : 0.0f) : values;
}

#if SERIAL
// A step whose result is not needed. In a short column, the powers of these would be much of the work.
INLINE void take_in(Window *window, Floats x) {
    shift_in(&window->x, x);
    shift_in(&window->squares, x * x);
}
#endif

// Takes in x at `step`, and dy at AHEAD steps before it. Returns the result at LAG steps before it.
// `inside` tells that dy's step is known to lie in the tensor, which saves a test.
INLINE Floats slide(Window *window, Floats x, Floats dy, Index step, bool inside, Item *item, Formula formula,
                    Shape shape) {
    Index centre = step - AHEAD;
    shift_in(&window->x, x);
    shift_in(&window->squares, x * x);
    Floats squares = window_sum(window->squares, BELOW, ABOVE, centre, shape);
    squares = add_neighbours(squares, BELOW, ABOVE, BACKWARD ? 0 : LAG, item);
    if (!BACKWARD) return normalise(window->x.at[BEHIND], squares, formula).values;

    // The gradient's terms slide through a second window, which is mirrored.
    Gradient gradient = {0.0f, 0.0f};
    bool is_valid = RAGGED || inside || is_within(centre, shape.steps);
    if (!SERIAL || is_valid) gradient = gradient_of(window->x.at[BEHIND], dy, squares, formula);
    shift_in(&window->direct, gradient.direct);
    shift_in(&window->cross, is_valid ? zero_padding(gradient.cross, centre, shape) : 0.0f);
    Floats sum = window_sum(window->cross, ABOVE, BELOW, step - LAG, shape);
    return window->direct.at[AHEAD] - window->x.at[0] * add_neighbours(sum, ABOVE, BELOW, LAG, item);
}
